// Package binding decides which attestation key a Machine is bound to. This file, token.go and newtpm.go are the whole
// rule. It does no I/O: the registration server, the operator and "tec approve --key" gather an
// Input, and write what the Decision says.
package binding

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/attest/ek"
)

// Key is an AttestationKey, with the fingerprint of its public key.
type Key struct {
	*v1alpha1.AttestationKey
	Fingerprint v1alpha1.Fingerprint
}

// Input is all that the decision rests on.
type Input struct {
	// Key is the object as it is stored. Its UID is empty if a node is filing it for the first time.
	Key Key
	// Machine is the one that the key is to be bound to, or nil if there is none.
	Machine *v1alpha1.Machine
	// Enrollment is the cluster object's, with its defaults, or nil if there is none.
	Enrollment *v1alpha1.Enrollment
	// Token is the join token that the Machine names, or nil if there is none or it has been revoked.
	Token *Token
	// Filing is true when the key comes through the registration server, which anyone can reach. Brought is the
	// endorsement in that request, or nil.
	Filing  bool
	Brought *v1alpha1.Endorsement
	// ShowsDisk is true if that request has a broker's word that the node holds the Machine's disk.
	ShowsDisk bool
	// Rivals are the other AttestationKeys that name the Machine.
	Rivals []Key
	// Others are Machines that may be using the key now, when an administrator moves it.
	Others []*v1alpha1.Machine
	Now    time.Time
}

// Obstacle is a kind of objection.
type Obstacle int

// The obstacles, in the order of the checks.
const (
	// NotYet: the Machine is not there, or it is not yet known whether it is new.
	NotYet Obstacle = iota + 1
	// Closed: only an administrator can give the Machine to this key.
	Closed
	// Banned: nothing overrides this.
	Banned
	// Unvouched: the enrolment mode does not accept the key without an administrator.
	Unvouched
	// Rivalled: another key could be bound too.
	Rivalled
	// InUse: another Machine would stop booting.
	InUse
)

// Objection is one reason not to bind.
type Objection struct {
	Obstacle Obstacle
	Reason   v1alpha1.Reason
	Message  string
}

func object(obstacle Obstacle, reason v1alpha1.Reason, format string, args ...any) *Objection {
	return &Objection{obstacle, reason, fmt.Sprintf(format, args...)}
}

// Decision binds the key if it has no objection.
type Decision struct {
	Objections []*Objection
	// Endorsement is the one that counts for the key, and Claim its standing from now on.
	Endorsement *v1alpha1.Endorsement
	Claim       v1alpha1.Claim
	// DiskShown is the key's from now on.
	DiskShown *metav1.Time
	// Write, unless nil, is the Machine's new binding and its past ones. Write it on the condition
	// that the Machine has not changed, so that of two racing keys exactly one is bound.
	Write *v1alpha1.MachineStatus
	// Spend is true if the binding rests on a join token that has a number of uses, so that this one must be counted first.
	Spend bool
}

// Has gives the objection of that kind, or nil.
func (d Decision) Has(obstacle Obstacle) *Objection {
	if i := slices.IndexFunc(d.Objections, func(o *Objection) bool { return o.Obstacle == obstacle }); i >= 0 {
		return d.Objections[i]
	}
	return nil
}

// Decide runs every check, and lists each objection.
func Decide(in Input) Decision {
	d := Decision{Endorsement: in.endorsement(), Claim: in.claim(), DiskShown: in.diskShown()}
	for _, o := range []*Objection{in.machineIsOpen(), in.notBanned(d.Endorsement), in.vouchedFor(d.Endorsement), in.noRival(), in.notInUse()} {
		if o != nil {
			d.Objections = append(d.Objections, o)
		}
	}
	switch {
	case len(d.Objections) == 0:
		d.Claim, d.Write = v1alpha1.ClaimVouched, in.record(d.Endorsement)
		d.Spend = in.restsOnToken(d.Endorsement) && (in.Token == nil || in.Token.Uses > 0)
	case d.Has(Closed) != nil:
		d.Claim = v1alpha1.ClaimContested
	case in.bound():
		// Record a late proof even if its EK is banned: the broker checks bans against the binding alone.
		d.Write = in.record(d.Endorsement)
	}
	return d
}

func (in Input) bound() bool  { return in.Machine != nil && in.Machine.BoundTo(in.Key.Fingerprint) }
func (in Input) chosen() bool { return in.Machine != nil && in.Machine.Chose(in.Key.Fingerprint) }

// claim is Revoked for a bound key that has come back after its AttestationKey was deleted.
func (in Input) claim() v1alpha1.Claim {
	claim, stored := in.Key.Claim(), in.Key.UID != ""
	switch inUse := in.bound() && in.Machine.HadKey(); {
	case inUse && in.Filing && !stored:
		return v1alpha1.ClaimRevoked
	case inUse && claim != v1alpha1.ClaimVouched && in.Key.CreationTimestamp.After(in.Machine.Status.Binding.Time.Time):
		return v1alpha1.ClaimRevoked // the registration server did not find its Machine
	case in.Filing && claim == v1alpha1.ClaimVouched:
		return v1alpha1.ClaimEarly
	}
	return claim
}

func (in Input) machineIsOpen() *Objection {
	m, claim := in.Machine, in.claim()
	var open bool
	switch {
	case m == nil && in.Key.Spec.UUID == "":
		return object(NotYet, v1alpha1.ReasonRegistration, "The key names no Machine. Set spec.uuid to its Machine's id.")
	case m == nil:
		return object(NotYet, v1alpha1.ReasonRegistration, "Waiting for a Machine with the id %.64q.", in.Key.Spec.UUID)
	case m.DeletionTimestamp != nil:
	case m.Spec.AttestationKeyFingerprint != "":
		open = m.Spec.AttestationKeyFingerprint == in.Key.Fingerprint
	case m.Status.Binding != nil:
		open = in.bound()
	case claim == v1alpha1.ClaimContested || claim == v1alpha1.ClaimRevoked: // it does not get a later Machine of that id either
	case claim == v1alpha1.ClaimVouched:
		open = true
	case in.diskShown() != nil: // a disk exists, and a thief could show it too
	case m.Status.Key != nil:
		open = m.KeyIsItsOwn() // a key that was found, not made, may already protect a disk
	case m.JustEnrolled():
		open = true
	default:
		return object(NotYet, v1alpha1.ReasonRegistration, "Waiting for %s to get its disk key.", m.Name)
	}
	if open {
		return nil
	}
	return in.turnedAway()
}

// notBanned goes by the key's own record, and by its Machine's.
func (in Input) notBanned(e *v1alpha1.Endorsement) *Objection {
	if in.Enrollment == nil {
		return nil
	}
	banned := ListOf(in.Enrollment.BannedEKs)
	if o := banned.Ban(e.ProvenEK()); o != nil || !in.bound() {
		return o
	}
	return banned.Ban(in.Machine.Status.Binding.EK)
}

// vouchedFor applies the enrolment mode to a key that no administrator has made or chosen.
func (in Input) vouchedFor(e *v1alpha1.Endorsement) *Objection {
	wait := func(reason v1alpha1.Reason, format string, args ...any) *Objection {
		return object(Unvouched, reason, "%s If it is that node's TPM, run \"tec approve --key %s\".", fmt.Sprintf(format, args...), in.Key.Name)
	}
	var fault string
	if e.ProvenEK() != "" && e.Detail != "" {
		fault = " Of what the node sent, " + e.Detail + "."
	}
	switch spec := in.Enrollment; {
	case in.claim() == v1alpha1.ClaimRevoked:
		return wait(v1alpha1.ReasonNeedsAdministrator, "This key's AttestationKey was deleted after its node had had the disk key.")
	case in.claim() == v1alpha1.ClaimVouched || in.chosen():
		return nil
	case spec == nil:
		return object(NotYet, v1alpha1.ReasonRegistration, "Waiting for a TrustedExecutionCluster, which says who may enrol.")
	case spec.Mode == v1alpha1.EnrollFirstUse:
		return nil
	case spec.Mode == v1alpha1.EnrollToken:
		return in.hasToken(wait)
	case e != nil && e.Failure != "":
		return wait(e.Failure, "%s", e.Detail)
	case spec.Mode != v1alpha1.EnrollEndorsed:
		return wait(v1alpha1.ReasonNeedsAdministrator, "Enrolment is manual.%s", fault)
	case e.ProvenEK() == "":
		return wait(v1alpha1.ReasonNotEndorsed, "Nothing shows that this key is in a TPM: it is a software key, or a stock node's, which cannot prove that.")
	case in.listed(e):
		return nil
	}
	if len(e.Certificates) == 0 {
		return wait(v1alpha1.ReasonNoEKCertificate, "The TPM has no certificate that can be used, and its endorsement key, %s, is not in spec.enrollment.allowedEKs.%s", e.EK, fault)
	}
	unknown, field := ek.VerifyChain(e.Certificates, in.Enrollment.EndorsementCAs, in.Now), "endorsementCAs"
	if unknown == nil {
		return in.hasToken(wait) // a maker vouches for strangers' TPMs too
	} else if vm, err := ek.GoogleInstance(in.Enrollment.Google, e, in.Now); err == nil {
		return wait(v1alpha1.ReasonProjectNotListed, "This is the VM %.64q of the project %.130q, which is not in spec.enrollment.google.projects.", vm.Name, vm.Project)
	} else if !errors.Is(err, ek.ErrNoInstance) {
		unknown, field = err, "google.endorsementCAs"
	}
	return wait(v1alpha1.ReasonUnknownCA, "The certificate of the endorsement key %s does not lead to one in spec.enrollment.%s: %v.%s", e.EK, field, unknown, fault)
}

// listed reports whether the administrator has named this TPM, or its VM's project. Neither then needs a join token.
func (in Input) listed(e *v1alpha1.Endorsement) bool {
	if ListOf(in.Enrollment.AllowedEKs)[e.ProvenEK()] {
		return true
	}
	google := in.Enrollment.Google
	vm, err := ek.GoogleInstance(google, e, in.Now)
	return err == nil && (slices.Contains(google.Projects, vm.Project) || slices.Contains(google.Projects, vm.ProjectNumber))
}

func (in Input) hasToken(wait func(v1alpha1.Reason, string, ...any) *Objection) *Objection {
	if in.Machine == nil {
		return nil // it waits for its Machine, which names the token
	} else if err := in.Token.Admits(in.Machine.Spec.ID, in.Now); err != nil {
		return wait(v1alpha1.ReasonTokenRequired, "%v.", err)
	}
	return nil
}

// restsOnToken is for a key that has no objection.
func (in Input) restsOnToken(e *v1alpha1.Endorsement) bool {
	return in.claim() != v1alpha1.ClaimVouched && !in.chosen() && in.Enrollment.Mode.TakesTokens() &&
		(in.Enrollment.Mode == v1alpha1.EnrollToken || !in.listed(e))
}

// MayFile says why a node's key may not even be stored to wait, or is nil. In the mode Token that needs
// a Machine, which only a token or an administrator makes.
func MayFile(in Input) error {
	switch m := in.Machine; {
	case in.Enrollment.Mode != v1alpha1.EnrollToken || in.ShowsDisk:
		return nil
	case m == nil:
		return ErrNoToken
	case m.State().Token == "" || m.HadKey() || in.chosen():
		return nil
	}
	return in.Token.Admits(in.Machine.Spec.ID, in.Now)
}

// noRival settles two keys that name one Machine. If the Machine is new, the oldest key wins. If it may have a
// disk already, we cannot tell which key is the node's, so an administrator must choose.
func (in Input) noRival() *Objection {
	m := in.Machine
	if m == nil || in.bound() {
		return nil
	}
	for _, rival := range slices.SortedFunc(slices.Values(in.Rivals), v1alpha1.Older) {
		alone := Input{Key: rival, Machine: m, Enrollment: in.Enrollment, Token: in.Token, Now: in.Now}
		switch {
		case rival.Fingerprint == in.Key.Fingerprint || rival.DeletionTimestamp != nil || len(Decide(alone).Objections) > 0:
		case !m.Pending() && !m.KeyIsItsOwn():
			return object(Rivalled, v1alpha1.ReasonNeedsAdministrator, "%s names %s too, and only one can be bound. Choose with \"tec approve --key\".", rival.Name, m.Name)
		case v1alpha1.Older(rival, in.Key) < 0:
			return object(Rivalled, v1alpha1.ReasonRegistration, "%s came first for %s.", rival.Name, m.Name)
		}
	}
	return nil
}

func (in Input) notInUse() *Objection {
	for _, other := range in.Others {
		// Before a takeover, only the owner reference says that a key is in use.
		owns := slices.ContainsFunc(in.Key.OwnerReferences, func(ref metav1.OwnerReference) bool { return ref.UID == other.UID })
		replaced := other.Spec.AttestationKeyFingerprint != "" && other.Spec.AttestationKeyFingerprint != in.Key.Fingerprint
		if id := other.Spec.ID; id == in.Key.Spec.MachineID() && id != in.Machine.Spec.ID && (owns || other.Chose(in.Key.Fingerprint)) && !replaced {
			return object(InUse, v1alpha1.ReasonNeedsAdministrator,
				"It is the key of %s, which would stop booting; check --machine, or create another AttestationKey for %s.", other.Name, in.Machine.Name)
		}
	}
	return nil
}

// endorsement chooses between the stored one and the one in this request. The public key is no secret, so a
// stranger can register it first, send a failing proof for it, or prove it with a software EK. So until the
// key is bound a trusted proof replaces an untrusted one, and no request erases a stored proof. But the
// word of a node that has shown the disk replaces any stranger's, and no stranger's replaces it.
func (in Input) endorsement() *v1alpha1.Endorsement {
	recorded, brought := in.Key.Spec.Endorsement, in.Brought
	if !in.Filing {
		return recorded
	}
	settled, before := in.Key.UID != "" && in.Key.Claim() == v1alpha1.ClaimVouched, recorded.ProvenEK()
	if in.bound() {
		settled, before = true, cmp.Or(in.Machine.Status.Binding.EK, before)
	}
	switch shown := in.Key.Spec.DiskShown != nil; {
	case shown && !in.ShowsDisk && !in.bound():
		return recorded
	case !shown && in.ShowsDisk && !settled:
		return brought
	}
	better := in.trusts(brought) && !in.trusts(recorded)
	var replace bool
	switch before {
	case "":
		replace = better || !settled
	case brought.ProvenEK():
		replace = better || recorded.ProvenEK() == "" || len(brought.Certificates) > len(recorded.Certificates)
	default:
		replace = better && !settled
	}
	if replace {
		return brought
	}
	return recorded
}

// instance is the VM of the binding's endorsement key. Once it is on record it stays, whatever becomes of the settings.
func (in Input) instance(e *v1alpha1.Endorsement) (vm v1alpha1.Instance) {
	if was := in.Machine.Status.Binding; in.bound() && (was.Instance != vm || (was.EK != "" && was.EK != e.ProvenEK())) {
		return was.Instance
	} else if in.Enrollment != nil {
		vm, _ = ek.GoogleInstance(in.Enrollment.Google, e, in.Now)
	}
	return vm
}

const maxPastBindings = 8

// record is the Machine's status once it is bound to the key, or nil if it says that already.
func (in Input) record(e *v1alpha1.Endorsement) *v1alpha1.MachineStatus {
	was, past, proven := in.Machine.Status.Binding, in.Machine.Status.PastBindings, e.ProvenEK()
	now := &v1alpha1.Binding{Fingerprint: in.Key.Fingerprint, EK: proven, Time: metav1.NewTime(in.Now)}
	if in.Machine.Migrated() { // the CRD of format 1 would refuse these
		now.PublicKey, now.Instance = in.Key.Spec.PublicKey, in.instance(e)
	}
	switch {
	case in.bound():
		if now.Time, now.EK, now.PublicKey = was.Time, cmp.Or(was.EK, proven), cmp.Or(was.PublicKey, now.PublicKey); *now == *was {
			return nil
		}
	case was != nil:
		ended := v1alpha1.PastBinding{Fingerprint: was.Fingerprint, Until: now.Time}
		if choice := in.Machine.State().KeyChosenBy; choice.Fingerprint == now.Fingerprint {
			ended.ReplacedBy = choice.User
		}
		past = append(slices.Clip(past), ended)
	}
	return &v1alpha1.MachineStatus{Binding: now, PastBindings: past[max(len(past)-maxPastBindings, 0):]}
}

// VTPMWindow is how long after enrolment a Machine takes a vTPM by itself.
const VTPMWindow = 15 * time.Minute

// OpenToVTPM reports whether a Machine takes the first vTPM that proves an approved boot. A vTPM
// files no key: it is bound as it asks for the disk key.
func OpenToVTPM(m *v1alpha1.Machine, mode v1alpha1.EnrollmentMode, now time.Time) bool {
	state, bound := m.State(), m.Status.Binding
	switch {
	case state.VTPM != "" || state.Revoked || m.DeletionTimestamp != nil:
		return false
	case InWindow(m, now):
		return true
	case !m.Pending() || !m.KeyIsItsOwn(): // a restored copy may have the label, but its key was made for another UID
		return false
	case !now.Before(m.CreationTimestamp.Add(VTPMWindow)):
		return false
	case m.Spec.AttestationKeyFingerprint != "" || (bound != nil && bound.EK != ""):
		return false
	}
	// In Endorsed, a key that is bound was proven or chosen, so its Machine is taken.
	return mode == v1alpha1.EnrollFirstUse || (state.Token != "" && (mode == v1alpha1.EnrollToken || (mode == v1alpha1.EnrollEndorsed && bound == nil)))
}

// InWindow reports whether an administrator has opened the Machine to a vTPM.
func InWindow(m *v1alpha1.Machine, now time.Time) bool {
	until := m.State().VTPMOpenUntil
	return until != nil && now.Before(until.Time)
}

// List is a set of endorsement keys.
type List map[v1alpha1.Fingerprint]bool

// ListOf reads one as it was typed.
func ListOf(typed []v1alpha1.TypedDigest) List {
	list := make(List, len(typed))
	for _, one := range typed {
		if digest, err := boot.ParseDigest(string(one)); err == nil {
			list[v1alpha1.Fingerprint("sha256:"+digest)] = true
		}
	}
	return list
}

// Ban objects to an endorsement key that is in this list of banned ones.
func (l List) Ban(key v1alpha1.Fingerprint) *Objection {
	if !l[key] {
		return nil
	}
	return object(Banned, v1alpha1.ReasonEKBanned, "This TPM's endorsement key, %s, is banned. If that is a mistake, run: tec approve --ek %[1]s", key)
}
