package main

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/tecoperator/tec-operator/internal/version"
)

// shipped is what a user needs of the checkout, at the paths that the docs use.
var shipped = []string{"LICENSE", "README.md", "CHANGELOG.md", "SECURITY.md", "docs", "deploy", "dracut", "node"}

func (r release) writeArchives() error {
	var sums []byte
	for _, arch := range r.arches {
		top := fmt.Sprintf("tec-operator-%s-linux-%s", version.Version, arch)
		content, err := r.archive(top, arch)
		if err != nil {
			return err
		}
		file := filepath.Join(r.dir, top+".tar.gz")
		if err := writeFile(file, content); err != nil {
			return err
		}
		fmt.Println(file)
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(content), filepath.Base(file))
	}
	return writeFile(filepath.Join(r.dir, "SHA256SUMS"), sums)
}

func (r release) archive(top, arch string) ([]byte, error) {
	files := newArchive()
	for _, name := range []string{"tec", "tec-agent"} {
		files.copy(top+"/bin/"+name, r.binary(arch, name))
	}
	files.link(top+"/bin/kubectl-tec", "tec")
	files.copy(top+"/"+imageFile, filepath.Join(r.dir, imageFile))
	for _, name := range shipped {
		files.copy(top+"/"+name, name)
	}
	content, err := files.finish()
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err = w.Write(content)
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}
