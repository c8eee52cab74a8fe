package broker

import (
	"cmp"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/audit"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// sightingWait is how long a replica waits for the rest of an exchange, before it takes that to have gone to another.
const sightingWait = 2 * time.Second

// sighting is what only the replica that a node has attested to knows, since it is too large for the cookie.
type sighting struct {
	evidence audit.Evidence
	claims   v1alpha1.HostClaims
	// taken is set by the session's next request.
	taken atomic.Bool
}

// Limits on a node's claims, which are stored on its Machine.
const maxClaim, maxClaims = 255, 16

func claimsOf(h kbs.Host) v1alpha1.HostClaims {
	clean := func(list []string) (all []string) {
		for _, claim := range list[:min(len(list), maxClaims)] {
			all = append(all, text.Line(claim, maxClaim))
		}
		return all
	}
	one := clean([]string{h.Hostname, h.Serial, h.UUID})
	return v1alpha1.HostClaims{Hostname: one[0], Serial: one[1], UUID: one[2], MACs: clean(h.MACs), Brokers: clean(h.Brokers)}
}

// updated keeps each old claim that the node has not made anew. An initramfs often knows no hostname.
func updated(old, now v1alpha1.Host) v1alpha1.Host {
	was, is := old.Claims, now.Claims
	if is.MACs == nil {
		is.MACs = was.MACs
	}
	if is.Brokers == nil {
		is.Brokers = was.Brokers
	}
	is.Hostname, is.Serial, is.UUID = cmp.Or(is.Hostname, was.Hostname), cmp.Or(is.Serial, was.Serial), cmp.Or(is.UUID, was.UUID)
	return v1alpha1.Host{Address: cmp.Or(now.Address, old.Address), Claims: is}
}

// outcome starts one with what this replica has seen of the node.
func (x *exchange) outcome(at time.Time) outcome {
	o := outcome{at: at, bootID: x.session.BootID(), host: x.host()}
	if x.seen != nil && x.seen.evidence.Boot != nil {
		o.boot, o.bootID = x.seen.evidence.Boot, x.seen.evidence.Boot.ID
	}
	return o
}

// host has the node's address, and its claims if this replica has judged its boot.
func (x *exchange) host() (h v1alpha1.Host) {
	h.Address, _, _ = net.SplitHostPort(x.r.RemoteAddr)
	if x.seen != nil && x.seen.evidence.Boot != nil {
		h.Claims = x.seen.claims
	}
	return h
}

// auditRecord starts one with what this replica has seen of the node. m may be nil.
func (x *exchange) auditRecord(event audit.Event, m *v1alpha1.Machine) audit.Record {
	m = cmp.Or(m, &v1alpha1.Machine{})
	host := updated(m.Status.Host, x.host())
	r := audit.Record{Event: event, Machine: m.Name, Hostname: host.Claims.Hostname, Serial: host.Claims.Serial, Address: host.Address, AK: x.ak, Session: x.session.Nonce}
	if x.seen != nil && x.seen.evidence.Boot != nil {
		r.Evidence = &x.seen.evidence
	}
	return r
}

func auditImage(image *bootpolicy.Image) *audit.Image {
	return &audit.Image{Name: image.Name, Reference: image.Reference, Measurements: image.Measurements}
}

// awaitRest records an approved boot by itself, unless this replica gets the session's next request.
func (b *Broker) awaitRest(x *exchange, repeated bool) {
	o, record, session, seen := x.outcome(b.options.Now()), x.auditRecord(audit.Attestation, nil), x.session, x.seen
	b.waiting.Add(1)
	time.AfterFunc(sightingWait, func() {
		defer b.waiting.Done()
		if seen.taken.Load() {
			return
		}
		b.options.Audit.Write(record)
		for _, m := range b.index.Gather(release.Input{Session: session}, record.AK).Own() {
			// What may be a stranger's copy of the quote gives the registers alone, which the TPM has signed.
			o := o
			if release.MayBeReplay(m, repeated) {
				if o.host = (v1alpha1.Host{}); o.boot.EventLog != (m.State().EventLogSince != nil) {
					continue
				}
			}
			// Boots are numbered upwards, and a later one may have been recorded meanwhile.
			if !slices.ContainsFunc(m.Status.RecentBoots, func(r v1alpha1.RecentBoot) bool { return r.ID > o.bootID && o.at.Sub(r.Time.Time) < time.Second }) {
				b.recorder.record(m, o)
			}
		}
	})
}
