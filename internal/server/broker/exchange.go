package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/ek"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/confidential"
	"github.com/tecoperator/tec-operator/internal/fleet"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/server/httpd"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

const (
	maxAuthBody   = 16 << 10
	maxAttestBody = httpd.MaxBody

	// enrolmentLag is how long a request waits for our watches to deliver what the
	// node has just registered, so that its first try succeeds.
	enrolmentLag = 500 * time.Millisecond
)

// auth issues a challenge.
func (b *Broker) auth(x exchange) *refusal {
	var req kbs.AuthRequest
	if refused := readBody(x, maxAuthBody, &req); refused != nil {
		return refused
	}
	vm, isVM := confidential.KindOf(req.TEE)
	legacy := isVM && req.Version == kbs.LegacyVersion
	if req.Version != kbs.Version && !legacy {
		return unauthorized(kbs.AttestationError, fmt.Sprintf("protocol version %.20q is not supported; use %s", req.Version, kbs.Version))
	}
	if req.TEE != kbs.TEETPM && !isVM {
		return unauthorized(kbs.AttestationError, fmt.Sprintf(
			"evidence of kind %.20q is not accepted, only %q, %q and %q; check that the node has a TPM and that its attester found it",
			req.TEE, kbs.TEETPM, v1alpha1.AzureSNP, v1alpha1.AzureTDX))
	}
	random := make([]byte, 32)
	_, _ = rand.Read(random) // it never fails
	s := session{Expires: b.now().Add(SessionLifetime).Unix(), Nonce: base64.StdEncoding.EncodeToString(random), VM: vm, Legacy: legacy}
	return answer(x, s, kbs.Challenge{Nonce: s.Nonce, ExtraParams: json.RawMessage(`""`)})
}

// attest verifies the answer to it, and judges the boot.
func (b *Broker) attest(x exchange) *refusal {
	s, err := openSession(x.r, x.sessionKey, b.now())
	if err == nil && s.VM != "" {
		return b.attestVM(x, s)
	}
	var req kbs.AttestRequest
	if refused := readBody(x, maxAttestBody, &req); refused != nil {
		return refused
	}
	if err != nil {
		return unauthorized(kbs.AttestationError, err.Error())
	}
	if req.RuntimeData.Nonce != s.Nonce {
		return unauthorized(kbs.AttestationError, "the evidence is stale: its nonce is not this session's challenge")
	}
	if _, err := req.RuntimeData.Key.Recipient(); err != nil {
		return unauthorized(kbs.AttestationError, err.Error())
	}
	quote, err := evidence.Verify(req.Evidence.Primary, kbs.ReportData(kbs.DefaultHash, req.RuntimeData, req.Evidence.Additional))
	if err != nil {
		return unauthorized(kbs.AttestationError, err.Error())
	}

	ak := quote.Signer()
	b.awaitEnrolment(x, func() bool {
		approved, revoked := b.index.MachinesOf(ak)
		return len(approved) > 0 || slices.ContainsFunc(revoked, func(m *fleet.Machine) bool { return !m.Pending })
	})
	machines, revoked := b.index.MachinesOf(ak)
	if len(machines) == 0 && b.index.Superseded(ak) {
		return superseded(ak)
	} else if len(machines) == 0 {
		return b.notApproved(ak, revoked)
	}
	// Only now, for a known key, is the log worth reading.
	return b.judge(x, s, ak, req.RuntimeData.Key, evidence.Record(quote, req.Evidence.Primary.EventLog), machines)
}

// judge ends attest, for a verified boot and the Machines that are bound to its key.
func (b *Broker) judge(x exchange, s session, ak v1alpha1.Fingerprint, key kbs.PublicKey, booted *v1alpha1.BootRecord, machines []*fleet.Machine) *refusal {
	verdict := b.index.Policy().Judge(booted)
	if verdict.Allowed() && len(machines) == 1 {
		if refused, ok := machines[0].History.Admit(verdict.Traits, b.now()); !ok {
			verdict = refused
		}
	}
	if !verdict.Allowed() {
		return denied(verdict, ak, booted, machines...)
	}
	b.boots.Add(s.Nonce, booted)

	// The session keeps the challenge's deadline, or it could be renewed for ever
	// by sending the same quote again.
	s.Attested = &attested{AK: ak, Key: key, Loaders: verdict.Loaders.Stamp, Kernel: verdict.Kernel.Stamp, Traits: verdict.Traits}
	return answer(x, s, kbs.AttestAnswer{Token: token(s.Expires)})
}

func denied(v bootpolicy.Verdict, ak v1alpha1.Fingerprint, booted *v1alpha1.BootRecord, machines ...*fleet.Machine) *refusal {
	refused := unauthorized(kbs.PolicyDeny, v.Message).by(ak, v.Reason, machines...)
	refused.boot = booted
	return refused
}

// grant is a session's right to one key.
type grant struct {
	session    session
	machine    *fleet.Machine
	generation v1alpha1.KeyGeneration
	key        kbs.DiskKey
	// outcome is what to record if the key is released.
	outcome outcome
}

func (b *Broker) entitled(use func(exchange, grant) *refusal) func(exchange) *refusal {
	return func(x exchange) *refusal { return b.withKey(x, use) }
}

// withKey hands the key at the request's path to use, if everything that the session rests on still holds.
func (b *Broker) withKey(x exchange, use func(exchange, grant) *refusal) *refusal {
	s, err := openSession(x.r, x.sessionKey, b.now())
	if err != nil {
		return unauthorized(kbs.TokenNotFound, err.Error())
	}
	if s.Attested == nil {
		return unauthorized(kbs.TokenNotFound, "this session has not attested")
	}
	id, number, ok := kbs.ParseKeyPath(x.r.PathValue("path"))
	generation := v1alpha1.KeyGeneration(number)
	if !ok {
		return &refusal{status: http.StatusNotFound, kind: kbs.InvalidPath, detail: "the only resources are default/<machine id>/root, and root-<number> after a rotation"}
	}

	ak := s.Attested.AK
	stashed, _ := b.boots.Get(s.Nonce)
	booted, _ := stashed.(*v1alpha1.BootRecord)
	b.boots.Remove(s.Nonce)
	ownKey, isVM := b.ownKey, s.VM != ""
	if isVM {
		ownKey = b.vtpmKey
	}
	m, key, refused := ownKey(ak, id, generation)
	// A revoked Machine's refusal does not wait for other nodes' enrolments.
	if refused != nil && (isVM || b.isPending(id)) {
		b.awaitEnrolment(x, func() bool {
			m, key, refused = ownKey(ak, id, generation)
			return refused == nil
		})
	}
	if refused != nil {
		refused.boot = booted
		return refused
	}
	approvals := b.index.Stamped()
	loaders, kernel := approvals[s.Attested.Loaders], approvals[s.Attested.Kernel]
	if loaders == nil || kernel == nil {
		// Not recorded: another image may cover the boot, and the node attests again.
		return unauthorized(kbs.PolicyDeny, "an image that this session attested with has been withdrawn, or it or the boot policy has changed; attest again").by(ak, "")
	}
	if verdict, ok := m.History.Admit(s.Attested.Traits, b.now()); !ok {
		return denied(verdict, ak, booted, onRecord(m, isVM)...)
	}
	if isVM {
		if m, refused = b.bindVTPM(x.r.Context(), m, ak, generation); refused != nil {
			return refused
		}
	}
	if firstLog := s.Attested.Traits.EventLog && !m.History.Logged; m.Pending || firstLog {
		if err := b.recorder.markReleased(x.r.Context(), m, firstLog, b.now()); err != nil {
			b.log.Error("cannot record a first release", "machine", m.Name, "error", err)
			return unavailable("the broker cannot record this key's first release, so it keeps the key; try again").by(ak, "")
		}
	}
	return use(x, grant{s, m, generation, key, released(b.now(), loaders.Name, kernel.Name, booted)})
}

// resource releases a key.
func (b *Broker) resource(x exchange, g grant) *refusal {
	recipient, err := g.session.Attested.Key.Recipient()
	if err != nil {
		return unauthorized(kbs.AttestationError, err.Error())
	}
	sealed, err := recipient.Encrypt(g.key.Resource())
	if err != nil {
		return unauthorized(kbs.AttestationError, "encrypting to tee-pubkey: "+err.Error())
	}
	b.log.LogAttrs(x.r.Context(), slog.LevelInfo, "released",
		slog.String("machine", g.machine.Name), slog.String("ak", string(g.session.Attested.AK)), slog.String("image", g.outcome.image),
		slog.String("loaderImage", cmp.Or(g.outcome.loaderImage, g.outcome.image)), slog.String("remote", x.r.RemoteAddr))
	b.released.Inc()
	b.recorder.record(g.machine, g.outcome)
	httpd.WriteJSON(x.w, http.StatusOK, sealed)
	return nil
}

// ownKey returns a disk key only to the attestation key bound to its Machine.
func (b *Broker) ownKey(ak v1alpha1.Fingerprint, id string, generation v1alpha1.KeyGeneration) (*fleet.Machine, kbs.DiskKey, *refusal) {
	machines, revoked := b.index.MachinesOf(ak)
	hasID := func(m *fleet.Machine) bool { return m.ID == id }
	if i := slices.IndexFunc(revoked, hasID); i >= 0 {
		return nil, kbs.DiskKey{}, b.notApproved(ak, revoked[i:i+1])
	} else if len(machines) == 0 {
		return nil, kbs.DiskKey{}, b.notApproved(ak, nil)
	}
	// The same answer whether or not that Machine exists.
	refused := unauthorized(kbs.PolicyDeny, fmt.Sprintf(
		"This node asked for the key of machine %.64q, which is not bound to its TPM. "+
			"Check that it has its own disk; a node gets no key but its own.", id)).by(ak, v1alpha1.ReasonForeignKeyRequested, machines...)
	for _, m := range machines {
		if !hasID(m) {
			continue
		}
		if key, ok := b.index.DiskKey(m, generation); ok {
			return m, key, nil
		}
		refused = keyUnavailable(m, ak, generation)
	}
	return nil, kbs.DiskKey{}, refused
}

func (b *Broker) notApproved(ak v1alpha1.Fingerprint, revoked []*fleet.Machine) *refusal {
	if i := slices.IndexFunc(revoked, b.index.Banned); i >= 0 {
		return unauthorized(kbs.PolicyDeny, ek.BanMessage(revoked[i].EK)).by(ak, v1alpha1.ReasonEKBanned, revoked[i])
	}
	detail := fmt.Sprintf("The attestation key %s is not approved for any Machine. "+
		"Register it, or see why its AttestationKey waits.", ak)
	if len(revoked) > 0 {
		detail = fmt.Sprintf("The attestation key %s is not approved: its AttestationKey is gone. Register the same key again.", ak)
	}
	return unauthorized(kbs.PolicyDeny, detail).by(ak, v1alpha1.ReasonAKNotApproved, revoked...)
}

func (b *Broker) isPending(id string) bool {
	m := b.index.Machine(v1alpha1.MachineName(id))
	return m != nil && m.Pending
}

func (b *Broker) awaitEnrolment(x exchange, arrived func() bool) {
	if b.index.Enrolling() {
		ctx, cancel := context.WithTimeout(x.r.Context(), enrolmentLag)
		defer cancel()
		b.index.Await(ctx, arrived)
	}
}

// token is a JWT because the client parses one. It is unsigned and grants
// nothing: the cookie is the session.
func token(expires int64) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"none","typ":"JWT"}`)) + "." + encode(fmt.Appendf(nil, `{"exp":%d}`, expires)) + "."
}
