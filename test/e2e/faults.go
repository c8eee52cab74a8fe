package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tecoperator/tec-operator/test/harness"
)

// FailWrites makes the link refuse writes to matching paths, until its hook is
// removed. The returned function waits for the third refusal.
func (e *Env) FailWrites(link *harness.Link, paths ...string) (awaitRetries func()) {
	var refusals atomic.Int32
	link.SetHook(func(req *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if req.Method != http.MethodGet && slices.ContainsFunc(paths, func(p string) bool { return strings.Contains(req.URL.Path, p) }) {
			refusals.Add(1)
			return harness.Failure(req, http.StatusInternalServerError, "InternalError"), nil
		}
		return send()
	})
	return func() {
		e.Helper()
		e.Await(func() error {
			if refusals.Load() < 3 {
				return fmt.Errorf("a failed write to %v is not retried", paths)
			}
			return nil
		})
	}
}

// Pause stops the first matching request before it is sent. The function that it
// returns waits for that request, runs meanwhile, and lets the request go on.
func (e *Env) Pause(link *harness.Link, method, path string) func(meanwhile func()) {
	reached, resume := make(chan struct{}), make(chan struct{})
	var once sync.Once
	link.SetHook(func(req *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if req.Method == method && strings.HasSuffix(req.URL.Path, path) {
			once.Do(func() {
				close(reached)
				select {
				case <-resume:
				case <-e.Context().Done():
				}
			})
		}
		return send()
	})
	return func(meanwhile func()) {
		e.Helper()
		e.Await(func() error {
			select {
			case <-reached:
				return nil
			default:
				return fmt.Errorf("no %s %s", method, path)
			}
		})
		meanwhile()
		close(resume)
	}
}
