package broker

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest"
	"github.com/tecoperator/tec-operator/internal/audit"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/server/httpd"
	"github.com/tecoperator/tec-operator/internal/tokens"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

const (
	maxAuthBody = 16 << 10
	// enrolmentLag is how long a request waits for our watches to deliver what the
	// node has just registered, so that its first try succeeds.
	enrolmentLag = 500 * time.Millisecond
	// collateralWait is how long a request waits for a vendor.
	collateralWait = 15 * time.Second

	// Attesters before v0.16 speak an older protocol, or spell Azure's evidence without hyphens.
	updateAttester = "the node needs trustee-attester v0.16 or later, or tec-agent"
)

// auth issues a challenge.
func (b *Broker) auth(x *exchange) *refusal {
	var req kbs.AuthRequest
	if refused := readBody(x, maxAuthBody, &req); refused != nil {
		return refused
	}
	switch kind := v1alpha1.VMKind(req.TEE); {
	case req.Version != kbs.Version:
		return fail(kbs.AttestationError, fmt.Sprintf("protocol version %.20q is not supported, only %s; %s", req.Version, kbs.Version, updateAttester))
	case kind == v1alpha1.AzureSNP || kind == v1alpha1.AzureTDX:
		x.session.VM = kind
	case req.TEE != kbs.TEETPM:
		return fail(kbs.AttestationError, fmt.Sprintf("evidence of kind %.20q is not accepted, only %q, %q and %q; %s, and a TPM that its attester finds",
			req.TEE, kbs.TEETPM, v1alpha1.AzureSNP, v1alpha1.AzureTDX, updateAttester))
	}
	random := make([]byte, 32)
	_, _ = rand.Read(random) // it never fails
	x.session.Expires, x.session.Nonce = b.options.Now().Add(release.SessionLifetime).Unix(), base64.StdEncoding.EncodeToString(random)
	x.session.Issuer = b.id
	return answer(x, kbs.Challenge{Nonce: x.session.Nonce, ExtraParams: json.RawMessage(`""`)})
}

// attest verifies the answer to it, and has the boot judged.
func (b *Broker) attest(x *exchange) *refusal {
	proof, refused := b.verify(x)
	if refused != nil {
		return refused
	}
	x.ak = proof.Signer()
	if vm, rules := proof.VM(), b.index.Policy; vm != nil && rules().NeedsVendor(vm.Launch()) {
		ctx, cancel := context.WithTimeout(x.r.Context(), collateralWait)
		defer cancel()
		if err := vm.Consult(b.collateral.Library(ctx, rules().Collateral())); err != nil {
			return &refusal{Kind: kbs.Unavailable, Reason: v1alpha1.ReasonCollateralUnavailable, Message: "The broker lacks the vendor's collateral, " +
				"which is no fault of this node: " + err.Error() + ". Try again, or supply it in spec.bootPolicy.confidentialVMs.collateral.documents."}
		}
	}
	quote := x.quote()
	_, seen := b.boots.Get(quote)
	refused = b.ask(x, release.Input{Session: x.session, Repeated: seen || x.session.Issuer != b.id}, func(in release.Input) (refused *refusal) {
		var attested release.Session
		if attested, x.seen.evidence.Boot, refused = release.Attest(in, proof, b.index.Policy()); refused == nil {
			x.session = attested
		}
		return refused
	})
	if x.seen.evidence.Boot != nil && !seen { // a stranger's boot is not read, so a flood displaces nothing
		b.boots.Add(quote, x.seen)
	}
	if refused != nil {
		return refused
	} else if !seen {
		b.awaitRest(x, x.session.Issuer != b.id)
	}
	return answer(x, kbs.AttestAnswer{Token: token(x.session.Expires)})
}

// verify reads the body before it objects to the session, so that a bad one is named as such.
func (b *Broker) verify(x *exchange) (proof *attest.Proof, refused *refusal) {
	err := x.openSession(b.options.Now())
	if s := x.session; s.VM != "" {
		var req kbs.VMAttestRequest
		if refused = readBody(x, httpd.MaxBody, &req); refused == nil {
			proof, err = attest.VM(b.options.Vendors.Roots, s.VM, &req, s.Nonce, b.options.Now())
			x.seen = &sighting{evidence: audit.Evidence{RuntimeData: req.RuntimeData, Additional: req.Evidence.Additional, VM: req.Evidence.Primary, VMKind: s.VM}}
		}
	} else {
		var req kbs.AttestRequest
		if refused = readBody(x, httpd.MaxBody, &req); refused == nil && err == nil {
			proof, err = attest.TPM(&req, s.Nonce)
			quote := &kbs.TPMEvidence{AKPublic: req.Evidence.Primary.AKPublic, Quote: req.Evidence.Primary.Quote}
			x.seen = &sighting{evidence: audit.Evidence{RuntimeData: req.RuntimeData, Additional: req.Evidence.Additional, TPM: quote}, claims: claimsOf(req.Evidence.Primary.Host)}
		}
	}
	if refused == nil && err != nil {
		refused = fail(kbs.AttestationError, err.Error())
	}
	return proof, refused
}

// ask gathers the facts for a decision. While a refusal may only have come too early, it asks
// again after each change, for a moment.
func (b *Broker) ask(x *exchange, request release.Input, decide func(release.Input) *refusal) (refused *refusal) {
	settled := func() bool {
		request.Now = b.options.Now()
		refused = decide(b.index.Gather(request, x.ak))
		return refused == nil || !refused.Early
	}
	if !settled() && b.index.Enrolling() {
		ctx, cancel := context.WithTimeout(x.r.Context(), enrolmentLag)
		defer cancel()
		b.index.Await(ctx, settled)
	}
	return refused
}

// grant gives the session's right to the key at the request's path, once its record is stored.
// amend, unless nil, may add to that record or refuse.
func (b *Broker) grant(x *exchange, amend func(*release.Grant) *refusal) (g *release.Grant, refused *refusal) {
	if err := x.openSession(b.options.Now()); err != nil {
		return nil, fail(kbs.TokenNotFound, err.Error())
	}
	id, generation, ok := kbs.ParseKeyPath(x.r.PathValue("path"))
	if x.ak = x.session.AK(); !ok && x.ak != "" {
		return nil, fail(kbs.InvalidPath, "the only resources are default/<machine id>/root, and root-<number> after a rotation")
	}
	stashed, _ := b.boots.Get(x.quote())
	if x.seen, _ = stashed.(*sighting); x.seen != nil {
		x.seen.taken.Store(true)
		b.boots.Add(x.quote(), nil)
	}

	request, deadline := release.Input{Session: x.session, ID: id, Generation: v1alpha1.KeyGeneration(generation), Repeated: x.seen == nil}, time.Now().Add(writeTimeout)
	for {
		refused = b.ask(x, request, func(in release.Input) (refused *refusal) {
			if g, refused = release.Decide(in); refused == nil && amend != nil {
				return amend(g)
			}
			return refused
		})
		if refused != nil {
			return nil, refused
		}
		// After a conflict the Machine is no longer as it was judged, so it is judged again.
		if err := b.store(x.r.Context(), deadline, g); err == nil {
			return g, nil
		} else if errors.Is(err, tokens.ErrRefused) {
			return nil, &refusal{Kind: kbs.PolicyDeny, Reason: v1alpha1.ReasonTokenRequired, Message: err.Error()}
		} else if !apierrors.IsConflict(err) {
			b.options.Log.Error("cannot record a release", "machine", g.Machine.Name, "error", err)
			return nil, fail(kbs.Unavailable, "the broker cannot record what this request changes on the Machine, so it keeps the key; try again")
		}
	}
}

// store also waits until the index shows the outcome, so that this replica judges the very next request by it.
func (b *Broker) store(ctx context.Context, deadline time.Time, g *release.Grant) error {
	record := g.Record()
	if record == nil {
		return nil
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if g.Spend {
		if err := b.spend(ctx, g.Machine); err != nil {
			return err
		}
	}
	vtpm := record.State().VTPM
	err := b.change(ctx, g.Machine, record)
	if err == nil && vtpm != g.Machine.State().VTPM {
		b.options.Log.Info("bound a vTPM", "machine", record.Name, "ak", vtpm)
	}
	if err == nil || apierrors.IsConflict(err) {
		b.index.AwaitChange(ctx, g.Machine)
	}
	return err
}

// resource releases a key.
func (b *Broker) resource(x *exchange) *refusal {
	g, refused := b.grant(x, nil)
	if refused != nil {
		return refused
	}
	recipient, err := g.Recipient.Recipient()
	if err != nil {
		return fail(kbs.AttestationError, err.Error())
	}
	sealed, err := recipient.Encrypt(g.Key.Resource())
	if err != nil {
		return fail(kbs.AttestationError, "encrypting to tee-pubkey: "+err.Error())
	}
	b.options.Log.LogAttrs(x.r.Context(), slog.LevelInfo, "released",
		slog.String("machine", g.Machine.Name), slog.String("ak", string(x.ak)), slog.String("image", g.Image.Name),
		slog.String("loaderImage", g.LoaderImage.Name), slog.String("remote", x.r.RemoteAddr))
	b.released.Inc()
	record := x.auditRecord(audit.Release, g.Machine)
	if record.KeyGeneration, record.Image = &g.Generation, auditImage(g.Image); g.LoaderImage != g.Image {
		record.LoaderImage = auditImage(g.LoaderImage)
	}
	b.options.Audit.Write(record)
	b.recorder.record(g.Machine, x.outcome(b.options.Now()).released(g))
	httpd.WriteJSON(x.w, http.StatusOK, sealed)
	return nil
}

// token is a JWT because the client parses one. It is unsigned and grants
// nothing: the cookie is the session.
func token(expires int64) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"none","typ":"JWT"}`)) + "." + encode([]byte(`{"exp":`+strconv.FormatInt(expires, 10)+`}`)) + "."
}
