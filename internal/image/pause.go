package image

import (
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// maxPause is the longest that one answer keeps us from a registry. Docker Hub counts pulls over six hours.
const maxPause = 6 * time.Hour

// Pauses remembers which registries have sent Retry-After, so that no image is asked for there
// until then. A nil one remembers nothing.
type Pauses struct {
	mu     sync.Mutex
	byHost map[string]pause
}

// NewPauses makes an empty one.
func NewPauses() *Pauses { return &Pauses{byHost: map[string]pause{}} }

type pause struct {
	status int
	until  time.Time
}

func (p pause) Error() string {
	return fmt.Sprintf("the registry answered %d %s, and asked us to wait until %s", p.status, http.StatusText(p.status), p.until.UTC().Format(time.RFC3339))
}

// pauseNoter counts an object store's or a token realm's answer as its registry's.
type pauseNoter struct {
	pauses   *Pauses
	registry string
	next     http.RoundTripper
}

func (n pauseNoter) RoundTrip(req *http.Request) (*http.Response, error) {
	answer, err := n.next.RoundTrip(req)
	if err == nil {
		n.pauses.note(n.registry, answer)
	}
	return answer, err
}

func (p *Pauses) note(registry string, answer *http.Response) {
	if p == nil || (answer.StatusCode != http.StatusTooManyRequests && answer.StatusCode != http.StatusServiceUnavailable) {
		return
	}
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if until := now.Add(retryAfter(answer.Header.Get("Retry-After"), now)); until.After(p.byHost[registry].until) {
		p.byHost[registry] = pause{answer.StatusCode, until}
	}
	maps.DeleteFunc(p.byHost, func(_ string, old pause) bool { return !old.until.After(now) })
}

// check fails while a registry is to be left alone.
func (p *Pauses) check(registry string) error {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if current := p.byHost[registry]; time.Now().Before(current.until) {
		return current
	}
	return nil
}

// retryAfter reads seconds or a date. Anything else is no wait.
func retryAfter(header string, now time.Time) time.Duration {
	if date, err := http.ParseTime(header); err == nil {
		return min(max(date.Sub(now), 0), maxPause)
	}
	seconds, _ := strconv.ParseUint(header, 10, 32) // it gives 0 for other text, and its largest value for more
	return min(time.Duration(seconds)*time.Second, maxPause)
}
