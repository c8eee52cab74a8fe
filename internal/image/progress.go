package image

import (
	"io"
	"sync/atomic"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// Progress says how much of the layers has been downloaded. It may be called
// while Measure runs.
func (r *Remote) Progress() v1alpha1.Progress {
	return v1alpha1.Progress{ReadBytes: min(r.read.Load(), r.size), TotalBytes: r.size}
}

func (r *Remote) counting(l v1.Layer) (layer, error) {
	digest, err := l.Digest()
	size, _ := l.Size() // it is in the manifest, beside the digest
	open := func() (io.ReadCloser, error) {
		blob, err := l.Compressed()
		return countingReader{blob, &r.read}, err
	}
	return layer{digest, open, func() { r.read.Add(max(size, 0)) }}, err
}

type countingReader struct {
	io.ReadCloser
	total *atomic.Int64
}

func (c countingReader) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.total.Add(int64(n))
	return n, err
}
