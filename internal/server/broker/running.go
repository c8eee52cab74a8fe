package broker

import (
	"context"
	"net/http"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/audit"
	"github.com/tecoperator/tec-operator/internal/policy/membership"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/server/httpd"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// hear answers a running node's heartbeat, and its request to join. It sets no cookie.
func (b *Broker) hear(x *exchange) *refusal {
	spec := b.index.Spec().Nodes
	if spec.Mode == "" { // no refusal, since a node cannot know
		httpd.WriteJSON(x.w, http.StatusNotFound, kbs.NewProblem(kbs.InvalidPath, "this cluster does not attest running nodes; spec.nodes.mode turns that on"))
		return nil
	} else if x.r.TLS == nil {
		return fail(kbs.PolicyDeny, "a running node must reach the broker over TLS; \"tec rotate\" moves it there")
	}
	proof, refused := b.verify(x)
	if refused != nil {
		return refused
	}
	running, err := proof.Running()
	if err != nil {
		return fail(kbs.AttestationError, err.Error())
	}
	x.ak = proof.Signer()
	in := b.index.Gather(release.Input{Session: x.session, ID: running.Machine, Now: b.options.Now()}, x.ak)
	heard, refused := release.Hear(in, proof, running, b.index.Policy())
	if heard == nil {
		return refused
	}
	m := heard.Machine
	if !b.nodes.allow(m, spec) {
		x.status = http.StatusTooManyRequests
		return fail(kbs.Unavailable, "this node attests far more often than it is asked to; try again later")
	}
	x.running, x.seen.evidence.Boot = m, heard.Boot
	if failed := b.note(x, heard, refused == nil); failed != nil {
		return failed
	} else if refused != nil {
		return refused
	}
	answer := kbs.NodeAnswer{HeartbeatSeconds: int(spec.Heartbeat().Seconds()), Node: m.State().Node, APIServer: spec.APIServer}
	if answer.APIServer != "" {
		answer.CA = b.nodes.clusterCA
	}
	if heard.CSR != nil {
		if refused := b.join(x, heard, spec, &answer); refused != nil {
			return refused
		}
	}
	httpd.WriteJSON(x.w, http.StatusOK, answer)
	return nil
}

// note stores what was heard, if that is news, and then when.
func (b *Broker) note(x *exchange, heard *release.Heard, passes bool) *refusal {
	ctx, cancel := context.WithTimeout(x.r.Context(), writeTimeout)
	defer cancel()
	m := heard.Machine
	o := outcome{at: b.options.Now(), heartbeat: &heard.Heartbeat, boot: heard.Started, host: x.host()}
	if m.Status.Host.Address != "" {
		o.host.Address = "" // within the cluster, a Service may show another each time
	}
	news := o.changes(m)
	if news {
		b.recorder.record(m, o)
		b.index.Await(ctx, func() bool { now := b.index.Machine(m.Name); return now == nil || !o.changes(now) })
	}
	// The operator may see the time before the bad news, and would take a silent node for a passing one.
	// A kubelet that is refused asks often, and its node's heartbeats keep the time.
	if !passes && (news || heard.CSR != nil) {
		return nil
	} else if err := b.nodes.heard(ctx, m, b.options.Now()); err != nil {
		b.options.Log.Error("cannot record a heartbeat", "machine", m.Name, "error", err)
		return fail(kbs.Unavailable, "the broker cannot record this heartbeat; see the cluster object's condition NodesAttested, and try again")
	}
	return nil
}

// join files the node's CSR, and waits for the operator to approve it and for the cluster to sign it.
func (b *Broker) join(x *exchange, heard *release.Heard, spec v1alpha1.Nodes, answer *kbs.NodeAnswer) *refusal {
	m := heard.Machine
	node, csr, err := membership.Subject(heard.CSR)
	if err != nil {
		return fail(kbs.InvalidRequest, err.Error())
	} else if len(csr.DNSNames)+len(csr.IPAddresses) > 0 {
		return fail(kbs.InvalidRequest, "a client's CSR has no alternative names")
	} else if refused := b.index.Vouchers().Refuse(m); refused != nil {
		return refused
	} else if refused := (membership.Claim{Machine: m, Node: node}).Refuse(); refused != nil { // the operator knows the rest
		return refused
	}
	name, isNew, err := b.nodes.file(x.r.Context(), m, heard.CSR, spec)
	if err != nil {
		b.options.Log.Error("cannot file a CSR", "machine", m.Name, "error", err)
		return fail(kbs.Unavailable, "the broker cannot file the CSR; see the cluster object's condition NodesAttested, and try again")
	} else if isNew {
		record := x.auditRecord(audit.Join, m)
		record.Node, record.Message = node, "The CSR is "+name+"."
		b.options.Audit.Write(record)
	}
	certificate, ends, refused := b.nodes.awaitSigned(x.r.Context(), name)
	answer.Node, answer.Certificate, answer.ValidSeconds = node, string(certificate), int(time.Until(ends).Seconds())
	return refused
}
