package binding_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
)

const early = v1alpha1.ClaimEarly

// moving takes the key from the Machine "former", which uses it as the function says.
func moving(uses func(*v1alpha1.Machine, binding.Key)) change {
	return func(in *binding.Input) {
		former := &v1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{Name: "former", UID: "former"}, Spec: v1alpha1.MachineSpec{ID: "former"}}
		in.Key.Spec.UUID, in.Machine.Spec.AttestationKeyFingerprint, in.Others = " FORMER", ownKey, []*v1alpha1.Machine{in.Machine, former}
		uses(former, in.Key)
	}
}

func byBinding(m *v1alpha1.Machine, k binding.Key) {
	m.Status.Binding = &v1alpha1.Binding{Fingerprint: k.Fingerprint}
}

func TestEachObjection(t *testing.T) {
	type no = binding.Objection
	waits := func(words string) no {
		return no{Obstacle: binding.NotYet, Reason: v1alpha1.ReasonRegistration, Message: words}
	}
	unvouched := func(reason v1alpha1.Reason, words string) no {
		return no{Obstacle: binding.Unvouched, Reason: reason, Message: words}
	}
	var (
		closed  = no{Obstacle: binding.Closed, Reason: v1alpha1.ReasonNeedsAdministrator, Message: "tec approve --key ak"}
		banned  = no{Obstacle: binding.Banned, Reason: v1alpha1.ReasonEKBanned, Message: string(ownEK)}
		inUse   = no{Obstacle: binding.InUse, Reason: v1alpha1.ReasonNeedsAdministrator, Message: "the key of former"}
		byHand  = unvouched(v1alpha1.ReasonNeedsAdministrator, "Enrolment is manual")
		failed  = &v1alpha1.Endorsement{EK: ownEK, Failure: "ItsOwnReason", Detail: "In its own words."}
		claimed = proof(ownEK, factory)
	)
	claimed.Proven = false
	for name, c := range map[string]struct {
		changes []change
		want    []no
	}{
		"a key that names no Machine":      {[]change{noMachine, func(in *binding.Input) { in.Key.Spec.UUID = "" }}, []no{waits("Set spec.uuid")}},
		"a Machine that is not there":      {[]change{noMachine}, []no{waits(`the id "id"`)}},
		"a Machine that may not be new":    {[]change{keyless}, []no{waits("to get its disk key")}},
		"no cluster object":                {[]change{noCluster}, []no{waits("TrustedExecutionCluster")}},
		"a Machine that is going":          {[]change{deleted, vouched, choosing(ownKey)}, []no{closed}},
		"a Machine bound to another":       {[]change{boundTo(otherKey, "")}, []no{closed}},
		"that, for an administrator's":     {[]change{boundTo(otherKey, ""), vouched}, []no{closed}},
		"a choice of another":              {[]change{choosing(otherKey)}, []no{closed}},
		"a choice that replaces it":        {[]change{boundTo(ownKey, ""), choosing(otherKey), vouched}, []no{{Obstacle: binding.Closed, Reason: v1alpha1.ReasonReplaced, Message: "to another key"}}},
		"a key that was turned away":       {[]change{contested}, []no{closed}},
		"that key, filed again":            {[]change{contested, filing(nil)}, []no{closed}},
		"a disk key that was found":        {[]change{restored}, []no{closed}},
		"that, for a first filing":         {[]change{restored, unfiled, filing(nil)}, []no{closed}},
		"that, filing a vouched key":       {[]change{restored, vouched, filing(nil)}, []no{closed}},
		"a banned TPM":                     {[]change{banning, with(proof(ownEK, nil))}, []no{banned}},
		"a banned TPM that is filing":      {[]change{banning, unfiled, filing(proof(ownEK, nil))}, []no{banned}},
		"a ban, against all trust":         {[]change{banning, allowing, endorsed, vouched, choosing(ownKey), with(proof(ownEK, factory))}, []no{banned}},
		"a ban on the binding's record":    {[]change{banning, boundTo(ownKey, ownEK)}, []no{banned}},
		"a banned TPM that hides it":       {[]change{banning, with(proof(ownEK, nil)), filing(nil)}, []no{banned}},
		"manual enrolment":                 {[]change{manual, allowing, with(proof(ownEK, factory))}, []no{byHand}},
		"a mode that is not known":         {[]change{func(in *binding.Input) { in.Enrollment.Mode = "Future" }}, []no{byHand}},
		"a proof that failed":              {[]change{endorsed, allowing, with(failed)}, []no{unvouched(failed.Failure, failed.Detail)}},
		"a stock node":                     {[]change{endorsed}, []no{unvouched(v1alpha1.ReasonNotEndorsed, "software key")}},
		"a claim with no proof":            {[]change{endorsed, allowing, with(claimed)}, []no{unvouched(v1alpha1.ReasonNotEndorsed, "tec approve --key ak")}},
		"no certificate":                   {[]change{endorsed, allowing, with(proof(otherEK, nil))}, []no{unvouched(v1alpha1.ReasonNoEKCertificate, string(otherEK))}},
		"a root of the node's own":         {[]change{endorsed, with(proof(ownEK, stranger))}, []no{unvouched(v1alpha1.ReasonUnknownCA, "stranger")}},
		"an expired certificate":           {[]change{endorsed, with(proof(ownEK, factory)), func(in *binding.Input) { in.Now = now.AddDate(200, 0, 0) }}, []no{unvouched(v1alpha1.ReasonUnknownCA, "expired")}},
		"no join token":                    {[]change{byToken}, []no{unvouched(v1alpha1.ReasonTokenRequired, "tec ignition")}},
		"an expired token":                 {[]change{byToken, token(0, 0)}, []no{unvouched(v1alpha1.ReasonTokenRequired, "expired")}},
		"a token that is used up":          {[]change{byToken, token(time.Hour, 2, "a", "b")}, []no{unvouched(v1alpha1.ReasonTokenRequired, "used up")}},
		"a maker's word alone":             {[]change{endorsed, with(proof(ownEK, factory))}, []no{unvouched(v1alpha1.ReasonTokenRequired, "tec ignition")}},
		"a token alone, in Endorsed":       {[]change{endorsed, validToken}, []no{unvouched(v1alpha1.ReasonNotEndorsed, "software key")}},
		"another customer's VM":            {[]change{onGoogle("theirs", google, true)}, []no{unvouched(v1alpha1.ReasonProjectNotListed, `"theirs"`)}},
		"that VM, with a token":            {[]change{onGoogle("theirs", google, true), validToken}, []no{unvouched(v1alpha1.ReasonProjectNotListed, `"theirs"`)}},
		"a project on a maker's word":      {[]change{onGoogle("ours", root, true)}, []no{unvouched(v1alpha1.ReasonTokenRequired, "tec ignition")}},
		"a project on its own word":        {[]change{onGoogle("ours", stranger, true)}, []no{unvouched(v1alpha1.ReasonUnknownCA, "google.endorsementCAs")}},
		"a VM outside production":          {[]change{onGoogle("ours", google, false)}, []no{unvouched(v1alpha1.ReasonUnknownCA, "production")}},
		"Google's word for no VM":          {[]change{ourVM, validToken, with(proof(ownEK, google))}, []no{unvouched(v1alpha1.ReasonUnknownCA, "google")}},
		"a VM's certificate with no proof": {[]change{ourVM, func(in *binding.Input) { in.Key.Spec.Endorsement.Proven = false }}, []no{unvouched(v1alpha1.ReasonNotEndorsed, "software key")}},
		"our VM, banned":                   {[]change{ourVM, banning}, []no{banned}},
		"our VM, in Manual":                {[]change{ourVM, manual}, []no{byHand}},
		"older rivals":                     {[]change{rivals(key("old", otherKey, time.Hour, early), key("oldest", otherKey, 2*time.Hour, early))}, []no{{Obstacle: binding.Rivalled, Reason: v1alpha1.ReasonRegistration, Message: "oldest came first"}}},
		"a rival of the same second":       {[]change{rivals(key("aa", otherKey, time.Minute, early))}, []no{{Obstacle: binding.Rivalled, Reason: v1alpha1.ReasonRegistration, Message: "aa came first"}}},
		"any rival for an existing disk":   {[]change{restored, released, vouched, rivals(key("young", otherKey, 0, v1alpha1.ClaimVouched))}, []no{{Obstacle: binding.Rivalled, Reason: v1alpha1.ReasonNeedsAdministrator, Message: "young names node too"}}},
		"another Machine's bound key":      {[]change{moving(byBinding)}, []no{inUse}},
		"another Machine's chosen key":     {[]change{moving(func(m *v1alpha1.Machine, _ binding.Key) { m.Spec.AttestationKeyFingerprint = ownKey })}, []no{inUse}},
		"another Machine's under upstream": {[]change{moving(func(m *v1alpha1.Machine, k binding.Key) { k.OwnerReferences = []metav1.OwnerReference{{UID: m.UID}} })}, []no{inUse}},
		"several at once":                  {[]change{restored, banning, manual, with(proof(ownEK, nil))}, []no{closed, banned, byHand}},
	} {
		t.Run(name, func(t *testing.T) {
			d := binding.Decide(scene(c.changes...))
			if len(d.Objections) != len(c.want) || d.Write != nil {
				t.Fatalf("got %s, and the write %+v; want %+v", words(d), d.Write, c.want)
			}
			for i, want := range c.want {
				if got := d.Objections[i]; got != d.Has(want.Obstacle) || got.Reason != want.Reason || !strings.Contains(got.Message, want.Message) {
					t.Errorf("got %+v; want %+v", got, want)
				}
			}
			if want := scene(c.changes...).Key.Claim(); (d.Has(binding.Closed) != nil) != (d.Claim == v1alpha1.ClaimContested) || (d.Claim == v1alpha1.ClaimVouched && want != d.Claim) {
				t.Errorf("its claim goes from %s to %s", want, d.Claim)
			}
		})
	}
}

func words(d binding.Decision) (all []string) {
	for _, o := range d.Objections {
		all = append(all, o.Message)
	}
	return all
}

func TestKeysThatAreBound(t *testing.T) {
	going := key("going", otherKey, time.Hour, early)
	going.DeletionTimestamp = ago(0)
	for name, changes := range map[string][]change{
		"the first for a new Machine":           nil,
		"a first filing":                        {unfiled, filing(nil)},
		"one that comes before the disk key":    {keyless, justEnrolled},
		"an administrator's, in any mode":       {vouched, restored, released, manual},
		"an administrator's, with no cluster":   {vouched, keyless, noCluster},
		"a chosen one that was turned away":     {contested, manual, boundTo(otherKey, ""), choosing(ownKey)},
		"a failed proof, under first use":       {with(&v1alpha1.Endorsement{Failure: "Any"})},
		"a listed TPM":                          {endorsed, allowing, with(proof(ownEK, nil))},
		"a certified TPM":                       {endorsed, validToken, with(proof(ownEK, factory))},
		"a VM of a listed project":              {ourVM},
		"a VM of a project listed by number":    {ourVM, func(in *binding.Input) { in.Enrollment.Google.Projects = []string{"1234"} }},
		"a join token":                          {byToken, validToken},
		"a token's last use":                    {byToken, token(time.Hour, 2, "a", "a")},
		"a use that was counted before a crash": {byToken, token(time.Hour, 1, "id")},
		"a banned key's name, with no proof":    {banning, with(&v1alpha1.Endorsement{EK: ownEK})},
		"the successor of a banned TPM":         {banning, boundTo(otherKey, ownEK), choosing(ownKey)},
		"the older of two":                      {rivals(key("young", otherKey, 0, early))},
		"one whose rivals cannot be bound":      {rivals(going, key("copy", ownKey, time.Hour, early), key("refused", otherKey, time.Hour, v1alpha1.ClaimContested))},
		"one whose rival is not endorsed":       {endorsed, validToken, with(proof(ownEK, factory)), rivals(key("old", otherKey, time.Hour, early))},
		"the chosen one of two":                 {restored, released, choosing(ownKey), rivals(key("old", otherKey, time.Hour, v1alpha1.ClaimVouched))},
		"one that its last Machine never used":  {moving(func(*v1alpha1.Machine, binding.Key) {})},
		"one that its last Machine has replaced": {moving(func(m *v1alpha1.Machine, k binding.Key) {
			byBinding(m, k)
			m.Spec.AttestationKeyFingerprint = otherKey
		})},
	} {
		t.Run(name, func(t *testing.T) {
			in := scene(changes...)
			d := binding.Decide(in)
			want := &v1alpha1.Binding{Fingerprint: ownKey, EK: in.Key.Spec.Endorsement.ProvenEK(), Time: *ago(0)}
			if len(d.Objections) > 0 || d.Claim != v1alpha1.ClaimVouched || d.Write == nil || !equality.Semantic.DeepEqual(d.Write.Binding, want) {
				t.Fatalf("%s: %+v", words(d), d)
			}
			// It stays bound when the mode changes, and nothing is written again.
			in.Machine.Status.Binding, in.Enrollment = d.Write.Binding, &v1alpha1.Enrollment{Mode: v1alpha1.EnrollManual}
			if again := binding.Decide(in); len(again.Objections) > 0 || again.Write != nil {
				t.Errorf("once it is bound, %s: %+v", words(again), again)
			}
		})
	}
}

func TestAVMSpendsNoTokenAndItsInstanceStaysOnRecord(t *testing.T) {
	in := scene(ourVM, token(time.Hour, 1))
	in.Machine.Migrate()
	d := binding.Decide(in)
	if want := (v1alpha1.Instance{Project: "ours", ProjectNumber: "1234", Zone: "europe-west1-b", Name: "node-1", ID: "18446744073709551615"}); d.Spend || d.Write.Binding.Instance != want {
		t.Fatalf("%+v: %+v", d, d.Write.Binding)
	}
	in.Machine.Status.Binding, in.Enrollment.Google = d.Write.Binding, v1alpha1.GoogleEnrollment{}
	if again := binding.Decide(in); len(again.Objections) > 0 || again.Write != nil {
		t.Errorf("%s: %+v", words(again), again.Write)
	}
	// Nor does another TPM's certificate name the VM of this one.
	in = scene(ourVM, boundTo(ownKey, otherEK))
	if in.Machine.Migrate(); binding.Decide(in).Write != nil {
		t.Error("it is recorded")
	}
}

func TestALateProofIsRecordedOnceEvenIfItIsBanned(t *testing.T) {
	for _, ban := range [][]change{nil, {banning}} {
		d := binding.Decide(scene(append(ban, boundTo(ownKey, ""), with(proof(ownEK, nil)))...))
		want := &v1alpha1.MachineStatus{Binding: &v1alpha1.Binding{Fingerprint: ownKey, EK: ownEK, Time: *ago(time.Hour)}}
		if !equality.Semantic.DeepEqual(d.Write, want) || (d.Has(binding.Banned) != nil) != (ban != nil) {
			t.Errorf("%s: %+v", words(d), d.Write)
		}
		if d := binding.Decide(scene(append(ban, boundTo(ownKey, ownEK), with(proof(otherEK, factory)))...)); d.Write != nil {
			t.Errorf("another proof replaces it: %+v", d.Write)
		}
	}
}

func TestABindingGainsItsPublicKeyOnceItsMachineIsMigrated(t *testing.T) {
	for _, migrated := range []bool{false, true} {
		for _, bound := range [][]change{nil, {boundTo(ownKey, ownEK)}} {
			in := scene(bound...)
			if in.Key.Spec.PublicKey = "as filed"; migrated {
				in.Machine.Migrate()
			}
			want := *cmp.Or(in.Machine.Status.Binding, &v1alpha1.Binding{Fingerprint: ownKey, Time: *ago(0)})
			if migrated { // an old CRD would refuse the field
				want.PublicKey = "as filed"
			}
			if write := binding.Decide(in).Write; write != nil {
				in.Machine.Status.Binding = write.Binding
			}
			if got := in.Machine.Status.Binding; !equality.Semantic.DeepEqual(got, &want) {
				t.Errorf("got %+v; want %+v", got, want)
			}
			// Two objects that spell one key differently must not take turns.
			if in.Key.Spec.PublicKey = "as filed again"; binding.Decide(in).Write != nil {
				t.Errorf("%+v is written again", want)
			}
		}
	}
}

func TestARebindingKeepsTheLastEightAndWhoChoseThisKey(t *testing.T) {
	for chosen, want := range map[v1alpha1.Fingerprint]string{ownKey: "ada", otherKey: ""} {
		in := scene(boundTo(otherKey, otherEK), choosing(ownKey), state(v1alpha1.MachineState{KeyChosenBy: v1alpha1.KeyChoice{Fingerprint: chosen, User: "ada"}}))
		for i := range 8 {
			in.Machine.Status.PastBindings = append(in.Machine.Status.PastBindings, v1alpha1.PastBinding{Fingerprint: fingerprint(fmt.Sprint(i))})
		}
		past := append(slices.Clone(in.Machine.Status.PastBindings[1:]), v1alpha1.PastBinding{Fingerprint: otherKey, Until: *ago(0), ReplacedBy: want})
		if got := binding.Decide(in).Write; !equality.Semantic.DeepEqual(got.PastBindings, past) || got.Binding.EK != "" {
			t.Errorf("got %+v; want %+v", got, past)
		}
	}
}

func TestWhichEndorsementCounts(t *testing.T) {
	var (
		failed            = &v1alpha1.Endorsement{EK: ownEK, Failure: "Any"}
		bare, certified   = proof(ownEK, nil), proof(ownEK, factory)
		unknownCA         = proof(ownEK, stranger)
		software, another = proof(otherEK, nil), proof(otherEK, factory)
	)
	for name, c := range map[string]struct {
		recorded, brought *v1alpha1.Endorsement
		changes           []change
		replaces          bool
	}{
		"a first proof":                             {nil, bare, []change{unfiled}, true},
		"a proof after a failure in its name":       {failed, bare, nil, true},
		"a failure after a proof":                   {bare, failed, nil, false},
		"no proof after a proof":                    {certified, nil, nil, false},
		"a software proof for a bound key":          {nil, software, []change{boundTo(ownKey, "")}, false},
		"a software proof for a vouched key":        {nil, software, []change{vouched}, false},
		"a certified proof for a bound key":         {nil, certified, []change{boundTo(ownKey, "")}, true},
		"a listed proof for a bound key":            {nil, bare, []change{boundTo(ownKey, ""), allowing}, true},
		"the same TPM, with a certificate":          {bare, unknownCA, nil, true},
		"the same TPM, with a better certificate":   {unknownCA, certified, nil, true},
		"the same TPM, with a worse certificate":    {certified, unknownCA, nil, false},
		"the same TPM, with its certificate hidden": {certified, bare, nil, false},
		"the binding's TPM, for a new object":       {nil, bare, []change{unfiled, boundTo(ownKey, ownEK)}, true},
		"another TPM than the binding's":            {nil, another, []change{unfiled, boundTo(ownKey, ownEK)}, false},
		"a trusted TPM after a software proof":      {software, certified, nil, true},
		"that, once the key is bound":               {software, certified, []change{boundTo(ownKey, "")}, false},
		"one software proof after another":          {bare, software, nil, false},
		"one trusted TPM after another":             {certified, another, nil, false},
	} {
		want := c.recorded
		if c.replaces {
			want = c.brought
		}
		if got := binding.Decide(scene(append(c.changes, with(c.recorded), filing(c.brought))...)).Endorsement; got != want {
			t.Errorf("%s: got %+v; want %+v", name, got, want)
		}
	}
}

func TestOnlyANewOrOpenedMachineTakesAVTPM(t *testing.T) {
	opened := state(v1alpha1.MachineState{VTPMOpenUntil: ago(-time.Second)})
	aged := func(d time.Duration) change {
		return func(in *binding.Input) { in.Machine.CreationTimestamp = *ago(d) }
	}
	for name, c := range map[string]struct {
		changes []change
		open    bool
	}{
		"new":                         {nil, true},
		"new, with the pin's key":     {[]change{boundTo(ownKey, "")}, true},
		"new, in Endorsed":            {[]change{endorsed, validToken}, true},
		"that, with no token":         {[]change{endorsed}, false},
		"new, with a token":           {[]change{byToken, validToken}, true},
		"new, with none":              {[]change{byToken}, false},
		"in its last second":          {[]change{aged(binding.VTPMWindow - time.Second)}, true},
		"opened by an administrator":  {[]change{opened, manual, released, restored, boundTo(ownKey, ownEK)}, true},
		"too late":                    {[]change{aged(binding.VTPMWindow)}, false},
		"released":                    {[]change{released}, false},
		"restored":                    {[]change{restored}, false},
		"with no disk key":            {[]change{keyless}, false},
		"with a chosen key":           {[]change{choosing(ownKey)}, false},
		"with a proven TPM":           {[]change{boundTo(ownKey, ownEK)}, false},
		"bound, in Endorsed":          {[]change{endorsed, validToken, boundTo(ownKey, "")}, false},
		"in Manual":                   {[]change{manual}, false},
		"in a mode that is not known": {[]change{func(in *binding.Input) { in.Enrollment.Mode = "Future" }}, false},
		"opened, until now":           {[]change{released, state(v1alpha1.MachineState{VTPMOpenUntil: ago(0)})}, false},
		"opened, and being deleted":   {[]change{opened, deleted}, false},
		"opened, and revoked":         {[]change{state(v1alpha1.MachineState{VTPM: v1alpha1.NoVTPM, VTPMOpenUntil: ago(-time.Hour)})}, false},
		"with a vTPM":                 {[]change{state(v1alpha1.MachineState{VTPM: v1alpha1.VTPMKey(ownKey)})}, false},
	} {
		if in := scene(c.changes...); binding.OpenToVTPM(in.Machine, in.Enrollment.Mode, now) != c.open {
			t.Errorf("%s: want %v", name, c.open)
		}
	}
}

func TestAListIsReadAsTypedAndBansNothingElse(t *testing.T) {
	list := binding.ListOf(append(typed(ownEK), "", "junk", v1alpha1.TypedDigest(otherEK)))
	for key, want := range map[v1alpha1.Fingerprint]bool{ownEK: true, otherEK: true, ownKey: false, "": false, "sha256:": false} {
		if got := list.Ban(key); (got != nil) != want {
			t.Errorf("%q: %+v", key, got)
		}
	}
}

func TestADeletedKeyThatComesBackWaits(t *testing.T) {
	bound := boundTo(ownKey, "")
	for name, c := range map[string]struct {
		changes []change
		waits   bool
	}{
		"filed again":                     {[]change{released, bound, unfiled, filing(nil)}, true},
		"that, though it was once chosen": {[]change{released, bound, choosing(ownKey), unfiled, filing(nil)}, true},
		"that, as the operator sees it":   {[]change{released, bound, func(in *binding.Input) { in.Key.Spec.Claim = v1alpha1.ClaimRevoked }}, true},
		"filed without its Machine":       {[]change{released, bound}, true},
		"a first filing that was cut off": {[]change{bound, unfiled, filing(nil)}, false},
		"filed again, and never deleted":  {[]change{released, bound, vouched, filing(nil)}, false},
		"created by an administrator":     {[]change{released, bound, vouched}, false},
		"just bound in place of another":  {[]change{released, bound, contested, func(in *binding.Input) { in.Key.CreationTimestamp = *ago(2 * time.Hour) }}, false},
	} {
		if d := binding.Decide(scene(c.changes...)); (d.Has(binding.Unvouched) != nil) != c.waits || (d.Claim == v1alpha1.ClaimRevoked) != c.waits {
			t.Errorf("%s: %s, with the claim %s", name, words(d), d.Claim)
		}
	}
}

func TestATokenIsSpentOnlyWhereTheBindingRestsOnIt(t *testing.T) {
	for name, c := range map[string]struct {
		changes []change
		spent   bool
	}{
		"in Token":            {[]change{byToken}, true},
		"beside a maker":      {[]change{endorsed, with(proof(ownEK, factory))}, true},
		"a listed TPM":        {[]change{endorsed, allowing, with(proof(ownEK, nil))}, false},
		"under first use":     {nil, false},
		"any number of uses":  {[]change{byToken, validToken}, false},
		"a key that is bound": {[]change{byToken, boundTo(ownKey, "")}, false},
		"a key that waits":    {[]change{byToken, boundTo(otherKey, "")}, false},
	} {
		if d := binding.Decide(scene(append([]change{token(time.Second, 1)}, c.changes...)...)); d.Spend != c.spent {
			t.Errorf("%s: %+v", name, d)
		}
	}
}
