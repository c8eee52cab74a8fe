// Package broker serves disk keys over Trustee's key broker protocol. Package release decides who
// gets one; this package gathers the facts for that, and records the outcome.
package broker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/lru"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/audit"
	"github.com/tecoperator/tec-operator/internal/collateral"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/server/enroll"
	"github.com/tecoperator/tec-operator/internal/server/httpd"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/internal/server/metrics"
	"github.com/tecoperator/tec-operator/internal/tokens"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// maxBoots is above the number of nodes in a cluster.
const maxBoots = 8192

// So many strangers' refusals are recorded each second, after a burst.
const strangerRate, strangerBurst = 2, 1000

// Options configure a broker.
type Options struct {
	// MaxStale is how long it serves on when cut off from the API server.
	MaxStale time.Duration
	Log      *slog.Logger
	Audit    *audit.Stream
	// Now is the clock for sessions and status. Nil means the real one.
	Now func() time.Time
	// Vendors vouch for confidential VMs. Nil means that none does.
	Vendors *collateral.Vendors
}

// Broker is an http.Handler.
type Broker struct {
	*http.ServeMux
	options Options
	index   *index.Index
	// change stores a Machine's record, on the condition that it is still as before.
	change func(ctx context.Context, before, after *v1alpha1.Machine) error
	// spend counts a use of the Machine's join token.
	spend func(context.Context, *v1alpha1.Machine) error
	// recorder is nil if there is no Kubernetes. So are nodes, and enrolment, which lists the brokers for a new token.
	recorder   *recorder
	nodes      *nodes
	enrolment  *enroll.Server
	collateral *collateral.Cache
	// id tells this replica from the others. boots holds the sighting of each quote that it has judged, and nil
	// once the key has been asked for. waiting counts those that awaitRest holds.
	id       uint64
	boots    *lru.Cache
	waiting  sync.WaitGroup
	released prometheus.Counter
	// strangers paces the records of refusals that name no Machine, so that a flood cannot push releases out of a
	// pod's log. omitted counts those left out since the last record.
	strangers *rate.Limiter
	omitted   atomic.Int64
}

// Start makes a broker that follows the cluster until ctx ends. It answers 503
// until its caches have synced.
func Start(ctx context.Context, target kube.Target, options Options) (*Broker, error) {
	c, err := target.NewClient(kube.BrokerManager)
	if err != nil {
		return nil, err
	}
	b := assemble(ctx, index.Watch(ctx, c, options.MaxStale), options)
	b.recorder = startRecorder(ctx, c, b.index, options.Log)
	b.change = func(ctx context.Context, before, after *v1alpha1.Machine) error { return c.Change(ctx, before, after) }
	b.spend = func(ctx context.Context, m *v1alpha1.Machine) error { return tokens.Spend(ctx, c, m, b.options.Now()) }
	b.enrolment = &enroll.Server{Client: c}
	b.Handle("GET "+kbs.RotationPath+"{path...}", b.step("rotation", b.planRotation))
	b.Handle("POST "+kbs.RotationPath+"{path...}", b.step("rotation", b.confirmRotation))
	b.Handle("POST "+kbs.VolumePath+"{path...}", b.step("volume", b.reportVolume))
	if b.nodes, err = startNodes(ctx, c, b.index, options.Log); err != nil {
		return nil, err
	}
	b.Handle("POST "+kbs.NodePath, b.step("node", b.hear))
	b.Handle("POST "+pin.ReferralPath, b.enrolment.ReferralHandler(b.index))
	return b, nil
}

// FromSnapshot makes a broker that needs no Kubernetes. Its outcomes go to its log alone,
// and it takes no part in a rotation.
func FromSnapshot(ctx context.Context, snapshot *index.Snapshot, options Options) *Broker {
	b := assemble(ctx, snapshot.Index, options)
	b.change = func(_ context.Context, before, after *v1alpha1.Machine) error { return snapshot.Change(before, after) }
	b.spend = func(context.Context, *v1alpha1.Machine) error {
		return errors.New("a broker that serves a snapshot has no join tokens")
	}
	return b
}

func assemble(ctx context.Context, ix *index.Index, o Options) *Broker {
	if o.Vendors = cmp.Or(o.Vendors, &collateral.Vendors{}); o.Now == nil {
		o.Now = time.Now
	}
	ready := func(context.Context) error {
		_, err := ix.SessionKey()
		return err
	}
	b := &Broker{
		ServeMux: httpd.NewMux(ready), options: o, index: ix, collateral: collateral.NewCache(o.Vendors.Source, o.Now), boots: lru.New(maxBoots),
		id: rand.Uint64(), strangers: rate.NewLimiter(strangerRate, strangerBurst),
		released: metrics.Attestations.WithLabelValues("released", string(v1alpha1.ReasonKeyReleased)),
	}
	b.Handle("POST "+kbs.BasePath+"/auth", b.step("auth", b.auth))
	b.Handle("POST "+kbs.BasePath+"/attest", b.step("attest", b.attest))
	b.Handle("GET "+kbs.BasePath+"/resource/{path...}", b.step("resource", b.resource))
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		if gauge := metrics.BrokerReady.WithLabelValues(); ready(ctx) == nil {
			gauge.Set(1)
		} else {
			gauge.Set(0)
		}
	}, time.Second)
	return b
}

// ServesHTTP makes the broker an httpd.AlsoPlain.
func (b *Broker) ServesHTTP() bool { return b.index.ServesHTTP() }

// Drain waits until the outcomes so far are on their Machines. Call it last, on a broker from Start.
func (b *Broker) Drain() {
	b.waiting.Wait()
	b.recorder.drain()
}

// exchange is one request, and what has become known of it.
type exchange struct {
	w          http.ResponseWriter
	r          *http.Request
	sessionKey *release.SessionKey

	session release.Session
	ak      v1alpha1.Fingerprint
	// seen is nil unless this replica has verified the quote.
	seen *sighting
	// running is set once a node that has left its initramfs has shown its Machine's TPM.
	running *v1alpha1.Machine
	// status, unless zero, replaces the one that goes with a refusal's kind.
	status int
}

// quoteID names one TPM's answer to one challenge.
type quoteID struct {
	nonce string
	ak    v1alpha1.Fingerprint
}

func (x *exchange) quote() quoteID { return quoteID{x.session.Nonce, x.ak} }

// refusal is any answer but 200.
type refusal = release.Refusal

func fail(kind kbs.ProblemKind, message string) *refusal {
	return &refusal{Kind: kind, Message: message}
}

var statuses = map[kbs.ProblemKind]int{
	kbs.Unavailable: http.StatusServiceUnavailable, kbs.Retired: http.StatusGone, kbs.InvalidPath: http.StatusNotFound,
}

func (b *Broker) step(name string, handle func(*exchange) *refusal) http.Handler {
	duration := metrics.BrokerDuration.WithLabelValues(name)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func(start time.Time) { duration.Observe(time.Since(start).Seconds()) }(time.Now())
		key, err := b.index.SessionKey()
		if x := (&exchange{w: w, r: r, sessionKey: key}); err != nil {
			b.refuse(x, fail(kbs.Unavailable, "the broker is not ready: "+err.Error()))
		} else if refused := handle(x); refused != nil {
			b.refuse(x, refused)
		}
	})
}

func (b *Broker) refuse(x *exchange, refused *refusal) {
	reason := cmp.Or(string(refused.Reason), string(refused.Kind))
	metrics.Attestations.WithLabelValues("refused", reason).Inc()
	var names []string
	o := x.outcome(b.options.Now())
	o.reason, o.message = refused.Reason, refused.Message
	about := x.running
	if about != nil {
		names = []string{about.Name}
	}
	for _, m := range refused.About {
		names, about = append(names, m.Name), m
		b.recorder.record(m, o)
	}
	defer httpd.WriteJSON(x.w, cmp.Or(x.status, statuses[refused.Kind], http.StatusUnauthorized), kbs.NewProblem(refused.Kind, refused.Message))
	if about == nil && !b.strangers.Allow() {
		b.omitted.Add(1)
		return
	}
	record := x.auditRecord(audit.Refusal, about)
	record.Reason, record.Message, record.Omitted = reason, refused.Message, b.omitted.Swap(0)
	b.options.Audit.Write(record)
	b.options.Log.LogAttrs(x.r.Context(), slog.LevelWarn, "refused",
		slog.String("reason", reason), slog.Any("machines", names), slog.String("ak", string(x.ak)),
		slog.String("remote", x.r.RemoteAddr), slog.String("detail", refused.Message))
}

// answer sends a 200 that carries the session on. The cookie has no Expires, since a node whose
// clock runs ahead would drop it.
func answer[T any](x *exchange, body T) *refusal {
	sealed, err := x.session.Seal(x.sessionKey)
	if err != nil {
		return fail(kbs.Unavailable, "sealing the session: "+err.Error())
	}
	//nolint:gosec // Secure over plain HTTP would stop the node from sending it
	http.SetCookie(x.w, &http.Cookie{Name: kbs.CookieName, Value: sealed, Secure: x.r.TLS != nil, HttpOnly: true})
	httpd.WriteJSON(x.w, http.StatusOK, body)
	return nil
}

func (x *exchange) openSession(now time.Time) error {
	cookie, err := x.r.Cookie(kbs.CookieName)
	if err != nil {
		return release.ErrNoSession
	}
	x.session, err = release.OpenSession(cookie.Value, x.sessionKey, now)
	return err
}

func readBody[T any](x *exchange, limit int64, into *T) *refusal {
	if bad := httpd.ReadJSON(x.w, x.r, limit, into); bad != nil {
		x.status = bad.Status
		return fail(kbs.InvalidRequest, bad.Message)
	}
	return nil
}
