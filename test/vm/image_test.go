//go:build vm

package vm

import (
	"archive/tar"
	"errors"
	"io"
	"path"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/tecoperator/tec-operator/test/fixture"
)

// files are contents by path: an image's, or an EFI system partition's.
type files map[string][]byte

// find returns the file that matches a pattern.
func (f files) find(pattern string) []byte {
	for name, data := range f {
		if fixture.Must(path.Match(pattern, name)) {
			return data
		}
	}
	panic("the image has no " + pattern)
}

// push makes an image, and returns its reference by digest.
func push(content files) string {
	var entries []fixture.Entry
	for name, data := range content {
		entries = append(entries, fixture.Entry{Path: name, Data: data})
	}
	return registry.Push("os", fixture.Image(fixture.Layer(entries...)))
}

// pull takes the files out of an image without the product's help.
func pull(reference string) files {
	flat := mutate.Extract(fixture.Must(remote.Image(fixture.Must(name.ParseReference(reference)))))
	defer flat.Close()
	content := files{}
	for archive := tar.NewReader(flat); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return content
		}
		fixture.Check(err)
		content[header.Name] = fixture.Must(io.ReadAll(archive))
	}
}
