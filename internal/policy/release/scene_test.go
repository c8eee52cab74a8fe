package release_test

import (
	"crypto/ecdh"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest"
	"github.com/tecoperator/tec-operator/internal/collateral"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/fixture/azuretest"
)

const nonce = "the challenge"

var (
	now       = time.Now().Truncate(time.Second)
	ownTPM    = sync.OnceValue(func() *fixture.SoftTPM { return fixture.NewSoftTPM(nil) })
	otherKey  = v1alpha1.Fingerprint("sha256:" + fixture.Sum("another key").String())
	ownEK     = v1alpha1.Fingerprint("sha256:" + fixture.Sum("an endorsement key").String())
	recipient = kbs.NewPublicKey(fixture.Must(ecdh.P256().GenerateKey(rand.Reader)).PublicKey())
	bootA     = fixture.RecordedLog("A")
)

func ownKey() v1alpha1.Fingerprint { return v1alpha1.Fingerprint(ownTPM().Fingerprint()) }

func ago(d time.Duration) *metav1.Time { return new(metav1.NewTime(now.Add(-d))) }

// imageOf approves a recorded boot.
func imageOf(name string) bootpolicy.Image {
	b := fixture.RecordedLog(name).Boot()
	at := func(pcr, place int) v1alpha1.Digest { return v1alpha1.Digest(b[pcr][place].String()) }
	file := func(file string) v1alpha1.Digest { return v1alpha1.Digest(fixture.RecordedFile(name, file)) }
	return bootpolicy.Image{Name: name, Measurements: &v1alpha1.Measurements{
		Loaders: []v1alpha1.Loaders{{Shim: at(4, 2), GRUB: at(4, 3), MOK: []v1alpha1.Digest{at(14, 0), at(14, 1), at(14, 2)}}},
		Kernels: []v1alpha1.Kernel{{Digest: at(4, 4), File: file("vmlinuz"), Initramfs: file("initrd")}},
	}}
}

// scene starts as a node that gets its key: Machine "own" is bound to its TPM, and its boot is approved.
type scene struct {
	release.Input
	t      *testing.T
	own    *release.Machine
	others []*release.Machine
	tpm    *fixture.SoftTPM
	vm     bool
	images []bootpolicy.Image
	rules  v1alpha1.BootPolicy
}

// change is one way in which a case differs from that.
type change func(*scene)

// inEachFormat runs a case on Machines of format 1, and on migrated ones.
func inEachFormat(t *testing.T, name string, test func(*testing.T, *scene)) {
	for format, migrated := range map[string]bool{"annotations": false, "typed": true} {
		t.Run(name+"/"+format, func(t *testing.T) {
			s := newScene(t)
			if migrated {
				s.own.Migrate()
			}
			test(t, s)
		})
	}
}

func newScene(t *testing.T) *scene {
	s := &scene{
		Input: release.Input{Session: release.Session{Nonce: nonce, Expires: now.Add(release.SessionLifetime).Unix()}, ID: "own", Now: now},
		t:     t, own: machine("own", ownKey()), tpm: ownTPM().Booted(bootA.Boot()), images: []bootpolicy.Image{imageOf("A")},
	}
	s.rules.ConfidentialVMs.SNP.LaunchMeasurements = []v1alpha1.LaunchMeasurement{azuretest.Paravisor}
	s.rules.ConfidentialVMs.SNP.MinimumTCB, s.Mode = []v1alpha1.SNPTCB{{Product: v1alpha1.Milan}}, v1alpha1.EnrollFirstUse
	return s
}

func machine(name string, bound v1alpha1.Fingerprint) *release.Machine {
	key := kbs.NewDiskKey()
	return &release.Machine{Registered: true, Stored: key, Machine: &v1alpha1.Machine{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), CreationTimestamp: *ago(time.Minute)},
		Spec:       v1alpha1.MachineSpec{ID: name},
		Status: v1alpha1.MachineStatus{
			Key: &v1alpha1.KeyRecord{Checksum: key.Checksum(), GeneratedFor: types.UID(name)}, Binding: &v1alpha1.Binding{Fingerprint: bound},
		},
	}}
}

func (s *scene) apply(changes ...change) *scene {
	for _, c := range changes {
		c(s)
	}
	return s
}

func (s *scene) gather() release.Input {
	in := s.Input
	for _, m := range append(slices.Clip(s.others), s.own) {
		in.Machines = append(in.Machines, *m)
	}
	in.Approvals = bootpolicy.Stamp(s.images, s.rules)
	return in
}

// proof answers the challenge, and has the answer verified.
func (s *scene) proof() *attest.Proof {
	data := kbs.RuntimeData{Nonce: nonce, Key: recipient}
	digest := kbs.ReportData(kbs.DefaultHash, data, "")
	if !s.vm {
		return fixture.Must(attest.TPM(&kbs.AttestRequest{RuntimeData: data, Evidence: kbs.Evidence{Primary: fixture.Must(s.tpm.Quote(kbs.Fit(digest, 32)))}}, nonce))
	}
	vendor, req := azuretest.NewVendor(s.t), &kbs.VMAttestRequest{RuntimeData: data}
	req.Evidence.Primary = vendor.NewVM(v1alpha1.AzureSNP, s.tpm).Evidence(digest).JSON()
	proof := fixture.Must(attest.VM(vendor.Vendors().Roots, v1alpha1.AzureSNP, req, nonce, time.Now()))
	fixture.Check(proof.VM().Consult(collateral.NewCache(nil, time.Now).Library(s.t.Context(), v1alpha1.Collateral{Documents: vendor.Documents()})))
	return proof
}

func (s *scene) attest() (release.Session, *v1alpha1.BootRecord, *release.Refusal) {
	return release.Attest(s.gather(), s.proof(), bootpolicy.New(s.images, s.rules))
}

// attested takes the session through its cookie, as every request does.
func (s *scene) attested() *scene {
	s.t.Helper()
	session, _, refused := s.attest()
	if refused != nil {
		s.t.Fatalf("it does not attest: %+v", refused)
	}
	s.Session = fixture.Must(release.OpenSession(fixture.Must(session.Seal(sessionKey)), sessionKey, now))
	return s
}

func state(set func(*v1alpha1.MachineState)) change {
	return func(s *scene) {
		state := s.own.State()
		set(&state)
		s.own.SetState(state)
	}
}

func vtpm(key v1alpha1.Fingerprint) change {
	return state(func(s *v1alpha1.MachineState) { s.VTPM = v1alpha1.VTPMKey(key) })
}

func loggedFor(d time.Duration) change {
	return state(func(s *v1alpha1.MachineState) { s.EventLogSince = ago(d) })
}

func openFor(d time.Duration) change {
	return state(func(s *v1alpha1.MachineState) { s.VTPMOpenUntil = ago(-d) })
}

func beside(name string, bound v1alpha1.Fingerprint) change {
	return func(s *scene) { s.others = append(s.others, machine(name, bound)) }
}

func askingFor(id string) change { return func(s *scene) { s.ID = id } }

func inVM(s *scene)     { s.vm = true }
func sendsLog(s *scene) { s.tpm = ownTPM().Logged(bootA) }
func runsIgnition(s *scene) {
	s.tpm = ownTPM().Logged(bootA.WithArguments(bootpolicy.FirstBootArgument))
}
func otherBoot(s *scene)    { s.tpm = ownTPM().Booted(fixture.MadeUpBoot("z", "z")) }
func pending(s *scene)      { s.own.Labels = map[string]string{v1alpha1.PendingLabel: "true"} }
func deleted(s *scene)      { s.own.DeletionTimestamp = ago(0) }
func unbound(s *scene)      { s.own.Status.Binding = nil }
func rebound(s *scene)      { s.own.Status.Binding.Fingerprint = otherKey }
func replaced(s *scene)     { s.own.Spec.AttestationKeyFingerprint = otherKey }
func unregistered(s *scene) { s.own.Registered = false }
func banned(s *scene)       { s.own.Status.Binding.EK, s.Banned = ownEK, binding.List{ownEK: true} }
func keyless(s *scene)      { s.own.Status.Key = nil }
func secretLost(s *scene)   { s.own.Stored = kbs.DiskKey{} }
func secretWrong(s *scene)  { s.own.Stored = kbs.NewDiskKey() }

// staged asks for the key that a rotation has staged.
func staged(s *scene) {
	s.Generation, s.own.Stored = 1, kbs.NewDiskKey()
	s.own.Status.NextKey = &v1alpha1.KeyRecord{Generation: 1, Checksum: s.own.Stored.Checksum()}
}

// no is a refusal: words of its message, and the names of the Machines that it is recorded on.
type no struct {
	kind         kbs.ProblemKind
	reason       v1alpha1.Reason
	words, about string
	early        bool
}

func denied(reason v1alpha1.Reason, words, about string) no {
	return no{kind: kbs.PolicyDeny, reason: reason, words: words, about: about}
}

func early(n no) no {
	n.early = true
	return n
}

func (want no) check(t *testing.T, refused *release.Refusal) {
	t.Helper()
	if refused == nil {
		t.Fatalf("it is not refused; want %+v", want)
	}
	var about []string
	for _, m := range refused.About {
		about = append(about, m.Name)
	}
	got := no{refused.Kind, refused.Reason, refused.Message, strings.Join(about, " "), refused.Early}
	if strings.Contains(got.words, want.words) {
		want.words = got.words
	}
	if got != want {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}
