package defaults_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/harness"
)

// board is another mainboard, which has booted with that node's disk.
func (s *site) board(old *harness.Node) *harness.Node {
	n := s.PoweredOffNode()
	n.Disk = old.Disk
	s.Must(n.BootLogged(s.Context(), e2e.DebianLog()))
	return n
}

func (s *site) ekOf(n *harness.Node) string {
	return strings.TrimSpace(s.Shell("TEC_TPM=" + n.Socket + " tec-agent ek"))
}

// alerting are the keys that count for the alert.
func (s *site) alerting() (names []string) {
	for _, ak := range e2e.List(s.Env, &v1alpha1.AttestationKeyList{}).Items {
		if ak.Waits() {
			names = append(names, ak.Name)
		}
	}
	return names
}

func TestReplaceATPMWithOneCommand(t *testing.T) {
	for name, endorsed := range map[string]bool{"on the defaults": false, "in the mode Endorsed": true} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, "")
			old, m := s.server("worker-1", "CN-7X21", e2e.DebianLog())
			was, n := s.KeysOf(m.Spec.ID)[0], s.board(old)
			ek, vouched := s.ekOf(n), "may be in software"
			if endorsed { // a TPM that could enrol by itself must wait all the same
				s.SetSpec(`"enrollment":{"mode":"Endorsed","allowedEKs":[%q]}`, ek)
				vouched = "which spec.enrollment vouches for"
			}

			// The node boots with no limit on its rounds, as a real one does.
			s.Shell("cryptsetup token export --token-id 0 " + n.Disk + " | jose fmt -j- -Og jwe -o- | jose jwe fmt -i- -c >jwe")
			s.Start("console", fmt.Sprintf("env TEC_TPM=%s TEC_EVENTLOG=%s/eventlog tec-agent decrypt <%s >%s", n.Socket, n.Dir, s.File("jwe"), s.File("passphrase")))
			var shown []string
			s.Await(func() error {
				console, _ := os.ReadFile(s.File("console"))
				shown = regexp.MustCompile(`key (sha256:\w+) is not approved.* tec approve --key (\S+)`).FindStringSubmatch(string(console))
				return e2e.Unless(shown != nil, string(console))
			})
			key, command := shown[1], "tec approve --key "+shown[2]
			s.AwaitReason(m, v1alpha1.Ready, v1alpha1.ReasonNewTPM, key, command)
			s.Contains(s.AwaitEvent(m.Name, v1alpha1.ReasonNewTPM), key)
			s.Contains(s.Shell("kubectl get tecm"), "NewTPM")
			s.Fails("tec status", "The next boot of 1 Machine would be refused", "0 attested", "(worker-1)", key, command)
			s.Await(func() error { return e2e.Unless(len(s.alerting()) == 1, "no alert") })
			s.Fails("tec approve --yes --machine worker-1", command)
			s.Fails("tec approve --key worker-1 </dev/null", "(worker-1 CN-7X21)", key, ek, vouched, "nothing was changed")
			if !e2e.Get(s.Env, m).BoundTo(was.Status.Fingerprint) {
				t.Fatalf("it was bound with no administrator: %+v", m.Status.Binding)
			}

			s.Contains(s.Shell("tec approve --key cn-7x21"), key+" is approved for "+m.Name)
			s.Await(func() error {
				_, err := s.Try("cryptsetup open --test-passphrase --key-file passphrase " + n.Disk)
				return err
			})
			s.AwaitReason(m, v1alpha1.Ready, v1alpha1.ReasonReady)
			if said := s.AwaitReason(was, v1alpha1.Approved, v1alpha1.ReasonReplaced); strings.Contains(said, "approve") {
				t.Errorf("of the discarded key it says: %s", said)
			}
			s.Await(func() error { return e2e.Unless(s.alerting() == nil, "the alert goes on") })
			if said := s.Shell("tec status"); !strings.Contains(said, ": healthy") || strings.Contains(said, "keys that wait") {
				t.Error(said)
			}

			// The new TPM can be banned, and the old one opens nothing.
			s.Contains(s.Shell("tec revoke --yes --ek "+ek), m.Name)
			s.staysShut(n, "is banned")
			s.staysShut(old, "not approved")
		})
	}
}

func TestADiskInAnotherNodeWaitsUntilItIsBackOrApproved(t *testing.T) {
	s := newSite(t, "")
	own, m := s.server("worker-1", "1", e2e.DebianLog())
	other, _ := s.server("worker-2", "2", e2e.DebianLog())
	stray := func() {
		t.Helper()
		s.Contains(e2e.ErrorText(other.Unlock(s.Context(), own.Disk)), "no key but its own", "tec approve --key")
		s.AwaitReason(m, v1alpha1.Ready, v1alpha1.ReasonNewTPM)
	}
	stray()
	s.Await(func() error {
		s.Must(own.BootLogged(s.Context(), e2e.DebianLog()))
		s.opens(own)
		return e2e.Unless(e2e.Get(s.Env, m).Status.NewTPMs == nil && s.alerting() == nil, "it still waits")
	})
	stray()
	s.staysShut(s.board(own), "tec approve --key")
	s.AwaitReason(m, v1alpha1.Ready, v1alpha1.ReasonNewTPM, "2 TPMs")
	s.Fails("tec approve --yes --key worker-1", "2 TPMs")
	ek := v1alpha1.Fingerprint(s.ekOf(other))
	for _, asking := range m.Status.NewTPMs {
		if asking.EK == ek {
			s.Shell("tec approve --key " + asking.AttestationKey)
		} else {
			s.Shell("kubectl delete ak " + asking.AttestationKey)
		}
	}
	s.Await(func() error { return other.Unlock(s.Context(), own.Disk) })
	s.opens(other)
	s.AwaitReason(m, v1alpha1.Ready, v1alpha1.ReasonReady)
}

func TestATokenLabelsItsMachines(t *testing.T) {
	s := newSite(t, "")
	s.stub = s.Stub("--label", "rack=a7", "--label", "example.com/role=storage,spare=")
	_, m := s.installed(e2e.DebianLog())
	s.Contains(s.Shell("kubectl get tecm -o name -l rack=a7,example.com/role=storage,spare"), m.Name)
	s.Contains(s.Shell("tec token list"), "example.com/role=storage,rack=a7,spare=")
	s.Fails("tec ignition --label "+v1alpha1.PendingLabel+"=true", "exit status 2", "the operator's own")

	s.Shell("kubectl get cm tec-join-tokens -o json | sed s,example.com/," + v1alpha1.Group + "/, | kubectl replace -f -")
	_, err := s.stub.Enrol(s.Context())
	s.Contains(e2e.ErrorText(err), "403", "the operator's own")
	s.SetSpec(`"enrollment":{"mode":"Manual"}`)
	s.Fails("tec ignition --label rack=a7", "would label nothing")
}
