// Package agent is the node's side: the clevis pin "trustee", and the kubelet's credential plug-in. It imports nothing
// of Kubernetes, and never prints a key.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tecoperator/tec-operator/internal/node/luks"
	"github.com/tecoperator/tec-operator/internal/node/tpm"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/version"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

const maxInput = 1 << 20

const summary = "Encrypts using a key that a TPM quote of an approved boot releases"

const usage = `tec-agent is the clevis pin "trustee".

Usage:
  tec-agent check [FILE | URL]                 say whether this node can enrol, and change nothing; URL is a broker's
  tec-agent enrol [--wipe] [--volume VOLUME]... [FILE]
                                               encrypt and bind this node's volumes, with no Ignition
  tec-agent open VOLUME...                     open those volumes
  tec-agent list DEVICE                        print the settings of each slot that is bound to this pin
  tec-agent encrypt CONFIG < PLAINTEXT > JWE   also as clevis-encrypt-trustee
  tec-agent decrypt < JWE > PLAINTEXT          also as clevis-decrypt-trustee
  tec-agent ak                                 print the attestation key, creating it if need be
  tec-agent ek                                 print the endorsement key's fingerprint
  tec-agent id [DEVICE]...                     print the name of a disk's Machine
  tec-agent rotate DEVICE...                   take up a staged disk key, and store the recovery copy; name every volume
  tec-agent check-root DIRECTORY               in the initramfs, check that the root and every open volume are this node's
  tec-agent measure-root DIRECTORY             check that for the last time, and extend PCR 15 with the volume's identity
  tec-agent leave-initrd                       end this boot's right to its key, by extending PCR 11
  tec-agent heartbeat                          attest again every few minutes, for as long as the node runs
  tec-agent kubeconfig [--node NAME] DIRECTORY write the kubelet's kubelet.conf, ca.crt and node.env there
  tec-agent kubelet-credential [--node NAME]   the kubelet's credential plug-in, which kubelet.conf names
  tec-agent version

FILE is the output of "tec ignition" (default: enrol.ign on a boot partition). VOLUME is NAME=DEVICE[,FORMAT], as
there (default: those in FILE). Without --wipe, enrol formats only a device that is blank or that it has left unfinished.

CONFIG is JSON, as the registration server gives it to Ignition:
  {"servers": [{"url": "http://HOST:8080", "cert": ""}], "path": "default/ID/root"}

Environment:
  TEC_TPM        the TPM device or a swtpm Unix socket (default /dev/tpmrm0)
  TEC_EVENTLOG   the event log to send (default: the kernel's, if the TPM is a device); an empty file sends none
  TEC_BOOT_DIR   a directory with the files that GRUB has read (default: search the disks)
  TEC_INITRD     the directory that marks an initramfs, and has this boot's state (default /etc/tec-agent-initrd)
  TEC_RUN        the directory in memory that the initramfs hands over to the running system (default /run/tec-agent)
  TEC_HOST_ROOT  where to find sys, proc and run, for the node's claims and systemd's measurements (default /)
  TEC_EK_CHAIN   a PEM file with intermediate certificates for the endorsement key
  TEC_ROUNDS     how many times to try the servers, in place of the token's num_retries;
                 without it a first boot never gives up
`

// Main runs tec-agent and returns its exit status: 1 for a failure or a refusal,
// and 2 for wrong usage.
func Main(ctx context.Context, argv []string, getenv func(string) string, stdin io.Reader, stdout, stderr io.Writer) int {
	// clevis passes its own -y on to the pin.
	args := slices.DeleteFunc(slices.Clone(argv[1:]), func(arg string) bool { return arg == "-y" })
	if verb, ok := strings.CutPrefix(filepath.Base(argv[0]), "clevis-"); ok && verb != "pin-trustee" {
		args = slices.Insert(args, 0, strings.TrimSuffix(verb, "-trustee"))
	}
	a := &agent{tpmPath: cmp.Or(getenv("TEC_TPM"), tpm.DefaultDevice), logPath: getenv("TEC_EVENTLOG"), chainPath: getenv("TEC_EK_CHAIN"), console: stderr}
	a.bootDir, a.initramfs = getenv("TEC_BOOT_DIR"), initramfs(cmp.Or(getenv("TEC_INITRD"), defaultInitramfs))
	a.hostRoot, a.run = cmp.Or(getenv("TEC_HOST_ROOT"), "/"), runDir(cmp.Or(getenv("TEC_RUN"), defaultRunDir))
	if given := getenv("TEC_ROUNDS"); given != "" {
		var err error
		if a.rounds, err = pin.ParseRounds(strings.TrimSpace(given)); err != nil {
			a.say("TEC_ROUNDS: %v", err)
			return 2
		}
	}

	var out []byte
	var err error
	switch verb := strings.Join(args[:min(len(args), 1)], ""); {
	case slices.Contains(args, "--help") || slices.Contains(args, "-h") || verb == "help":
		out = []byte(usage)
	case verb == "encrypt" && len(args) == 2 && args[1] == "--summary": // clevis lists its pins this way
		out = []byte(summary + "\n")
	case verb == "encrypt" && len(args) == 2:
		out, err = a.encrypt(ctx, []byte(args[1]), stdin)
	case verb == "decrypt" && len(args) == 1:
		out, err = a.decrypt(ctx, stdin)
	case verb == "ak" && len(args) == 1:
		out, err = a.ak()
	case verb == "ek" && len(args) == 1:
		out, err = a.ek()
	case verb == "check" && len(args) <= 2 && !strings.HasPrefix(args[len(args)-1], "-"):
		err = a.check(ctx, strings.Join(args[1:], ""), stdout)
	case verb == "list" && len(args) == 2:
		out, err = list(ctx, luks.Device(args[1]))
	case verb == "id":
		out, err = a.id(ctx, args[1:])
	case verb == "rotate" && len(args) > 1:
		err = a.rotate(ctx, args[1:])
	case verb == "check-root" && len(args) == 2:
		_, err = a.initramfs.checkRoot(ctx, args[1], true)
	case verb == "measure-root" && len(args) == 2:
		err = a.measureRoot(ctx, args[1])
	case verb == "enrol":
		err = a.enrol(ctx, args[1:])
	case verb == "open" && len(args) > 1:
		err = a.open(ctx, args[1:])
	case verb == "heartbeat" && len(args) == 1:
		err = a.heartbeat(ctx)
	case verb == "kubeconfig":
		err = a.kubeconfig(ctx, args[1:])
	case verb == "kubelet-credential":
		out, err = a.kubeletCredential(ctx, args[1:])
	case verb == leaveInitrd && len(args) == 1:
		err = a.leaveInitrd()
	case (verb == "version" || verb == "--version") && len(args) == 1:
		out = []byte("tec-agent version " + version.Version + "\n")
	default:
		fmt.Fprint(stderr, usage)
		return 2
	}
	if err == nil {
		_, err = stdout.Write(out)
	}
	if err != nil {
		a.say("%v", err)
		if _, wrong := errors.AsType[usageError](err); wrong {
			return 2
		}
		return 1
	}
	return 0
}

// say writes one line to the console. A server's words cannot control the terminal.
func (a *agent) say(format string, args ...any) {
	line := "tec-agent: " + text.Line(fmt.Sprintf(format, args...), 2000)
	fmt.Fprintln(a.console, line)
	a.initramfs.echo(line)
}

func readInput(r io.Reader) ([]byte, error) {
	input, err := io.ReadAll(io.LimitReader(r, maxInput+1))
	if err == nil && len(input) > maxInput {
		err = fmt.Errorf("the input exceeds the limit of %d MiB", maxInput>>20)
	}
	return input, err
}
