// Package store is a place for automatic backups: a bucket or a directory. It has no way to
// replace or delete one, so the bucket's own rules decide how long each is kept.
package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/tecoperator/tec-operator/internal/atomicfile"
)

// Store holds objects by name.
type Store interface {
	// Create fails if the name is taken.
	Create(ctx context.Context, name string, content []byte) error
	Open(ctx context.Context, name string) (io.ReadCloser, error)
	// List gives the names, in any order.
	List(ctx context.Context) ([]string, error)
	Close()
}

// Access says how to reach a bucket.
type Access struct {
	Endpoint, Region string
	// Credential gives AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN and ca.crt, or "".
	// Nothing else is asked, least of all a cloud's metadata service.
	Credential func(name string) string
}

// ErrRefused is wrapped when the store turns the credentials down.
var ErrRefused = errors.New("the credentials are refused")

// Open takes s3://BUCKET[/PREFIX], file:///DIRECTORY or a directory's path. It makes no request.
func Open(location string, access Access) (Store, error) {
	if rest, ok := strings.CutPrefix(location, "s3://"); ok {
		return openBucket(rest, access)
	}
	return directory(strings.TrimPrefix(location, "file://")), nil
}

// directory is never made for us: if it is missing, so is the volume.
type directory string

func (d directory) Create(_ context.Context, name string, content []byte) error {
	path := filepath.Join(string(d), name)
	if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("%s: %w", path, fs.ErrExist)
	}
	return atomicfile.Write(path, func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	})
}

func (d directory) Open(_ context.Context, name string) (io.ReadCloser, error) {
	return os.Open(filepath.Join(string(d), name))
}

func (d directory) List(context.Context) (names []string, _ error) {
	entries, err := os.ReadDir(string(d))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

func (directory) Close() {}
