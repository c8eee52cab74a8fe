package binding_test

import (
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
	"github.com/tecoperator/tec-operator/test/fixture"
)

var (
	now = time.Now().Truncate(time.Second)

	ownKey, otherKey = fingerprint("own key"), fingerprint("other key")
	ownEK, otherEK   = fingerprint("own EK"), fingerprint("other EK")

	root     = fixture.NewMaker("root", nil)
	factory  = fixture.NewMaker("factory", root)
	google   = fixture.NewMaker("google", nil)
	stranger = fixture.NewMaker("stranger", nil)
)

func fingerprint(name string) v1alpha1.Fingerprint {
	return v1alpha1.Fingerprint("sha256:" + fixture.Sum(name).String())
}

func ago(d time.Duration) *metav1.Time { return new(metav1.NewTime(now.Add(-d))) }

// typed is a list of one key, as a person may write it.
func typed(key v1alpha1.Fingerprint) []v1alpha1.TypedDigest {
	return []v1alpha1.TypedDigest{v1alpha1.TypedDigest(" 0x" + strings.ToUpper(strings.TrimPrefix(string(key), "sha256:")) + "\n")}
}

// proof is what the registration server records of a TPM that answered its challenge, with a
// certificate if a maker is given.
func proof(ek v1alpha1.Fingerprint, maker *fixture.Maker) *v1alpha1.Endorsement {
	e := &v1alpha1.Endorsement{EK: ek, Proven: true}
	if maker != nil {
		e.Certificates = [][]byte{maker.Certify(fixture.NewMaker("any key", nil).Certificate.PublicKey), maker.Certificate.Raw}
	}
	return e
}

// onGoogle is a VM of that project, by that authority's word, in a cluster that lists the project "ours".
func onGoogle(project string, by *fixture.Maker, production bool) change {
	return func(in *binding.Input) {
		in.Enrollment.Mode, in.Enrollment.Google = v1alpha1.EnrollEndorsed, v1alpha1.GoogleEnrollment{Projects: []string{"ours"}, EndorsementCAs: []string{google.PEM()}}
		in.Key.Spec.Endorsement = proof(ownEK, nil)
		in.Key.Spec.Endorsement.Certificates = [][]byte{by.Certify(stranger.Certificate.PublicKey, fixture.OnGoogle(project, production))}
	}
}

var ourVM = onGoogle("ours", google, true)

func key(name string, fingerprint v1alpha1.Fingerprint, age time.Duration, claim v1alpha1.Claim) binding.Key {
	return binding.Key{Fingerprint: fingerprint, AttestationKey: &v1alpha1.AttestationKey{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), CreationTimestamp: *ago(age)},
		Spec:       v1alpha1.AttestationKeySpec{UUID: "id", Claim: claim},
	}}
}

// change is one way in which a case differs from the scene.
type change func(*binding.Input)

// scene starts as a key that is bound: a node filed it for a new Machine, under first use.
func scene(changes ...change) binding.Input {
	in := binding.Input{
		Key: key("ak", ownKey, time.Minute, v1alpha1.ClaimEarly), Enrollment: &v1alpha1.Enrollment{Mode: v1alpha1.EnrollFirstUse, EndorsementCAs: []string{root.PEM()}}, Now: now,
		Machine: &v1alpha1.Machine{
			ObjectMeta: metav1.ObjectMeta{Name: "node", UID: "node", CreationTimestamp: *ago(time.Minute), Labels: map[string]string{v1alpha1.PendingLabel: "true"}},
			Spec:       v1alpha1.MachineSpec{ID: "id"},
			Status:     v1alpha1.MachineStatus{Key: &v1alpha1.KeyRecord{GeneratedFor: "node"}},
		},
	}
	for _, c := range changes {
		c(&in)
	}
	return in
}

func noMachine(in *binding.Input) { in.Machine = nil }
func noCluster(in *binding.Input) { in.Enrollment = nil }
func deleted(in *binding.Input)   { in.Machine.DeletionTimestamp = ago(0) }
func keyless(in *binding.Input)   { in.Machine.Status.Key = nil }
func released(in *binding.Input)  { in.Machine.Labels = nil }
func restored(in *binding.Input)  { in.Machine.UID = "a later one" }
func vouched(in *binding.Input)   { in.Key.Spec.Claim = v1alpha1.ClaimVouched }
func contested(in *binding.Input) { in.Key.Spec.Claim = v1alpha1.ClaimContested }
func manual(in *binding.Input)    { in.Enrollment.Mode = v1alpha1.EnrollManual }
func endorsed(in *binding.Input)  { in.Enrollment.Mode = v1alpha1.EnrollEndorsed }
func banning(in *binding.Input)   { in.Enrollment.BannedEKs = typed(ownEK) }
func allowing(in *binding.Input)  { in.Enrollment.AllowedEKs = typed(ownEK) }

// unfiled is a key that has no object yet.
func unfiled(in *binding.Input) { in.Key.UID, in.Key.Spec.Claim = "", "" }

func justEnrolled(in *binding.Input) {
	in.Machine.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: v1alpha1.EnrollManager, Time: &in.Machine.CreationTimestamp}}
}

func boundTo(key, ek v1alpha1.Fingerprint) change {
	return func(in *binding.Input) {
		in.Machine.Status.Binding = &v1alpha1.Binding{Fingerprint: key, EK: ek, Time: *ago(time.Hour)}
	}
}

func choosing(key v1alpha1.Fingerprint) change {
	return func(in *binding.Input) { in.Machine.Spec.AttestationKeyFingerprint = key }
}

func with(e *v1alpha1.Endorsement) change {
	return func(in *binding.Input) { in.Key.Spec.Endorsement = e }
}

func filing(e *v1alpha1.Endorsement) change {
	return func(in *binding.Input) { in.Filing, in.Brought = true, e }
}

func rivals(keys ...binding.Key) change { return func(in *binding.Input) { in.Rivals = keys } }

func state(s v1alpha1.MachineState) change { return func(in *binding.Input) { in.Machine.SetState(s) } }

func byToken(in *binding.Input) { in.Enrollment.Mode = v1alpha1.EnrollToken }

// token gives the Machine a join token that others have used.
func token(left time.Duration, uses int, usedBy ...string) change {
	return func(in *binding.Input) {
		in.Machine.SetState(v1alpha1.MachineState{Token: "abcdefgh"})
		in.Token = &binding.Token{Expires: now.Add(left), Uses: uses}
		for _, id := range usedBy {
			in.Token.Spend(id)
		}
	}
}

var validToken = token(time.Second, 0)
