package httpd

import (
	"container/list"
	"errors"
	"io"
	"sync"
)

const (
	// smallBody is how much of each body is not counted. A stock node's TPM evidence is less.
	smallBody = 8 << 10
	// bodyMemory bounds the rest of all bodies that are still arriving.
	bodyMemory = 64 << 20
)

var errCrowdedOut = errors.New("crowded out")

// bodyPool makes room for new bytes by cutting off the bodies that have been arriving longest.
// If it refused the newcomer, a few requests that stall could lock out every node with an event log.
type bodyPool struct {
	mu       sync.Mutex
	held     int
	arriving list.List
}

// meteredBody is a request's body, counted as it arrives. Call release when done.
type meteredBody struct {
	io.Reader
	pool *bodyPool
	// interrupt ends a Read that is waiting.
	interrupt func()
	read      int

	// These are under the pool's lock.
	held  int
	place *list.Element
	cut   bool
}

func (b *meteredBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if b.read += n; b.read <= smallBody {
		return n, err
	}
	pool := b.pool
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if !b.cut {
		if b.place == nil {
			b.place = pool.arriving.PushBack(b)
		}
		b.held, pool.held = b.held+n, pool.held+n
	}
	for pool.held > bodyMemory {
		oldest := pool.arriving.Front().Value.(*meteredBody) //nolint:forcetypeassert // as pushed above
		oldest.leave()
		oldest.cut = true
		oldest.interrupt()
	}
	if b.cut {
		return 0, errCrowdedOut
	}
	return n, err
}

func (b *meteredBody) leave() {
	if b.place != nil {
		b.pool.arriving.Remove(b.place)
		b.pool.held -= b.held
		b.place = nil
	}
}

func (b *meteredBody) release() {
	if b.read > smallBody {
		b.pool.mu.Lock()
		defer b.pool.mu.Unlock()
		b.leave()
	}
}
