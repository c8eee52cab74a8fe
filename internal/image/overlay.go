package image

import (
	"archive/tar"
	"fmt"
	"path"
	"strings"
	"sync/atomic"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

const (
	maxLayers      = 512
	parallelLayers = 4

	whiteoutPrefix = ".wh."
	opaqueWhiteout = ".wh..wh..opq"
)

// layer is one of an image's, which may have been read before.
type layer struct {
	digest v1.Hash
	open   opener
	// skipped is called if it need not be downloaded.
	skipped func()
}

func (l layer) list(cache *LayerCache, b *budget) (*listing, error) {
	if known := cache.get(l.digest); known != nil {
		l.skipped()
		return known, b.spend(known.unpacked, known.index)
	}
	listed, err := readLayer(l.open, b, mayBeBootFile)
	if err == nil {
		cache.add(l.digest, listed)
	}
	return listed, err
}

// fromLayers streams the layers side by side, stacks them as a container runtime
// would, and finds the boot files in the result. Nothing is written to disk.
func fromLayers(layers []layer, cache *LayerCache) (boot.Files, error) {
	if len(layers) > maxLayers {
		return boot.Files{}, unusable("it has %d layers; the limit is %d", len(layers), maxLayers)
	}
	var shared budget
	var group errgroup.Group
	var failed atomic.Bool
	group.SetLimit(parallelLayers)
	listed := make([]*listing, len(layers))
	for i, l := range layers {
		group.Go(func() (err error) {
			if failed.Load() {
				return nil
			}
			if listed[i], err = l.list(cache, &shared); err != nil {
				failed.Store(true)
				return fmt.Errorf("layer %d: %w", i+1, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return boot.Files{}, err
	}

	root := newDir()
	for i, l := range listed {
		if err := root.applyLayer(l, layers[i].open); err != nil {
			return boot.Files{}, fmt.Errorf("layer %d: %w", i+1, err)
		}
		listed[i] = nil
	}
	return bootc.find(root)
}

func (n *node) applyLayer(l *listing, open opener) error {
	// Whiteouts hide only what lower layers hold, wherever they stand in this one.
	for _, e := range l.entries {
		dirName, name := path.Split(e.path)
		hidden, isWhiteout := strings.CutPrefix(name, whiteoutPrefix)
		if !isWhiteout {
			continue
		}
		dir, err := n.resolve(dirName, false)
		switch {
		case err != nil:
			return err
		case dir == nil:
		case name == opaqueWhiteout:
			clear(dir.children)
		default:
			delete(dir.children, hidden)
		}
	}
	for i, e := range l.entries {
		if e.path == "" || e.kind == tar.TypeXGlobalHeader || strings.HasPrefix(path.Base(e.path), whiteoutPrefix) {
			continue
		}
		if err := n.add(e, func() (*boot.Content, error) { return l.content(i, open) }); err != nil {
			return err
		}
	}
	return nil
}

func (n *node) add(e entry, content func() (*boot.Content, error)) error {
	dirName, name := path.Split(e.path)
	dir, err := n.resolve(dirName, true)
	if err != nil {
		return err
	}
	if dir == nil {
		return unusable("%.200q lies under something that is not a directory", e.path)
	}
	added := &node{}
	switch e.kind {
	case tar.TypeDir:
		if old := dir.children[name]; old != nil && old.isDir() {
			return nil
		}
		added = newDir()
	case tar.TypeReg:
		added.content = content
	case tar.TypeSymlink:
		added.symlink = e.link
	case tar.TypeLink:
		if added, err = n.linkTarget(e); err != nil {
			return err
		}
	}
	dir.children[name] = added
	return nil
}

func (n *node) linkTarget(e entry) (*node, error) {
	dirName, name := path.Split(cleanPath(e.link))
	dir, err := n.resolve(dirName, false)
	if err != nil {
		return nil, err
	}
	if dir == nil || dir.children[name] == nil || dir.children[name].isDir() {
		return nil, unusable("%.200q is a hard link to %.200q, which is not a file in the image", e.path, e.link)
	}
	return dir.children[name], nil
}
