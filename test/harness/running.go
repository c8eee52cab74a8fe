package harness

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/node/luks"
	"github.com/tecoperator/tec-operator/internal/node/tpm"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// Volume is the identity that stands for that of the node's disk. The real one takes a device mapper to find.
func (n *Node) Volume() fixture.Digest { return fixture.Sum(n.Dir) }

func (n *Node) settings(ctx context.Context) (pin.Settings, error) {
	header, err := luks.Device(n.Disk).Header(ctx)
	if err != nil {
		return pin.Settings{}, err
	}
	return header.Tokens[0].Settings, nil
}

type loggedTPM struct {
	*tpm.TPM
	log []byte
}

func (t loggedTPM) Quote(data []byte) (kbs.TPMEvidence, error) {
	evidence, err := t.TPM.Quote(data)
	evidence.EventLog = t.log
	return evidence, err
}

// ReportVolume does what the dracut module does after the disk has opened for the first time.
func (n *Node) ReportVolume(ctx context.Context) error {
	settings, err := n.settings(ctx)
	if err != nil {
		return err
	}
	t, err := tpm.Open(n.Socket)
	if err != nil {
		return err
	}
	defer t.Close()
	return ReportVolume(ctx, loggedTPM{t, fixture.Must(os.ReadFile(n.eventLog()))}, settings, n.Volume())
}

// ReportVolume is that for any TPM.
func ReportVolume(ctx context.Context, t agent.Quoter, settings pin.Settings, volume fixture.Digest) error {
	c, err := agent.NewClient(settings.Servers[0])
	if err != nil {
		return err
	}
	defer c.Close()
	key, err := c.Unlock(ctx, t, settings)
	if err != nil {
		return err
	}
	return c.ReportVolume(ctx, t, settings, key, volume.String())
}

// LeaveInitramfs does what the dracut module does last, having found that volume.
func (n *Node) LeaveInitramfs(ctx context.Context, volume fixture.Digest) error {
	settings, err := n.settings(ctx)
	if err != nil {
		return err
	}
	t, err := tpm.Open(n.Socket)
	if err != nil {
		return err
	}
	handover := fixture.Must(json.Marshal(agent.Handover{Settings: settings, VolumeEvents: []string{volume.String()}}))
	if err = errors.Join(t.Extend(15, volume), t.Close(), os.MkdirAll(n.runDir(), 0o700), os.WriteFile(filepath.Join(n.runDir(), agent.HandoverFile), handover, 0o600)); err == nil {
		_, err = Run(ctx, n.Env, nil, n.Agent(), "leave-initrd")
	}
	return err
}
