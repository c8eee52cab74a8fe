// Package atomicfile writes a file whole or not at all.
package atomicfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
)

// Write replaces the file with what fill writes, readable by its owner alone. After
// any failure, a full disk or a power cut included, the old file is as it was.
func Write(path string, fill func(io.Writer) error) (err error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	sweep(path)
	temporary, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, errors.Unwrap(err))
	}
	defer temporary.Close()
	_ = lock(temporary) // where there are no locks, nothing is swept either
	defer func() {
		if err != nil {
			_ = os.Remove(temporary.Name())
			err = fmt.Errorf("writing %s: %w", path, err)
		}
	}()
	buffered := bufio.NewWriter(temporary)
	for _, step := range []func() error{
		func() error { return fill(buffered) }, buffered.Flush, temporary.Sync,
		func() error { return os.Rename(temporary.Name(), path) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// lock holds the file until it is closed, or the process dies.
func lock(f *os.File) error { return syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) }

var temporaryName = regexp.MustCompile(`^\.(.+)\.[0-9]{5,10}$`)

// sweep removes what killed runs left of this file, or of any other age file beside it. A run that is
// still going holds a lock.
func sweep(path string) {
	entries, _ := os.ReadDir(filepath.Dir(path)) // writing says what is wrong
	for _, entry := range entries {
		of := temporaryName.FindStringSubmatch(entry.Name())
		if of == nil || !entry.Type().IsRegular() || (of[1] != filepath.Base(path) && (filepath.Ext(path) != ".age" || filepath.Ext(of[1]) != ".age")) {
			continue
		}
		if f, err := os.Open(filepath.Join(filepath.Dir(path), entry.Name())); err == nil {
			if lock(f) == nil {
				_ = os.Remove(f.Name())
			}
			_ = f.Close()
		}
	}
}
