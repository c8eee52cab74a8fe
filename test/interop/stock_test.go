//go:build interop

package interop

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"

	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// machine has swtpm, cryptsetup and clevis, and boots with either pin.
type machine struct {
	*harness.Node
	e        *env
	id       string
	agentEnv []string
	stopPTY  func()
	on       bool
}

func (e *env) newMachine() *machine {
	m := &machine{Node: must(harness.NewNode(workDir, filepath.Join(workDir, "tec-agent"))), e: e, stopPTY: func() {}}
	m.agentEnv = m.Env
	e.Cleanup(func() { m.stopPTY(); m.PowerOff() })
	return m
}

func (m *machine) bootAgent(boot fixture.Boot) *machine {
	m.e.Helper()
	m.stopPTY()
	if m.Env = slices.Concat(m.agentEnv, []string{"TEC_ROUNDS=10"}); m.on {
		m.shutDown()
	}
	m.on = true
	m.e.must(m.Boot(m.e.ctx, boot))
	return m
}

// shutDown spares the TPM a power cut. With a key that tpm2_createak made, each counts
// towards its lock-out.
func (m *machine) shutDown() {
	conn := must((&net.Dialer{}).DialContext(m.e.ctx, "unix", m.Socket))
	defer conn.Close()
	must(tpm2.Shutdown{ShutdownType: tpm2.TPMSUClear}.Execute(transport.FromReadWriter(conn)))
}

// bootStock gives the stock attester, which opens only a device, a terminal that leads to swtpm.
func (m *machine) bootStock(boot fixture.Boot) *machine {
	m.e.Helper()
	m.bootAgent(boot)
	dir := m.e.TempDir()
	device := filepath.Join(dir, "tpm0")
	m.stopPTY = must(harness.StartProcess(filepath.Join(dir, "socat.log"), nil, "socat", "PTY,link="+device+",rawer", "UNIX-CONNECT:"+m.Socket)).Kill
	patience.Await(m.e.T, func() error { _, err := os.Stat(device); return err })
	// The pin takes the config alone, and not the -y that "clevis luks bind -y" hands on.
	for verb, args := range map[string]string{"encrypt": `encrypt "$1"`, "decrypt": "decrypt"} {
		m.e.must(os.WriteFile(filepath.Join(dir, "clevis-"+verb+"-trustee"), []byte("#!/bin/sh\nexec clevis-pin-trustee "+args+"\n"), 0o700))
	}
	m.Env = []string{"PATH=" + dir + ":" + peerDir + ":" + os.Getenv("PATH"), "AA_TPM_DEVICE=" + device, "TPM2TOOLS_TCTI=device:" + device, "RUST_LOG=off"}
	return m
}

func (m *machine) installWithAgent() *machine {
	m.e.Helper()
	enrolment := must(harness.Enrol(m.e.ctx, m.e.url(component.Register)))
	m.id = enrolment.ID
	m.e.must(m.bootAgent(goodBoot).Provision(m.e.ctx, enrolment.RawConfig))
	return m
}

// installWithStock makes and registers the attestation key as newer stock pins do.
func (m *machine) installWithStock() *machine {
	m.e.Helper()
	enrolment := must(harness.Enrol(m.e.ctx, m.e.url(component.Register)))
	m.id = enrolment.ID
	m.bootStock(goodBoot)
	ak := filepath.Join(m.Dir, "ak")
	for _, command := range [][]string{
		{"tpm2_createek", "-G", "rsa", "-c", "0x81010001"}, {"tpm2_flushcontext", "-t"},
		{"tpm2_createak", "-C", "0x81010001", "-G", "rsa", "-g", "sha256", "-s", "rsassa", "-f", "pem", "-u", ak + ".pem", "-c", ak + ".ctx"},
		{"tpm2_flushcontext", "-t"}, {"tpm2_evictcontrol", "-c", ak + ".ctx", "0x81010002"}, {"tpm2_flushcontext", "-t"},
	} {
		must(harness.Run(m.e.ctx, m.Env, nil, command[0], command[1:]...))
	}
	m.e.must(m.e.register(m.id, string(must(os.ReadFile(ak+".pem")))))
	m.e.must(m.Provision(m.e.ctx, enrolment.RawConfig))
	return m
}

func (m *machine) opens() {
	m.e.Helper()
	m.e.must(m.Unlock(m.e.ctx, m.Disk))
}

// refusedFor has the stock attester ask for a Machine's key, and be told those words.
func (m *machine) refusedFor(id, words string) {
	m.e.Helper()
	// The words of a refused handshake are only in its log, which goes to stdout.
	out, err := harness.Run(m.e.ctx, append(m.Env, "RUST_LOG=warn"), nil, filepath.Join(peerDir, "trustee-attester"),
		"--url", m.e.broker.URL, "get-resource", "--path", kbs.ResourcePath(id))
	if err == nil {
		m.e.Fatal("it got the key")
	} else if said := fmt.Sprint(string(out), err); !strings.Contains(said, words) {
		m.e.Fatalf("want a refusal with %q; got: %s", words, said)
	}
}

func TestStockNodeAgainstOurBroker(t *testing.T) {
	e := newEnv(t, false)
	e.useBuiltin()
	m, other := e.newMachine().installWithStock(), e.enrol(fixture.NewSoftTPM(goodBoot))
	m.bootStock(goodBoot).opens()
	m.refusedFor(other.id, "not bound to its TPM")
	m.bootStock(fixture.MadeUpBoot("a", "another")).refusedFor(m.id, "PCR 4")
}

func TestAgentAndStockNodeAgainstOurTrustee(t *testing.T) {
	e := newEnv(t, false)
	e.useTrustee()
	ours, stock := e.newMachine().installWithAgent(), e.newMachine().installWithStock()
	ours.bootAgent(goodBoot).opens()
	stock.bootStock(goodBoot).opens()
	stock.refusedFor(ours.id, "PolicyDeny")
	stock.bootStock(fixture.MadeUpBoot("a", "another")).refusedFor(stock.id, "PolicyDeny")
}

func TestEachPinOpensTheOthersDiskUnderEitherBroker(t *testing.T) {
	e := newEnv(t, false)
	e.useBuiltin()
	ours, stock := e.newMachine().installWithAgent(), e.newMachine().installWithStock()
	for _, next := range []func(){func() {}, e.useTrustee, e.useBuiltin} {
		next()
		ours.bootStock(goodBoot).opens()
		stock.bootAgent(goodBoot).opens()
	}
}

// Such a cluster object is what upstream and the first release leave.
func TestAStockNodeThatHadItsKeyGoesOnWithNoProfile(t *testing.T) {
	e := newEnv(t, false)
	e.useTrustee()
	m := e.newMachine().installWithStock()
	e.setSpec(`"profile":null`)
	for _, next := range []func(){e.awaitSynced, e.useBuiltin, e.useTrustee} {
		next()
		m.bootStock(goodBoot).opens()
	}
}
