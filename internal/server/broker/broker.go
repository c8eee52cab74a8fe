// Package broker releases disk keys, over Trustee's key broker protocol.
package broker

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/lru"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/confidential"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/server/httpd"
	"github.com/tecoperator/tec-operator/internal/server/metrics"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// maxBoots is above the number of nodes in a cluster.
const maxBoots = 8192

// Options configure a broker.
type Options struct {
	// MaxStale is how long it serves on when cut off from the API server.
	MaxStale time.Duration
	Log      *slog.Logger
	// Now is the clock for sessions and status. Nil means the real one.
	Now func() time.Time
	// Servers, unless nil, lets nodes rotate their keys.
	Servers Servers
	// Vendors vouch for confidential VMs. Nil means that none does.
	Vendors *confidential.Vendors
}

// Broker is an http.Handler.
type Broker struct {
	*http.ServeMux
	index    *fleet.Index
	recorder records
	vms      *confidential.Verifier
	// boots holds each attested boot by its session's nonce, for the Machine's status.
	// It is too large for the cookie, so a replica that lacks it writes none.
	boots    *lru.Cache
	log      *slog.Logger
	now      func() time.Time
	released prometheus.Counter
}

// Start makes a broker that follows the cluster until ctx ends. It answers 503
// until its caches have synced.
func Start(ctx context.Context, target kube.Target, options Options) (*Broker, error) {
	c, err := target.NewClient(kube.BrokerManager)
	if err != nil {
		return nil, err
	}
	index := fleet.Watch(ctx, c, options.MaxStale)
	recorder := startRecorder(ctx, c, index, options.Log)
	b := assemble(ctx, index, recorder, options)
	rotation{b, recorder, options.Servers}.routes(b.ServeMux)
	return b, nil
}

func assemble(ctx context.Context, index *fleet.Index, recorder records, options Options) *Broker {
	b := &Broker{index: index, recorder: recorder, boots: lru.New(maxBoots), log: options.Log, now: options.Now}
	if b.now == nil {
		b.now = time.Now
	}
	b.vms = confidential.NewVerifier(options.Vendors, b.now)

	mux := httpd.NewMux(func(context.Context) error {
		_, err := b.index.SessionKey()
		return err
	})
	mux.Handle("POST "+kbs.BasePath+"/auth", b.step("auth", b.auth))
	mux.Handle("POST "+kbs.BasePath+"/attest", b.step("attest", b.attest))
	mux.Handle("GET "+kbs.BasePath+"/resource/{path...}", b.step("resource", b.entitled(b.resource)))
	b.ServeMux, b.released = mux, metrics.Attestations.WithLabelValues("released", string(v1alpha1.ReasonKeyReleased))
	go wait.UntilWithContext(ctx, func(context.Context) { b.showReadiness() }, time.Second)
	return b
}

func (b *Broker) showReadiness() {
	ready := 0.0
	if _, err := b.index.SessionKey(); err == nil {
		ready = 1
	}
	metrics.BrokerReady.WithLabelValues().Set(ready)
}

// Drain waits until the outcomes so far are on their Machines. Call it last.
func (b *Broker) Drain() { b.recorder.drain() }

// exchange is one request of the three.
type exchange struct {
	w          http.ResponseWriter
	r          *http.Request
	sessionKey *fleet.SessionKey
}

// refusal is any answer but 200.
type refusal struct {
	status int
	kind   kbs.ProblemKind
	detail string

	// These are set once a fresh quote has shown who is asking. Until then nothing
	// is recorded on any Machine, so a stranger cannot change a status.
	ak       v1alpha1.Fingerprint
	reason   v1alpha1.Reason
	machines []*fleet.Machine
	boot     *v1alpha1.BootRecord
}

func unauthorized(kind kbs.ProblemKind, detail string) *refusal {
	return &refusal{status: http.StatusUnauthorized, kind: kind, detail: detail}
}

func unavailable(detail string) *refusal {
	return &refusal{status: http.StatusServiceUnavailable, kind: kbs.Unavailable, detail: detail}
}

func (r *refusal) by(ak v1alpha1.Fingerprint, reason v1alpha1.Reason, machines ...*fleet.Machine) *refusal {
	r.ak, r.reason, r.machines = ak, reason, machines
	return r
}

func (b *Broker) step(name string, handle func(exchange) *refusal) http.Handler {
	duration := metrics.BrokerDuration.WithLabelValues(name)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func(start time.Time) { duration.Observe(time.Since(start).Seconds()) }(time.Now())
		key, err := b.index.SessionKey()
		if err != nil {
			b.refuse(w, r, unavailable("the broker is not ready: "+err.Error()))
		} else if refused := handle(exchange{w, r, key}); refused != nil {
			b.refuse(w, r, refused)
		}
	})
}

func (b *Broker) refuse(w http.ResponseWriter, r *http.Request, refused *refusal) {
	reason := string(refused.reason)
	if reason == "" {
		reason = string(refused.kind)
	}
	metrics.Attestations.WithLabelValues("refused", reason).Inc()
	names := make([]string, len(refused.machines))
	for i, m := range refused.machines {
		names[i] = m.Name
		b.recorder.record(m, outcome{at: b.now(), reason: refused.reason, message: refused.detail, boot: refused.boot})
	}
	b.log.LogAttrs(r.Context(), slog.LevelWarn, "refused",
		slog.String("reason", reason), slog.Any("machines", names), slog.String("ak", string(refused.ak)),
		slog.String("remote", r.RemoteAddr), slog.String("detail", refused.detail))
	httpd.WriteJSON(w, refused.status, kbs.NewProblem(refused.kind, refused.detail))
}

// answer sends a 200 that carries the session on.
func answer[T any](x exchange, s session, body T) *refusal {
	cookie, err := s.cookie(x.sessionKey, x.r.TLS != nil)
	if err != nil {
		return unavailable("sealing the session: " + err.Error())
	}
	http.SetCookie(x.w, cookie)
	httpd.WriteJSON(x.w, http.StatusOK, body)
	return nil
}

func readBody[T any](x exchange, limit int64, into *T) *refusal {
	if bad := httpd.ReadJSON(x.w, x.r, limit, into); bad != nil {
		return &refusal{status: bad.Status, kind: kbs.InvalidRequest, detail: bad.Message}
	}
	return nil
}
