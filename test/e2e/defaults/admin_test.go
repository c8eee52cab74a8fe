package defaults_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/audit"
)

// server is an installed node that has this hostname and serial number.
func (s *site) server(hostname, serial string, log fixture.Log) (*harness.Node, *v1alpha1.Machine) {
	s.Helper()
	root := s.TempDir()
	for name, content := range map[string]string{
		"proc/sys/kernel/hostname": hostname, "sys/class/dmi/id/product_serial": serial, "sys/class/dmi/id/product_uuid": "Not Specified",
		"sys/class/net/eno1/address": "52:54:00:00:00:0" + hostname[len(hostname)-1:], "sys/class/net/eno1/device": "", "sys/class/net/lo/address": "00:00:00:00:00:00",
	} {
		s.Must(os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700))
		s.Must(os.WriteFile(filepath.Join(root, name), []byte(content+"\n"), 0o600))
	}
	n, m := s.installed(log, "TEC_HOST_ROOT="+root)
	s.AwaitReason(m, v1alpha1.Ready, v1alpha1.ReasonReady)
	return n, m
}

func (s *site) audited() (events []string) {
	for r, err := range audit.Read(strings.NewReader(s.Shell("cat audit.log"))) {
		if err == nil { // the last line may be on its way
			events = append(events, strings.TrimSpace(string(r.Event)+" "+r.Machine))
		}
	}
	return events
}

func TestFindAServerByItsSerialAndRetireIt(t *testing.T) {
	s := newSite(t, "")
	n, m := s.server("worker-1", "CN-7X21", e2e.DebianLog())
	staying, _ := s.server("worker-2", "CN-7X22", e2e.DebianLog())
	s.Contains(s.Shell("kubectl get tecm -o wide | grep CN-7X21"), m.Name, "worker-1", "52:54:00:00:00:01", "127.")
	if got := s.Shell("tec-agent id " + n.Disk); got != m.Name+"\n" {
		t.Errorf("the disk is %q", got)
	}
	s.Shell("for kind in tecluster aimg tecm attestationkey; do kubectl wait $kind --all --for condition=Ready --timeout 60s; done")
	for line := range strings.Lines(s.Shell("for kind in tecluster aimg tecm attestationkey; do kubectl get $kind; done")) {
		if len(line) > 80 {
			t.Errorf("too wide: %s", line)
		}
	}

	s.Contains(s.Shell("tec revoke --yes --machine cn-7x21"), m.Name)
	s.staysShut(n, "revoked")
	s.AwaitReason(m, v1alpha1.Ready, v1alpha1.ReasonMachineRevoked)
	s.Shell("tec approve --yes --machine worker-1; kubectl delete tecm " + m.Name)
	s.Shell("tec restore --machine CN-7X21")
	s.opens(n)
	s.Contains(s.Shell("tec erase --yes 52:54:00:00:00:01"), m.Name+" (worker-1 CN-7X21)")
	s.staysShut(n, "not approved")
	s.opens(staying)
	s.Contains(s.Shell("tec status"), ": healthy")
	s.Await(func() error {
		all := strings.Join(s.audited(), ",")
		for _, event := range []string{"binding", "release", "revocation", "refusal", "approval", "deletion", "restore"} {
			if !strings.Contains(all, event+" "+m.Name) {
				return fmt.Errorf("no %s in %s", event, all)
			}
		}
		return nil
	})
}

func TestPreviewAndApplyAPolicyThatStrandsTwoNodes(t *testing.T) {
	s := newSite(t, "")
	loud := e2e.DebianLog().WithArguments("console=ttyS0")
	n, first := s.server("worker-1", "1", loud)
	_, second := s.server("worker-2", "2", loud)
	_, quiet := s.server("worker-3", "3", e2e.DebianLog().WithArguments("quiet"))
	s.Shell(`kubectl get tecluster -o name | xargs kubectl get -o yaml >cluster.yaml
		kubectl patch --local -f cluster.yaml --type merge -o yaml -p '{"spec":{"bootPolicy":{"omitDefaultKernelArguments":true,"kernelArguments":["quiet"]}}}' >strict.yaml`)
	s.Contains(s.Shell("tec explain --policy cluster.yaml"), "strand 0 nodes")
	s.Fails("tec explain --policy strict.yaml", "strand 2 nodes", first.Name+" (worker-1)", second.Name, "console=ttyS0", "For 1 nothing changes")
	s.Fails(`kubectl patch --local -f cluster.yaml --type merge -o yaml -p '{"spec":{"keyBroker":"Trustee"}}' >trustee.yaml; tec explain --policy trustee.yaml`, "strand 3 nodes")
	s.Fails("tec explain worker-1 --policy strict.yaml", "CommandLineNotAllowed")
	s.Contains(s.Shell("tec status"), ": healthy")

	untouched := e2e.Get(s.Env, quiet).ResourceVersion
	s.Shell("sed -i /resourceVersion/d strict.yaml; kubectl apply -f strict.yaml")
	s.Fails("tec status", "The next boot of 2 Machines would be refused", "(worker-2)")
	for _, m := range []*v1alpha1.Machine{first, second} {
		s.AwaitReason(m, v1alpha1.Ready, v1alpha1.ReasonCommandLineNotAllowed, "tec approve --boot")
	}
	s.staysShut(n, "console=ttyS0")
	s.AwaitReason(first, v1alpha1.Attested, v1alpha1.ReasonCommandLineNotAllowed)
	s.Fails("tec status", "The last boot of 1 Machine was refused", "The next boot of 1 Machine")

	s.Shell("tec approve --yes --boot worker-1; kubectl wait tecm --all --for condition=Ready --timeout 60s")
	s.Must(n.BootLogged(s.Context(), loud))
	s.opens(n)
	s.AwaitReason(first, v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
	if boots := first.Status.RecentBoots; len(boots) < 3 || boots[len(boots)-2].Reason != v1alpha1.ReasonCommandLineNotAllowed || boots[len(boots)-1].Image != "debian" {
		t.Errorf("%+v", boots)
	}
	if e2e.Get(s.Env, quiet).ResourceVersion != untouched {
		t.Error("a Machine for which nothing changed was written")
	}
}

func TestVerifyAReleaseFromTheAuditStreamAlone(t *testing.T) {
	s := newSite(t, "")
	s.SetSpec(`"bootPolicy":{"kernelArguments":["site=*"]}`)
	s.server("worker-1", "1", e2e.DebianLog().WithArguments("site=7"))
	s.Operator.Kill()
	s.Shell("rm kubeconfig")
	s.Contains(s.Shell("tec audit audit.log --machine worker-1"), "worker-1 got key 0 as "+e2e.DebianImage(), ": verified, with kernelArguments site=7")
	s.Fails("tec audit audit.log --machine worker-2", "no such release")

	debian := fixture.Debian()
	kernel, other := fixture.SignedDigest(debian.Kernel).String(), fixture.SignedDigest(debian.OtherKernel).String()
	for edit, words := range map[string]string{
		`s/"digest":"` + kernel + `/"digest":"` + other + `/`: "is not that image's",
		"s/" + kernel + "/" + other + "/g":                    "PCR 4 of its boot is not the quote's",
		`s/"session":"/&x/`:                                   "nonce",
		`s/"ak":"sha256:/&0/`:                                 "not by the key that it names",
	} {
		s.Fails("sed '"+edit+"' audit.log | tec audit -", "NOT VERIFIED", words)
	}
}

func TestANodesTextNeverStopsAWrite(t *testing.T) {
	s := newSite(t, "")
	n, m := s.server("w\x7f\u0085\xff\x1b[2J1", strings.Repeat("\ufffe", 5000), e2e.DebianLog())
	for _, character := range []string{"\x7f", "\u0080", "\u0085", "\u009f", "\ufeff", "\uffff", "\u2028", "\x01"} {
		s.Must(n.BootLogged(s.Context(), e2e.DebianLog().WithArguments("a="+character+"b")))
		s.staysShut(n, "not allowed")
		s.Until(m, fmt.Sprintf("the command line with %q", character), func() bool { return strings.HasSuffix(m.Status.LastBoot.GRUB.CommandLine, "a="+character+"b") })
	}
	s.Fails("tec explain "+m.Name, "CommandLineNotAllowed")
}
