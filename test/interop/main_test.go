//go:build interop

// Package interop tests the product against the real Trustee and the stock node software,
// which it takes from the directory PEER_BIN.
package interop

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

var (
	cp       *harness.ControlPlane
	registry *fixture.Registry
	workDir  string
	peerDir  string
)

func must[T any](value T, err error) T { return fixture.Must(value, err) }

func TestMain(m *testing.M) {
	if err := findPeers(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	harness.Main(m, func(s harness.Suite) error {
		cp, registry, workDir = s.ControlPlane, s.Registry, s.Dir
		return harness.Build(workDir, "./cmd/tec-agent")
	})
}

// findPeers names everything that is missing.
func findPeers() error {
	var missing []error
	if peerDir = os.Getenv("PEER_BIN"); peerDir == "" {
		missing = append(missing, errors.New("PEER_BIN is not set: give the directory that has kbs, trustee-attester and clevis-pin-trustee"))
	} else if !filepath.IsAbs(peerDir) {
		peerDir = filepath.Join(fixture.Root(), peerDir)
	}
	for _, peer := range [][2]string{
		{"kbs", "confidential-containers/trustee, v0.21 or later, with the built-in attestation service and the tpm verifier"},
		{"trustee-attester", "confidential-containers/guest-components, v0.20 (see docs/compatibility.md), with the tpm attester"},
		{"clevis-pin-trustee", "latchset/clevis-pin-trustee"},
	} {
		if _, err := exec.LookPath(filepath.Join(peerDir, peer[0])); peerDir == "" || err != nil {
			missing = append(missing, fmt.Errorf("PEER_BIN has no program %s: build it from %s", peer[0], peer[1]))
		}
	}
	for _, tool := range [][2]string{{"socat", "socat"}, {"tpm2_createak", "tpm2-tools"}} {
		if _, err := exec.LookPath(tool[0]); err != nil {
			missing = append(missing, fmt.Errorf("PATH has no %s: install the package %s", tool[0], tool[1]))
		}
	}
	return errors.Join(missing...)
}
