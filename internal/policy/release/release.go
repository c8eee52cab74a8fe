// Package release decides whether a TPM may have a disk key. This file and history.go are the whole rule. It does
// no I/O: callers gather an Input, and write what a Grant says before its key leaves.
//
// An unlock asks twice. Attest takes the node's proof into its session, and Decide answers each
// request for a key in that session, on the facts as they are by then.
package release

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// Machine adds to the API object the facts from its AttestationKey and its key Secret.
type Machine struct {
	*v1alpha1.Machine
	// Registered is true if an AttestationKey that does not wait names it, and holds the key in its binding.
	Registered bool
	// Stored is the disk key of the requested generation, or zero if its Secret is missing.
	Stored kbs.DiskKey
}

// Input is all that the decision rests on.
type Input struct {
	Session Session
	// ID and Generation name the key that is asked for. Attest has neither.
	ID         string
	Generation v1alpha1.KeyGeneration
	// Machines are at least those that have that id, and those that name the asker's key.
	Machines  []Machine
	Mode      v1alpha1.EnrollmentMode
	Banned    binding.List
	Approvals bootpolicy.Stamped
	// OfNew is what a Machine must prove to get its key for the first time.
	OfNew v1alpha1.Required
	// Repeated is true unless this is known to be the first request of its kind in the session.
	Repeated bool
	// Snapshot is true if these facts are a copy, which may lack a later rotation.
	Snapshot bool
	Now      time.Time
}

// Refusal says why no key is released.
type Refusal struct {
	Kind    kbs.ProblemKind
	Reason  v1alpha1.Reason
	Message string
	// About are the Machines to record it on. Only a Machine's own TPM can change its status.
	About []*v1alpha1.Machine
	// Early is true if the caller's cache may lag behind an enrolment, so that asking again could succeed.
	Early bool
}

func deny(reason v1alpha1.Reason, about []*v1alpha1.Machine, format string, args ...any) *Refusal {
	return &Refusal{Kind: kbs.PolicyDeny, Reason: reason, Message: fmt.Sprintf(format, args...), About: about}
}

// MayBeReplay reports whether a request may be a stranger's copy of the node's. Over plain HTTP anyone on the
// path sees the cookie and the quote, which cover neither the event log nor the key's path. Such a
// request yields nothing that they can read, and must not change the Machine either.
func MayBeReplay(m *v1alpha1.Machine, repeated bool) bool {
	return repeated && m.State().Scheme != v1alpha1.HTTPS
}

// Attest gives the session that has proven this boot. It also gives the boot, if it came to be judged.
func Attest(in Input, proof *attest.Proof, policy *bootpolicy.Policy) (_ Session, _ *v1alpha1.BootRecord, refused *Refusal) {
	defer func() {
		if refused != nil {
			refused.About = slices.DeleteFunc(refused.About, func(m *v1alpha1.Machine) bool { return MayBeReplay(m, in.Repeated) })
		}
	}()
	nonce, recipient := proof.Answers()
	if nonce != in.Session.Nonce {
		return Session{}, nil, &Refusal{Kind: kbs.AttestationError, Message: "the evidence answers another session's challenge"}
	}
	who := asker{proof.Signer(), proof.VM() != nil}
	own, revoked := in.machinesOf(who)
	// A vTPM need not be known yet: only its request for a key names the Machine.
	if len(own) == 0 && !who.VTPM {
		refused := in.notApproved(who, revoked)
		refused.Early = !slices.ContainsFunc(revoked, func(m *v1alpha1.Machine) bool { return !m.Pending() })
		return Session{}, nil, refused
	}
	booted := proof.Boot() // only now is a log worth reading
	verdict := policy.Judge(booted)
	if len(own) == 1 {
		verdict = HoldTo(own[0], in.OfNew, verdict)
	}
	if !verdict.Allowed() {
		return Session{}, booted, refusal(verdict.Differences, own...)
	}
	// The session keeps the challenge's deadline, or it could be renewed for ever by sending the same quote again.
	in.Session.proven = &proven{who, recipient, verdict.Loaders.Stamp, verdict.Kernel.Stamp, verdict.Traits, in.Repeated}
	return in.Session, booted, nil
}

// Decide gives a session the key that it asks for, if every check passes.
func Decide(in Input) (*Grant, *Refusal) {
	p := in.Session.proven
	if p == nil {
		return nil, &Refusal{Kind: kbs.TokenNotFound, Message: "this session has not attested"}
	}
	m, refused := in.ownMachine(p.Asker)
	if refused == nil {
		refused = in.keyOnRecord(m)
	}
	loaders, kernel := in.Approvals[p.Loaders], in.Approvals[p.Kernel]
	switch {
	case refused != nil:
		refused.Early = p.Asker.VTPM || slices.ContainsFunc(in.Machines, func(m Machine) bool { return m.Spec.ID == in.ID && m.Pending() })
	case loaders == nil || kernel == nil:
		// Not recorded: another image may cover the boot, and the node attests again.
		refused = deny("", nil, "an image that this session attested with has been withdrawn, or it or the boot policy has changed; attest again")
	default:
		refused = refusal(shortfalls(m.Machine, in.OfNew, p.Traits), m.Machine)
	}
	if refused != nil {
		refused.About = slices.DeleteFunc(refused.About, func(m *v1alpha1.Machine) bool {
			return !p.Asker.boundTo(m) || MayBeReplay(m, in.Repeated || p.Repeated)
		})
		return nil, refused
	}
	g := &Grant{Machine: m.Machine, Generation: in.Generation, Key: m.Stored, Recipient: p.Recipient, Image: kernel, LoaderImage: loaders, Traits: p.Traits, state: m.State()}
	if p.Asker.VTPM && g.state.VTPM == "" {
		g.state.VTPM, g.state.VTPMOpenUntil = v1alpha1.VTPMKey(p.Asker.AK), nil
		g.Spend = in.Mode.TakesTokens() && !binding.InWindow(m.Machine, in.Now)
	}
	// A stranger who added a log to a stock node's quote would otherwise lock that node out.
	if !m.HadKey() || !MayBeReplay(m.Machine, p.Repeated) {
		g.state = raised(g.state, p.Traits, in.Now)
	}
	return g, nil
}

// asker is the holder of an attestation key.
type asker struct {
	AK v1alpha1.Fingerprint
	// VTPM is true if a hardware report vouches for the key. The two kinds never stand for each other.
	VTPM bool
}

// boundTo is the own-key rule.
func (a asker) boundTo(m *v1alpha1.Machine) bool {
	vtpm, chosen := m.State().VTPM, m.Spec.AttestationKeyFingerprint
	switch {
	case m.DeletionTimestamp != nil:
		return false
	case a.VTPM:
		return vtpm == v1alpha1.VTPMKey(a.AK)
	case vtpm != "": // nothing vouches for the key that the pin registered, so a vTPM shuts it out
		return false
	}
	// An administrator's choice of another key shuts the old one out before the binding follows.
	return m.BoundTo(a.AK) && (chosen == "" || chosen == a.AK)
}

// machinesOf splits the Machines that are bound to the asker into those that it may use and those that are
// revoked: by name, because the AttestationKey is gone, or because the TPM is banned. A TPM that enrolled twice has two.
func (in Input) machinesOf(a asker) (own, revoked []*v1alpha1.Machine) {
	for _, m := range in.Machines {
		switch {
		case !a.boundTo(m.Machine):
		case !m.State().Revoked && (a.VTPM || (m.Registered && !in.Banned[m.Status.Binding.EK])):
			own = append(own, m.Machine)
		default:
			revoked = append(revoked, m.Machine)
		}
	}
	return own, revoked
}

// Own gives the Machines that a session's attestation key may use.
func (in Input) Own() []*v1alpha1.Machine {
	own, _ := in.machinesOf(in.Session.proven.Asker)
	return own
}

// ownMachine finds the Machine of the id that is asked for: the asker's own, or one that is open
// to its vTPM. A refusal is the same whether or not such a Machine exists.
func (in Input) ownMachine(a asker) (found Machine, _ *Refusal) {
	own, revoked := in.machinesOf(a)
	if i := slices.IndexFunc(revoked, func(m *v1alpha1.Machine) bool { return m.Spec.ID == in.ID }); i >= 0 {
		return found, in.notApproved(a, revoked[i:i+1])
	}
	for _, m := range in.Machines {
		mayHave := slices.Contains(own, m.Machine) || (a.VTPM && binding.OpenToVTPM(m.Machine, in.Mode, in.Now))
		// Of several with one id, only one has the disk key.
		if m.Spec.ID == in.ID && mayHave && (found.Machine == nil || found.Status.Key == nil) {
			found = m
		}
	}
	const notThisVTPM = "This node's vTPM is not bound to machine %.64q, and that Machine is not open to it. If the disk is this node's, " +
		"an administrator can run: tec approve --vtpm MACHINE --fingerprint %s"
	switch {
	case found.Machine != nil:
		return found, nil
	case a.VTPM && len(own) == 0:
		return found, deny(v1alpha1.ReasonVTPMNotBound, nil, notThisVTPM, in.ID, a.AK)
	case a.VTPM:
		return found, deny(v1alpha1.ReasonForeignKeyRequested, own, notThisVTPM, in.ID, a.AK)
	case len(own) == 0:
		return found, in.notApproved(a, nil)
	}
	return found, deny(v1alpha1.ReasonForeignKeyRequested, own,
		"This node asked for the key of machine %.64q, which is not bound to its TPM. Check that it has its own disk; a node gets no key but its own.", in.ID)
}

// notApproved says why a TPM's key has no Machine.
func (in Input) notApproved(a asker, revoked []*v1alpha1.Machine) *Refusal {
	for i, m := range revoked {
		if ban := in.Banned.Ban(cmp.Or(m.Status.Binding, &v1alpha1.Binding{}).EK); ban != nil && !a.VTPM {
			return deny(ban.Reason, revoked[i:i+1], "%s", ban.Message)
		} else if m.State().Revoked {
			return deny(v1alpha1.ReasonMachineRevoked, revoked[i:i+1], "This node has been revoked. To let it back, run: tec approve --machine %s", m.Name)
		}
	}
	switch {
	case len(revoked) > 0:
		return deny(v1alpha1.ReasonAKNotApproved, revoked,
			"The attestation key %s is not approved: its AttestationKey is gone, or waits. To let the node back, run: tec approve --machine %s", a.AK, revoked[0].Name)
	case slices.ContainsFunc(in.Machines, func(m Machine) bool { return m.BoundTo(a.AK) && m.State().VTPM != "" }):
		return deny(v1alpha1.ReasonVTPMRequired, nil,
			"The attestation key %s gets no disk key: its Machine is bound to a confidential VM's vTPM. Attest with %s or %s evidence.", a.AK, v1alpha1.AzureSNP, v1alpha1.AzureTDX)
	}
	return deny(v1alpha1.ReasonAKNotApproved, nil, "The attestation key %s is not approved for any Machine. Register it, or see why its AttestationKey waits.", a.AK)
}

// keyOnRecord serves a Secret only if it holds the very key that the Machine has on record.
func (in Input) keyOnRecord(m Machine) *Refusal {
	sum := m.Stored.Checksum()
	refused := &Refusal{Kind: kbs.Unavailable, Reason: v1alpha1.ReasonKeyUnavailable, About: []*v1alpha1.Machine{m.Machine}}
	switch current := m.Status.Key; {
	case sum != "" && slices.ContainsFunc(m.KeyRecords(), func(r v1alpha1.KeyRecord) bool { return r.Generation == in.Generation && r.Checksum == sum }):
		return nil
	case current != nil && in.Generation < current.Generation:
		// Not recorded: a node that was cut off in a rotation asks once, and goes on to its next slot.
		return &Refusal{Kind: kbs.Retired, Message: fmt.Sprintf(
			"A rotation has retired key %d of %s. If this disk is an old copy, open it with \"tec rescue\".", in.Generation, m.Name)}
	case current != nil && !in.Snapshot && in.Generation > max(current.Generation, m.State().ConfirmedKeyGeneration):
		// Final, so that a node whose staged key is lost goes on to its old slot, wherever that lies.
		refused.Kind, refused.Message = kbs.Retired, fmt.Sprintf("The boot is approved, but the cluster does not have key %d of %s. "+
			"If the node has no other, as after a restore from before its rotation, restore a later backup.", in.Generation, m.Name)
	case current == nil && m.Pending():
		refused.Message = "The boot is approved, but the operator has not yet made this Machine's key; try again. " +
			"If this goes on, check that the operator is running, and the Machine's KeyReady condition."
	default:
		refused.Message = "The boot is approved, but the Secret " + in.Generation.Secret(m.Spec.ID) + " does not hold this Machine's key. " +
			"Its KeyReady condition says why; if that is true, restore a later backup."
	}
	return refused
}

// Grant permits one key's release.
type Grant struct {
	Machine    *v1alpha1.Machine
	Generation v1alpha1.KeyGeneration
	// Key may leave only after Record is stored, and only encrypted to Recipient.
	Key       kbs.DiskKey
	Recipient kbs.PublicKey
	// Image and LoaderImage are the approvals that the boot rests on.
	Image, LoaderImage *bootpolicy.Image
	Traits             bootpolicy.Traits
	// Spend is true if a use of the Machine's join token must be counted first. If it has none left, the key stays.
	Spend bool

	state v1alpha1.MachineState
}

// Confirm adds to the record that the node's disks open with this key, if it is the staged one. scheme,
// unless empty, is that of the node's new LUKS token.
func (g *Grant) Confirm(scheme v1alpha1.Scheme) {
	if next := g.Machine.Status.NextKey; next != nil && next.Generation == g.Generation {
		g.state.ConfirmedKeyGeneration, g.state.Scheme = g.Generation, cmp.Or(scheme, g.state.Scheme)
	}
}

// Identify adds to the record which volume the node has found under this key. The first report stands.
func (g *Grant) Identify(volume v1alpha1.Digest) *Refusal {
	if g.state.Volume = cmp.Or(g.state.Volume, volume); g.state.Volume != volume {
		return deny("", nil, "This is not the volume that %s has on record. If you reencrypted or renamed it, run: tec reset --volume %[1]s", g.Machine.Name)
	}
	return nil
}

// Record is the Machine to store before the key leaves, or nil if nothing changes. It has no pending label, so
// that it cannot expire, and has what the boot has proven, and any vTPM or confirmed key. Store it on the condition that
// the Machine has not changed. Then of a release and an expiry, or of two vTPMs, exactly one wins.
func (g *Grant) Record() *v1alpha1.Machine {
	if !g.Machine.Pending() && reflect.DeepEqual(g.state, g.Machine.State()) {
		return nil
	}
	m := g.Machine.DeepCopy()
	delete(m.Labels, v1alpha1.PendingLabel)
	m.SetState(g.state)
	return m
}

// Offline says why a broker that cannot store Record must keep the key, or is nil.
func Offline(before, record *v1alpha1.Machine) error {
	if before.Pending() {
		return errors.New("this Machine was still enrolling when the snapshot was taken, so the cluster may expire its key")
	} else if before.State().VTPM != record.State().VTPM {
		return errors.New("a broker that serves a snapshot binds no vTPM")
	}
	return nil
}

// ReasonStillPending is ForTrustee's answer for a Machine that could still expire.
const ReasonStillPending v1alpha1.Reason = "StillPending"

// ForTrustee says why no Trustee may hold a Machine's current key, or is "". Trustee verifies the quote
// itself. This runs Decide's other checks for the Machine's bound key. Of its history, only the need of a log can be kept to.
func ForTrustee(m Machine, banned binding.List, waiveEventLog bool) v1alpha1.Reason {
	in := Input{ID: m.Spec.ID, Generation: m.CurrentGeneration(), Machines: []Machine{m}, Banned: banned}
	switch {
	case m.Pending() || (m.State().New && m.Status.Binding != nil): // Trustee never tells us of a release
		return ReasonStillPending
	case in.keyOnRecord(m) != nil:
		return v1alpha1.ReasonKeyUnavailable
	case m.State().VTPM != "":
		return v1alpha1.ReasonVTPMRequired
	case m.Status.Binding == nil:
		return v1alpha1.ReasonAKNotApproved
	}
	if _, refused := in.ownMachine(asker{AK: m.Status.Binding.Fingerprint}); refused != nil {
		return v1alpha1.ReasonAKNotApproved
	} else if m.State().EventLogSince != nil && !waiveEventLog {
		return v1alpha1.ReasonEventLogRequired
	}
	return ""
}

// BeyondTrustee says why no Trustee may hold any key under this boot policy, or is "".
func BeyondTrustee(spec v1alpha1.BootPolicy) string {
	if spec.RequireConfidentialVM {
		return "spec.bootPolicy.requireConfidentialVM needs checks that only the built-in broker makes."
	} else if setting := bootpolicy.NeedsLog(spec.OfEveryMachine(), spec); setting != "" {
		return setting + " needs an event log, which Trustee does not read."
	}
	return ""
}
