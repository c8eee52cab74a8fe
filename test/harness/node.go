package harness

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/tecoperator/tec-operator/internal/node/tpm"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// Node is a machine without firmware: a software TPM, and a LUKS2 file that the
// real cryptsetup and clevis work on, with tec-agent as the pin.
type Node struct {
	Dir string
	// Disk is the LUKS2 file, and Socket the TPM.
	Disk, Socket string
	// Env is what clevis and the pin run with.
	Env []string

	swtpm *Process
}

// NewNode makes a node that is powered off. agent is the path of tec-agent.
func NewNode(parent, agent string) (*Node, error) {
	dir, err := os.MkdirTemp(parent, "n")
	if err != nil {
		return nil, err
	}
	n := &Node{Dir: dir, Disk: filepath.Join(dir, "disk.img"), Socket: filepath.Join(dir, "tpm")}
	n.Env = []string{"PATH=" + dir + ":" + os.Getenv("PATH"), "TEC_TPM=" + n.Socket, "TEC_ROUNDS=1", "TEC_EVENTLOG=" + n.eventLog(), "TEC_RUN=" + n.runDir()}
	return n, errors.Join(
		os.Symlink(agent, n.Agent()),
		os.Symlink(agent, filepath.Join(dir, "clevis-encrypt-trustee")),
		os.Symlink(agent, filepath.Join(dir, "clevis-decrypt-trustee")))
}

func (n *Node) eventLog() string { return filepath.Join(n.Dir, "eventlog") }

func (n *Node) runDir() string { return filepath.Join(n.Dir, "run") }

// Agent is the path of its tec-agent.
func (n *Node) Agent() string { return filepath.Join(n.Dir, "tec-agent") }

// BootLogged is Boot, and leaves the log for the agent to send.
func (n *Node) BootLogged(ctx context.Context, log fixture.Log) error {
	return errors.Join(n.Boot(ctx, log.Boot()), os.WriteFile(n.eventLog(), log.Bytes(), 0o600))
}

// Boot resets the TPM, and extends it with what firmware would have measured. It
// leaves no event log, so the node attests as a stock one does.
func (n *Node) Boot(ctx context.Context, boot fixture.Boot) error {
	n.PowerOff()
	err := errors.Join(os.WriteFile(n.eventLog(), nil, 0o600), os.RemoveAll(n.runDir()))
	if err != nil {
		return err
	}
	n.swtpm, err = StartProcess(filepath.Join(n.Dir, "swtpm.log"), nil, "swtpm", "socket", "--tpm2", "--tpmstate", "dir="+n.Dir,
		"--server", "type=unixio,path="+n.Socket, "--flags", "not-need-init,startup-clear")
	if err != nil {
		return err
	}
	err = Await(ctx, func() error {
		conn, err := (&net.Dialer{}).DialContext(ctx, "unix", n.Socket)
		if err == nil {
			err = conn.Close()
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("starting swtpm: %w", err)
	}
	t, err := tpm.Open(n.Socket)
	if err != nil {
		return err
	}
	defer t.Close()
	for index, events := range boot {
		for _, event := range events {
			if err := t.Extend(uint32(index), event); err != nil { //nolint:gosec // 0 to 23
				return err
			}
		}
	}
	return nil
}

// FreezeTPM has the TPM answer nothing, until the power is cut.
func (n *Node) FreezeTPM() error {
	if err := syscall.Kill(n.swtpm.PID(), syscall.SIGSTOP); err != nil {
		return err
	}
	return unix.Waitid(unix.P_PID, n.swtpm.PID(), new(unix.Siginfo), unix.WSTOPPED, nil)
}

// PowerOff cuts the power.
func (n *Node) PowerOff() {
	if n.swtpm != nil {
		n.swtpm.Kill()
		n.swtpm = nil
		_ = os.Remove(n.Socket)
	}
}

// Provision does what Ignition does: it formats the disk under a throw-away key,
// has clevis bind it, and removes that key.
func (n *Node) Provision(ctx context.Context, pinConfig string) error {
	keyFile := filepath.Join(n.Dir, "format.key")
	if err := errors.Join(os.WriteFile(keyFile, []byte(rand.Text()), 0o600), os.WriteFile(n.Disk, nil, 0o600), os.Truncate(n.Disk, 20<<20)); err != nil {
		return err
	}
	for _, command := range [][]string{
		{"cryptsetup", "luksFormat", "-q", "--type", "luks2", "--pbkdf", "pbkdf2", "--pbkdf-force-iterations", "1000", "--key-file", keyFile, n.Disk},
		{"clevis", "luks", "bind", "-y", "-d", n.Disk, "-k", keyFile, "trustee", pinConfig},
		{"cryptsetup", "luksRemoveKey", "-q", "--key-file", keyFile, n.Disk},
	} {
		if _, err := Run(ctx, n.Env, nil, command[0], command[1:]...); err != nil {
			return err
		}
	}
	return os.Remove(keyFile)
}

// Unlock has clevis recover the passphrase, and cryptsetup prove that it opens the
// disk. It maps no device, so it needs no root.
func (n *Node) Unlock(ctx context.Context, disk string) error {
	// "clevis luks pass" hides the pin's reason, so do its two steps here.
	token, err := Run(ctx, n.Env, nil, "cryptsetup", "token", "export", "--token-id", "0", disk)
	if err != nil {
		return err
	}
	jwe, err := Run(ctx, n.Env, token, "sh", "-c", "jose fmt -j- -Og jwe -o- | jose jwe fmt -i- -c")
	if err != nil {
		return err
	}
	passphrase, err := Run(ctx, n.Env, jwe, "clevis", "decrypt")
	if err != nil {
		return err
	}
	_, err = Run(ctx, n.Env, passphrase, "cryptsetup", "open", "--test-passphrase", "--key-file", "-", disk)
	return err
}
