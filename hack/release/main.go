// Command release packs the binaries in DIR/linux-ARCH into an image and archives.
// It needs no container engine. 'make image', 'make dist' and 'make node-image' run it
// from the root of the checkout.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

const imageFile = "image.tar"

// release is a directory with binaries for some architectures.
type release struct {
	dir    string
	arches []string
	// tree, unless empty, is a directory that is the whole image, in place of the operator.
	tree string
}

func (r release) binary(arch, name string) string { return filepath.Join(r.dir, "linux-"+arch, name) }

func main() {
	log.SetFlags(0)
	log.SetPrefix("release: ")
	dir := flag.String("dir", "dist", "the `directory` to work in")
	target := flag.String("push", "", "also push the image to this `reference`")
	archives := flag.Bool("archives", false, "also write the archives and their checksums")
	tree := flag.String("tree", "", "make the image of this `directory` instead, as for a node")
	flag.Parse()
	if err := run(release{*dir, flag.Args(), *tree}, *target, *archives); err != nil {
		log.Fatal(err)
	}
}

func run(r release, target string, archives bool) error {
	if len(r.arches) == 0 {
		return errors.New("name at least one architecture")
	}
	index, err := r.index()
	if err != nil {
		return err
	}
	if err := writeOCIArchive(filepath.Join(r.dir, imageFile), index); err != nil {
		return err
	}
	fmt.Println(filepath.Join(r.dir, imageFile))
	if target != "" {
		if err := push(target, index); err != nil {
			return fmt.Errorf("pushing %s: %w", target, err)
		}
	}
	if archives {
		return r.writeArchives()
	}
	return nil
}

// push uses the credentials of "docker login" or "podman login".
func push(target string, index v1.ImageIndex) error {
	tag, err := name.NewTag(target, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("it must be REGISTRY/NAME:TAG: %w", err)
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return err
	}
	fmt.Printf("%s@%s\n", tag, digest)
	return nil
}
