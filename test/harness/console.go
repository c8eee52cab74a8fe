package harness

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
)

// Console is the terminal of a program that runs a guest.
type Console struct {
	cmd      *exec.Cmd
	keyboard io.Writer
	screen   io.Reader
	seen     strings.Builder
	// matched is how much of seen the calls to Expect have used up.
	matched int
}

// StartConsole starts a program in dir. It and its children end with ctx, or at Stop.
func StartConsole(ctx context.Context, dir string, env []string, program string, args ...string) (_ *Console, err error) {
	c := &Console{cmd: exec.CommandContext(ctx, program, args...)}
	c.cmd.Dir, c.cmd.Env, c.cmd.SysProcAttr = dir, append(os.Environ(), env...), &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	c.cmd.Cancel = func() error { return syscall.Kill(-c.cmd.Process.Pid, syscall.SIGKILL) }
	if c.keyboard, err = c.cmd.StdinPipe(); err != nil {
		return nil, err
	} else if c.screen, err = c.cmd.StdoutPipe(); err != nil {
		return nil, err
	}
	c.cmd.Stderr = c.cmd.Stdout
	return c, c.cmd.Start()
}

// Stop cuts the power.
func (c *Console) Stop() {
	if c.cmd.ProcessState == nil {
		_ = c.cmd.Cancel()
		_ = c.cmd.Wait()
	}
}

// controls would clear the reader's terminal.
var controls = regexp.MustCompile(`\x1b(\[[0-9;=?!]*[A-Za-z]|c)|\r`)

// Seen is all that has been read.
func (c *Console) Seen() string { return controls.ReplaceAllString(c.seen.String(), "") }

// Expect reads on until a pattern matches, and returns its first group.
func (c *Console) Expect(pattern string) (string, error) {
	re := regexp.MustCompile(pattern)
	for chunk := make([]byte, 4096); ; {
		rest := c.seen.String()[c.matched:]
		if at := re.FindStringSubmatchIndex(rest); at != nil {
			c.matched += at[1]
			return rest[at[2]:at[3]], nil
		}
		n, err := c.screen.Read(chunk)
		if err != nil {
			return "", fmt.Errorf("the guest stopped before its console showed %q", pattern)
		}
		c.seen.Write(chunk[:n])
	}
}

// Rest reads on until the guest has stopped, and gives what Expect has not used up.
func (c *Console) Rest() (string, error) {
	_, err := io.Copy(&c.seen, c.screen)
	return c.seen.String()[c.matched:], err
}

// Type sends keys.
func (c *Console) Type(keys string) error {
	_, err := io.WriteString(c.keyboard, keys)
	return err
}
