package main

import (
	"bytes"
	"encoding/pem"
	"io"
	"os"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"

	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/version"
)

// user is a number, because the kubelet cannot tell whether a name is root's.
const user = "65532:65532"

func (r release) index() (v1.ImageIndex, error) {
	index := v1.ImageIndex(empty.Index)
	for _, arch := range r.arches {
		image, err := r.image(arch)
		if err != nil {
			return nil, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}},
		})
	}
	return index, nil
}

func (r release) image(arch string) (v1.Image, error) {
	files, config := newArchive(), v1.Config{}
	if r.tree != "" {
		files.copy(".", r.tree)
	} else {
		files.file("etc/ssl/certs/ca-certificates.crt", 0o644, certificateAuthorities())
		files.copy("licenses/LICENSE", "LICENSE")
		files.copy(strings.TrimPrefix(component.Binary, "/"), r.binary(arch, "tec"))
		config = v1.Config{User: user, Entrypoint: []string{component.Binary}, Labels: map[string]string{
			"org.opencontainers.image.source":   "https://github.com/tecoperator/tec-operator",
			"org.opencontainers.image.licenses": "Apache-2.0",
			"org.opencontainers.image.version":  version.Version,
		}}
	}
	content, err := files.finish()
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil },
		tarball.WithMediaType(types.OCILayer), tarball.WithCompressionLevel(6), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), &v1.ConfigFile{
		OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"},
		Config: config,
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// certificateAuthorities are Mozilla's, as go.sum pins them. The build host's own
// may include a private one. PEM cannot express a constraint, so a root that has
// one is left out.
func certificateAuthorities() (out []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			out = append(out, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return out
}

// writeOCIArchive writes what skopeo and podman call oci-archive:FILE.
func writeOCIArchive(file string, index v1.ImageIndex) error {
	dir, err := os.MkdirTemp("", "tec-image")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	if err := path.AppendIndex(index, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": version.Version})); err != nil {
		return err
	}
	files := newArchive()
	files.copy(".", dir)
	content, err := files.finish()
	if err != nil {
		return err
	}
	return writeFile(file, content)
}
