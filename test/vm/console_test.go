//go:build vm

package vm

import (
	"bufio"
	"context"
	"io"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tecoperator/tec-operator/test/fixture"
)

// bootLimit ends a guest that hangs. It is far more than a boot needs on a busy machine.
const bootLimit = 20 * time.Minute

// console is a running guest's serial port.
type console struct {
	t        *testing.T
	keyboard io.Writer
	screen   *bufio.Reader
	seen     strings.Builder
	// matched is how much of seen the calls to expect have used up.
	matched int
}

func startQEMU(t *testing.T, dir string, args []string) *console {
	ctx, powerOff := context.WithTimeout(context.Background(), bootLimit)
	qemu := exec.CommandContext(ctx, "qemu-system-x86_64", args...)
	qemu.Dir, qemu.SysProcAttr = dir, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	c := &console{t: t, keyboard: fixture.Must(qemu.StdinPipe()), screen: bufio.NewReader(fixture.Must(qemu.StdoutPipe()))}
	qemu.Stderr = qemu.Stdout
	fixture.Check(qemu.Start())
	t.Cleanup(func() {
		powerOff()
		_ = qemu.Wait()
		if t.Failed() {
			t.Logf("The guest's console:\n%s", controls.ReplaceAllString(c.seen.String(), ""))
		}
	})
	return c
}

// controls would clear the reader's terminal.
var controls = regexp.MustCompile(`\x1b(\[[0-9;=?]*[A-Za-z]|c)|\r`)

// expect reads on until a pattern matches, and returns its first group.
func (c *console) expect(pattern string) string {
	c.t.Helper()
	re := regexp.MustCompile(pattern)
	for chunk := make([]byte, 4096); ; {
		rest := c.seen.String()[c.matched:]
		if at := re.FindStringSubmatchIndex(rest); at != nil {
			c.matched += at[1]
			return rest[at[2]:at[3]]
		}
		n, err := c.screen.Read(chunk)
		if err != nil {
			c.t.Fatalf("The guest stopped before its console showed %q.", pattern)
		}
		c.seen.Write(chunk[:n])
	}
}

// expectEnd reads on until the guest has stopped, and fails if a pattern matches what is left.
func (c *console) expectEnd(without string) {
	c.t.Helper()
	c.seen.Write(fixture.Must(io.ReadAll(c.screen)))
	if found := regexp.MustCompile(without).FindString(c.seen.String()[c.matched:]); found != "" {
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

func (c *console) enter(line string) { fixture.Must(io.WriteString(c.keyboard, line+"\n")) }
