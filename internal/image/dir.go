package image

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

// FromDir measures an unpacked image, or a directory that holds just the files of
// one boot. Symbolic links resolve inside the directory.
func FromDir(dir string) (*Measured, error) {
	root := diskDir(dir)
	files, err := bootc.find(root)
	if errors.Is(err, ErrNoBootFiles) {
		if looseFiles, looseErr := loose.find(root); !errors.Is(looseErr, ErrNoBootFiles) {
			files, err = looseFiles, looseErr
		}
	}
	return measure(nil, files, err)
}

func diskDir(dir string) *node {
	return &node{list: func() (map[string]*node, error) {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return nil, err
		}
		children := make(map[string]*node, len(entries))
		for _, entry := range entries {
			name := filepath.Join(dir, entry.Name())
			switch entry.Type() {
			case fs.ModeDir:
				children[entry.Name()] = diskDir(name)
			case fs.ModeSymlink:
				target, err := os.Readlink(name)
				if err != nil {
					return nil, err
				}
				children[entry.Name()] = &node{symlink: target}
			case 0:
				children[entry.Name()] = &node{content: func() (*boot.Content, error) { return scanFile(name) }}
			}
		}
		return children, nil
	}}
}

func scanFile(name string) (*boot.Content, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	return boot.Scan(f, info.Size())
}
