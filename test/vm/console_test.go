//go:build vm

package vm

import (
	"context"
	"regexp"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// bootLimit ends a guest that hangs. It is far more than a boot needs on a busy machine.
const bootLimit = 20 * time.Minute

// console is a running guest's serial port.
type console struct {
	*harness.Console
	t *testing.T
}

func startConsole(t *testing.T, limit time.Duration, dir, program string, args ...string) *console {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	c := &console{fixture.Must(harness.StartConsole(ctx, dir, nil, program, args...)), t}
	t.Cleanup(func() {
		c.Stop()
		if cancel(); t.Failed() {
			t.Logf("The guest's console:\n%s", c.Seen())
		}
	})
	return c
}

func (c *console) expect(pattern string) string {
	c.t.Helper()
	found, err := c.Expect(pattern)
	if err != nil {
		c.t.Fatal(err)
	}
	return found
}

// expectEnd reads on until the guest has stopped, and fails if a pattern matches what is left.
func (c *console) expectEnd(without string) {
	c.t.Helper()
	if found := regexp.MustCompile(without).FindString(fixture.Must(c.Rest())); found != "" {
		c.t.Errorf("The console shows %q.", found)
	}
}

// outcome is the next line that says how the boot ends: the guest's own, or a refusal.
func (c *console) outcome() string {
	c.t.Helper()
	return c.expect(`((?:guest: |tec-agent: [^\r\n]*refused \(4)[^\r\n]*)\r*\n`)
}

// expectOutcome fails the test unless the next outcome starts with a prefix, and returns what follows it.
func (c *console) expectOutcome(prefix string) string {
	c.t.Helper()
	line := c.outcome()
	rest, ok := strings.CutPrefix(line, prefix)
	if !ok {
		c.t.Fatalf("The console says %q, not %q.", line, prefix)
	}
	return rest
}

func (c *console) enter(line string) { fixture.Check(c.Type(line + "\n")) }

// enterUntil presses Enter until a pattern matches, since one that is typed just as a prompt appears may be lost.
func (c *console) enterUntil(pattern string) {
	c.t.Helper()
	ctx, cancel := context.WithCancel(c.t.Context())
	defer cancel()
	go wait.UntilWithContext(ctx, func(context.Context) { _ = c.Type("\n") }, 5*time.Second)
	c.expect(pattern)
}
