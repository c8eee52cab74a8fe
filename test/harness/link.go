package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
)

var errCut = errors.New("the link to the API server is cut")

// Hook stands between a component and the real API server. It calls send to let
// a request through.
type Hook func(req *http.Request, send func() (*http.Response, error)) (*http.Response, error)

// Link is a component's connection to the API server, which a test can disturb.
type Link struct {
	mu   sync.Mutex
	hook Hook
	// up ends when the link is cut.
	up  context.Context //nolint:containedctx // a state, not a call's scope
	cut context.CancelFunc
	// held maps a resource to a channel that closes when its watches may go on.
	held map[string]chan struct{}
}

// NewLink makes one that works.
func NewLink() *Link {
	l := &Link{held: map[string]chan struct{}{}}
	l.Cut(false)
	return l
}

// SetHook sets the hook, or with nil removes it.
func (l *Link) SetHook(hook Hook) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hook = hook
}

// Cut fails every request and ends every watch, or with false repairs the link.
func (l *Link) Cut(cut bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if cut {
		l.cut()
	} else if l.up == nil || l.up.Err() != nil {
		l.up, l.cut = context.WithCancel(context.Background())
	}
}

// Hold delays the watch events of a resource, such as "machines", until the
// returned function is called. The cache of that kind goes stale meanwhile.
func (l *Link) Hold(resource string) (release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held[resource] != nil {
		return func() {}
	}
	released := make(chan struct{})
	l.held[resource] = released
	return sync.OnceFunc(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.held, resource)
		close(released)
	})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// Wrap is for rest.Config.Wrap.
func (l *Link) Wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		l.mu.Lock()
		hook, up := l.hook, l.up
		l.mu.Unlock()
		send := func() (*http.Response, error) {
			if up.Err() != nil {
				return nil, errCut
			}
			if req.URL.Query().Get("watch") != "true" {
				// A write that has left arrives, even if its sender dies.
				return next.RoundTrip(req.WithContext(context.WithoutCancel(req.Context())))
			}
			ctx, cancel := context.WithCancel(req.Context())
			stop := context.AfterFunc(up, cancel)
			resp, err := next.RoundTrip(req.WithContext(ctx))
			if err != nil {
				stop()
				cancel()
				return nil, err
			}
			resource := req.URL.Path[strings.LastIndex(req.URL.Path, "/")+1:]
			resp.Body = &watchBody{resp.Body, l, resource, ctx.Done(), func() { stop(); cancel() }}
			return resp, nil
		}
		if hook != nil {
			return hook(req, send)
		}
		return send()
	})
}

type watchBody struct {
	io.ReadCloser
	link     *Link
	resource string
	ended    <-chan struct{}
	end      func()
}

func (b *watchBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.link.mu.Lock()
	released := b.link.held[b.resource]
	b.link.mu.Unlock()
	if released != nil {
		select {
		case <-released:
		case <-b.ended:
			return 0, errCut
		}
	}
	return n, err
}

func (b *watchBody) Close() error {
	b.end()
	return b.ReadCloser.Close()
}

// Failure is an API server's refusal, for a Hook to return.
func Failure(req *http.Request, code int, reason string) *http.Response {
	status := fmt.Sprintf(`{"kind":"Status","apiVersion":"v1","status":"Failure","message":"injected","reason":%q,"code":%d}`, reason, code)
	return &http.Response{
		StatusCode: code, Request: req, Body: io.NopCloser(strings.NewReader(status)),
		Header: http.Header{"Content-Type": {"application/json"}},
	}
}
