package confidential

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/text"
)

const (
	// refreshAfter is how long a fetched document is used before we look for a newer one.
	refreshAfter = 6 * time.Hour
	// retryAfter spaces the requests to a vendor that fails.
	retryAfter   = 10 * time.Second
	fetchTimeout = 10 * time.Second
)

// dated is a document whose signature has been checked.
type dated[T any] struct {
	value           T
	issued, expires time.Time
}

// reader checks a document and decodes it.
type reader[T any] func(v1alpha1.CollateralDocument) (*dated[T], error)

// cache holds fetched documents by URL. Only a chain up to a vendor's root can
// name a URL, so a stranger cannot make it grow.
type cache[T any] struct {
	mu      sync.Mutex
	entries map[string]*entry[T]
}

type entry[T any] struct {
	held *dated[T]
	// err is the last fetch's, and due is the time for the next.
	err error
	due time.Time
	// fetching is closed when the fetch under way ends. It is nil if there is none.
	fetching chan struct{}
}

// get returns the newest valid copy, supplied or fetched. It waits for the vendor
// only if it has no copy that is current.
func (c *cache[T]) get(ctx context.Context, v *Verifier, settings v1alpha1.Collateral, url string, read reader[T]) (value T, _ error) {
	var best *dated[T]
	var causes []string
	now := v.now()
	consider := func(what string, d *dated[T]) {
		if d != nil && now.After(d.expires.AddDate(0, 0, int(settings.GraceDays))) {
			causes = append(causes, what+" expired on "+d.expires.UTC().Format(time.DateOnly))
		} else if d != nil && (best == nil || d.issued.After(best.issued)) {
			best = d
		}
	}
	for _, document := range settings.Documents {
		if !strings.EqualFold(strings.TrimSpace(document.URL), url) { // Intel prints an FMSPC in either case
			continue
		}
		if d, err := read(document); err != nil {
			causes = append(causes, "the supplied copy is unusable: "+err.Error())
		} else {
			consider("the supplied copy", d)
		}
	}
	if settings.Offline || v.vendors.Source == nil {
		causes = append(causes, "fetching is off")
	} else {
		e := c.refreshed(ctx, v, url, read)
		current := func(d *dated[T]) bool { return d != nil && !now.After(d.expires) }
		if e.fetching != nil && !current(best) && !current(e.held) {
			e = c.awaited(ctx, url, e.fetching)
		}
		if consider("the fetched copy", e.held); e.err != nil {
			causes = append(causes, "fetching it failed: "+e.err.Error())
		} else if e.fetching != nil {
			causes = append(causes, "the vendor has not answered yet")
		}
	}
	if best == nil {
		return value, fmt.Errorf("no valid copy of %s can be had: %s", url, text.Line(strings.Join(causes, "; "), 500))
	}
	return best.value, nil
}

// refreshed starts a fetch if one is due, and returns the entry as it stands.
func (c *cache[T]) refreshed(ctx context.Context, v *Verifier, url string, read reader[T]) entry[T] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries = map[string]*entry[T]{}
	}
	if c.entries[url] == nil {
		c.entries[url] = &entry[T]{}
	}
	e := c.entries[url]
	if e.fetching == nil && !v.now().Before(e.due) {
		e.fetching = make(chan struct{})
		go c.fetch(context.WithoutCancel(ctx), v, url, read, e) // it is for every node, so it outlives this one's request
	}
	return *e
}

func (c *cache[T]) awaited(ctx context.Context, url string, fetching <-chan struct{}) entry[T] {
	select {
	case <-fetching:
	case <-ctx.Done():
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return *c.entries[url]
}

func (c *cache[T]) fetch(ctx context.Context, v *Verifier, url string, read reader[T], e *entry[T]) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	var d *dated[T]
	document, err := v.vendors.Source.Fetch(ctx, url)
	if err == nil {
		d, err = read(document)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	wait := retryAfter
	// An older copy never replaces a newer one, which may hold a revocation.
	if err == nil && (e.held == nil || !d.issued.Before(e.held.issued)) {
		e.held, wait = d, max(retryAfter, min(refreshAfter, d.expires.Sub(v.now())))
	}
	close(e.fetching)
	e.err, e.due, e.fetching = err, v.now().Add(wait), nil
}
