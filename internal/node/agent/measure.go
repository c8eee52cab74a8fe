package agent

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"os"

	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// These are systemd's: the name of the boot phase, where it goes, and where a volume's identity does.
const (
	leaveInitrd = "leave-initrd"
	phasePCR    = 11
	volumePCR   = 15
)

func (a *agent) extend(pcr uint32, digest [sha256.Size]byte) error {
	t, err := a.openTPM()
	if err != nil {
		return err
	}
	defer t.Close()
	return t.Extend(pcr, digest)
}

// measureVolume extends PCR 15, once in a boot.
func (a *agent) measureVolume(identity [sha256.Size]byte) error {
	if a.initramfs.has("measured") {
		return nil
	} else if err := a.extend(volumePCR, identity); err != nil {
		return err
	}
	return os.WriteFile(a.initramfs.path("measured"), nil, 0o600)
}

// measureRoot is the last check of the root. It leaves the volume's identity for rotate to report, and the Handover for the running system.
func (a *agent) measureRoot(ctx context.Context, root string) error {
	own, err := a.initramfs.checkRoot(ctx, root, false)
	if err != nil {
		return err
	} else if own == nil {
		return a.measureVolume(kbs.NoVolume)
	} else if err := a.measureVolume(own.Identity); err != nil {
		return err
	}
	if err := a.handOver(own); err != nil {
		a.say("this boot cannot join the cluster: %v", err)
	}
	return os.WriteFile(a.initramfs.identityFile(own.Passphrase), hex.AppendEncode(nil, own.Identity[:]), 0o600)
}

// leaveInitrd makes the broker refuse this boot from now on, so that nothing which
// runs after the initramfs can ask for the key.
func (a *agent) leaveInitrd() error {
	err := errors.Join(a.initramfs.forget(), a.extend(phasePCR, sha256.Sum256([]byte(leaveInitrd))))
	if err != nil || !a.initramfs.running() {
		return err
	}
	return a.measureVolume(kbs.NoVolume)
}
