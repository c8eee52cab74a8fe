package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"
)

// modified is the time of every member, so that the same files give the same archive.
var modified = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// archive is a tar file in memory. It keeps its errors for the end.
type archive struct {
	content bytes.Buffer
	w       *tar.Writer
	dirs    map[string]bool
	errs    []error
}

func newArchive() *archive {
	a := &archive{dirs: map[string]bool{".": true}}
	a.w = tar.NewWriter(&a.content)
	return a
}

func (a *archive) add(header tar.Header, content []byte) {
	if dir := path.Dir(path.Clean(header.Name)); !a.dirs[dir] {
		a.dirs[dir] = true
		a.add(tar.Header{Typeflag: tar.TypeDir, Name: dir + "/", Mode: 0o755}, nil)
	}
	header.ModTime, header.Size = modified, int64(len(content))
	a.errs = append(a.errs, a.w.WriteHeader(&header))
	_, err := a.w.Write(content)
	a.errs = append(a.errs, err)
}

func (a *archive) file(name string, mode int64, content []byte) {
	a.add(tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode}, content)
}

func (a *archive) link(name, target string) {
	a.add(tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}, nil)
}

// copy adds a file, or all that is in a directory.
func (a *archive) copy(name, source string) {
	a.errs = append(a.errs, filepath.Walk(source, func(file string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() {
			return err
		}
		mode := int64(0o644)
		if info.Mode()&0o100 != 0 {
			mode = 0o755
		}
		relative, err := filepath.Rel(source, file)
		content, readErr := os.ReadFile(file) //nolint:gosec // our own checkout
		a.file(path.Join(name, filepath.ToSlash(relative)), mode, content)
		return errors.Join(err, readErr)
	}))
}

func (a *archive) finish() ([]byte, error) {
	err := errors.Join(append(a.errs, a.w.Close())...)
	return a.content.Bytes(), err
}

func writeFile(name string, content []byte) error {
	return os.WriteFile(name, content, 0o644) //nolint:gosec // it is published
}
