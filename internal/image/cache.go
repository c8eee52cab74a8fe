package image

import (
	"archive/tar"
	"sync"
	"unsafe"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"k8s.io/utils/lru"

	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

// maxCacheBytes holds the listings of two images like Fedora CoreOS that share nothing.
const maxCacheBytes = 32 << 20

// listing is what reading a layer gave. Images that have the layer share it.
type listing struct {
	entries []entry
	// unpacked and index are what it draws on an image's budget.
	unpacked, index int64
	// late holds the files that were let pass and then needed, by their place in entries.
	late sync.Map
}

// content returns what was scanned. If a file that was let pass turns out to be needed,
// its layer is streamed again.
func (l *listing) content(index int, open opener) (*boot.Content, error) {
	if scanned := l.entries[index].content; scanned != nil {
		return scanned, nil
	}
	found, _ := l.late.Load(index)
	if scanned, ok := found.(*boot.Content); ok {
		return scanned, nil
	}
	again, err := readLayer(open, &budget{}, func(i int, _ *tar.Header, _ []byte) bool { return i == index })
	if err != nil {
		return nil, err
	}
	l.late.Store(index, again.entries[index].content)
	return again.entries[index].content, nil
}

func (l *listing) footprint() int64 {
	const entrySize = int64(unsafe.Sizeof(entry{}))
	return 256 + l.index + int64(cap(l.entries))*entrySize - int64(len(l.entries))*entryOverhead
}

// LayerCache remembers the layers that were read last, in memory. It holds only those whose
// bytes gave their digest, so one registry cannot plant a layer for another's images. A nil
// cache remembers nothing.
type LayerCache struct {
	mu       sync.Mutex
	listings *lru.Cache
	free     int64
}

// NewLayerCache makes an empty one.
func NewLayerCache() *LayerCache {
	c := &LayerCache{free: maxCacheBytes}
	c.listings = lru.NewWithEvictionFunc(0, func(_ lru.Key, evicted any) {
		c.free += evicted.(*listing).footprint() //nolint:forcetypeassert // as add put it
	})
	return c
}

func (c *LayerCache) get(digest v1.Hash) *listing {
	if c == nil {
		return nil
	}
	found, _ := c.listings.Get(digest)
	l, _ := found.(*listing)
	return l
}

func (c *LayerCache) add(digest v1.Hash, l *listing) {
	if c == nil || l.footprint() > maxCacheBytes {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listings.Remove(digest)
	for c.free -= l.footprint(); c.free < 0; {
		c.listings.RemoveOldest()
	}
	c.listings.Add(digest, l)
}
