package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// signalTimeout is for a signal that nothing can ignore.
const signalTimeout = time.Minute

// Daemon is a program that envtest starts. envtest tells neither its process id nor its
// arguments, so it is given a script that notes them.
type Daemon struct {
	wrapper string
	// restarted, unless nil, has taken the place of what envtest started.
	restarted *Process
}

func newDaemon(dir, program string) (*Daemon, error) {
	command := "'" + strings.ReplaceAll(program, "'", `'\''`) + "'"
	if _, err := exec.LookPath("setpriv"); err == nil {
		command = "setpriv --pdeathsig KILL " + command // or it would outlive a test that panics
	}
	d := &Daemon{wrapper: filepath.Join(dir, filepath.Base(program))}
	script := `#!/bin/sh
[ "$1" = --help ] || { printf %s $$ >"$0.pid"; printf '%s\0' "$@" >"$0.args"; }
exec ` + command + ` "$@"` + "\n"
	// A child that another goroutine forks meanwhile would hold the script open, and so keep it from running.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return d, os.WriteFile(d.wrapper, []byte(script), 0o700) //nolint:gosec // it is a program
}

// signal sends a signal, and returns the process's directory in /proc. It gives "" if the process has gone.
func (d *Daemon) signal(s syscall.Signal) (proc string, _ error) {
	noted, err := os.ReadFile(d.wrapper + ".pid")
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	pid, invalid := strconv.Atoi(string(noted))
	if err := errors.Join(err, invalid); err != nil {
		return "", err
	}
	// The id of one that has crashed may be a stranger's by now.
	proc = fmt.Sprint("/proc/", pid)
	if status, _ := os.ReadFile(proc + "/status"); !bytes.Contains(status, fmt.Appendf(nil, "\nPPid:\t%d\n", os.Getpid())) {
		return "", nil
	}
	return proc, syscall.Kill(pid, s)
}

// Freeze stops it where it is. Its connections stay open, and get no answer.
func (d *Daemon) Freeze() error {
	proc, err := d.signal(syscall.SIGSTOP)
	if err != nil || proc == "" {
		return errors.Join(err, fmt.Errorf("cannot freeze %s", filepath.Base(d.wrapper)))
	}
	return awaitSignal(func() error {
		threads, err := filepath.Glob(proc + "/task/*/status")
		for _, thread := range threads {
			if status, _ := os.ReadFile(thread); !bytes.Contains(status, []byte("\nState:\tT")) {
				return errors.New(thread + " shows a thread that still runs")
			}
		}
		return err
	})
}

// Thaw undoes Freeze.
func (d *Daemon) Thaw() error {
	_, err := d.signal(syscall.SIGCONT)
	return err
}

func (d *Daemon) kill() error {
	proc, err := d.signal(syscall.SIGKILL)
	if err != nil || proc == "" {
		return err
	}
	return awaitSignal(func() error {
		if _, err := os.Stat(proc); err == nil {
			return errors.New(proc + " is still there")
		}
		return os.Remove(d.wrapper + ".pid")
	})
}

// restart starts it as envtest did.
func (d *Daemon) restart() error {
	noted, err := os.ReadFile(d.wrapper + ".args")
	if err == nil {
		// If a write comes before the CRDs are served again, this plug-in refuses every owner reference for half a minute.
		args := strings.ReplaceAll(strings.TrimSuffix(string(noted), "\x00"), ownerPlugin+",", "")
		d.restarted, err = StartProcess(d.wrapper+".log", nil, d.wrapper, strings.Split(args, "\x00")...)
	}
	return err
}

func awaitSignal(check func() error) error {
	ctx, cancel := context.WithTimeout(context.Background(), signalTimeout)
	defer cancel()
	return Await(ctx, check)
}
