package e2e

import (
	"context"
	"path/filepath"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/node/luks"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// PoweredOffNode is a node with swtpm, cryptsetup, clevis and the installed tec-agent, not yet booted.
func (e *Env) PoweredOffNode() *harness.Node {
	n := fixture.Must(harness.NewNode(workDir, filepath.Join(Installed(), "tec-agent")))
	e.Cleanup(n.PowerOff)
	return n
}

// RealNode is a PoweredOffNode after that boot.
func (e *Env) RealNode(boot fixture.Boot) *harness.Node {
	e.Helper()
	n := e.PoweredOffNode()
	e.Must(n.Boot(e.Context(), boot))
	return n
}

// Provisioned enrols a real node, and encrypts its disk.
func (e *Env) Provisioned() (*harness.Node, *v1alpha1.Machine) {
	e.Helper()
	n, enrolment := e.RealNode(GoodBoot), e.Ignite()
	e.Await(func() error { return n.Provision(e.Context(), enrolment.RawConfig) })
	m := e.Machine(enrolment.ID)
	e.AwaitReason(m, v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
	return n, m
}

// ClevisUnlock has clevis try each slot in turn, as it does in an initramfs.
func (e *Env) ClevisUnlock(n *harness.Node) error {
	ctx, cancel := context.WithTimeout(e.Context(), *patience)
	defer cancel()
	_, err := harness.Run(ctx, n.Env, nil, "bash", "-o", "pipefail", "-c",
		`. clevis-luks-common-functions; clevis_luks_unlock_device "$0" | cryptsetup open --test-passphrase --key-file - "$0"`, n.Disk)
	return err
}

// Header reads the LUKS header of the node's disk.
func (e *Env) Header(n *harness.Node) *luks.Header {
	return fixture.Must(luks.Device(n.Disk).Header(e.Context()))
}
