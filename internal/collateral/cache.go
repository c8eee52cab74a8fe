// Package collateral fetches and caches the signed documents by which AMD and Intel rate their
// platforms. go-sev-guest and go-tdx-guest are never allowed to fetch for themselves.
package collateral

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/vendors"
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
type dated struct {
	v1alpha1.CollateralDocument
	vendors.Validity
}

// Cache holds fetched documents by URL, and is safe for concurrent use. Only a chain up to a
// vendor's root can name a URL, so a stranger cannot make it grow.
type Cache struct {
	source Source
	now    func() time.Time

	mu      sync.Mutex
	entries map[string]*entry
}

// NewCache makes an empty one. With a nil source it fetches nothing.
func NewCache(source Source, now func() time.Time) *Cache {
	return &Cache{source: source, now: now, entries: map[string]*entry{}}
}

type entry struct {
	held *dated
	// err is the last fetch's, and due is the time for the next.
	err error
	due time.Time
	// fetching is closed when the fetch under way ends. It is nil if there is none.
	fetching chan struct{}
}

// Library gives the newest valid copy of each document, supplied in the settings or fetched.
// It waits for the vendor, until ctx ends, only if it has no copy that is current.
func (c *Cache) Library(ctx context.Context, settings v1alpha1.Collateral) vendors.Library {
	return func(url string, check vendors.Check) (v1alpha1.CollateralDocument, error) {
		var best *dated
		var causes []string
		now := c.now()
		consider := func(what string, d v1alpha1.CollateralDocument) {
			if validity, err := check(d); err != nil {
				causes = append(causes, what+" is unusable: "+err.Error())
			} else if now.After(validity.Expires.AddDate(0, 0, int(settings.GraceDays))) {
				causes = append(causes, what+" expired on "+validity.Expires.UTC().Format(time.DateOnly))
			} else if best == nil || validity.Issued.After(best.Issued) {
				best = &dated{d, validity}
			}
		}
		for _, d := range settings.Documents {
			if strings.EqualFold(strings.TrimSpace(d.URL), url) { // Intel prints an FMSPC in either case
				d.IssuerChain = string(text.Pasted([]byte(d.IssuerChain)))
				consider("the supplied copy", d)
			}
		}
		if settings.Offline || c.source == nil {
			causes = append(causes, "fetching is off")
		} else {
			e := c.refreshed(ctx, url, check)
			current := func(d *dated) bool { return d != nil && !now.After(d.Expires) }
			if e.fetching != nil && !current(best) && !current(e.held) {
				e = c.awaited(ctx, url, e.fetching)
			}
			if e.held != nil {
				consider("the fetched copy", e.held.CollateralDocument)
			}
			if e.err != nil {
				causes = append(causes, "fetching it failed: "+e.err.Error())
			} else if e.fetching != nil {
				causes = append(causes, "the vendor has not answered yet")
			}
		}
		if best == nil {
			return v1alpha1.CollateralDocument{}, fmt.Errorf("no valid copy of %s can be had: %s", url, text.Line(strings.Join(causes, "; "), 500))
		}
		return best.CollateralDocument, nil
	}
}

// refreshed starts a fetch if one is due, and returns the entry as it stands.
func (c *Cache) refreshed(ctx context.Context, url string, check vendors.Check) entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[url] == nil {
		c.entries[url] = &entry{}
	}
	e := c.entries[url]
	if e.fetching == nil && !c.now().Before(e.due) {
		e.fetching = make(chan struct{})
		go c.fetch(context.WithoutCancel(ctx), url, check, e) // it is for every node, so it outlives this one's request
	}
	return *e
}

func (c *Cache) awaited(ctx context.Context, url string, fetching <-chan struct{}) entry {
	select {
	case <-fetching:
	case <-ctx.Done():
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return *c.entries[url]
}

func (c *Cache) fetch(ctx context.Context, url string, check vendors.Check, e *entry) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	var d dated
	var err error
	if d.CollateralDocument, err = c.source.Fetch(ctx, url); err == nil {
		d.Validity, err = check(d.CollateralDocument)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	pause := retryAfter
	// An older copy never replaces a newer one, which may hold a revocation.
	if err == nil && (e.held == nil || !d.Issued.Before(e.held.Issued)) {
		e.held, pause = &d, max(retryAfter, min(refreshAfter, d.Expires.Sub(c.now())))
	}
	close(e.fetching)
	e.err, e.due, e.fetching = err, c.now().Add(pause), nil
}
