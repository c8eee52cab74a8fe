// Package metrics holds the servers' Prometheus metrics. None has a label per node.
package metrics

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	runtime "sigs.k8s.io/controller-runtime/pkg/metrics"
)

// The operator's registry, so that an embedded server's metrics appear beside its own.
var factory = promauto.With(runtime.Registry)

// The metrics.
var (
	Attestations = factory.NewCounterVec(prometheus.CounterOpts{
		Name: "tec_attestations_total", Help: "Keys released and requests refused, by reason.",
	}, []string{"result", "reason"})

	BrokerDuration = factory.NewHistogramVec(prometheus.HistogramOpts{
		Name: "tec_broker_request_duration_seconds", Help: "How long the broker takes over each step of an unlock.",
		Buckets: prometheus.ExponentialBuckets(0.0001, 4, 9),
	}, []string{"step"})

	// BrokerReady has no label. It is a vector so that only a broker shows it.
	BrokerReady = factory.NewGaugeVec(prometheus.GaugeOpts{
		Name: "tec_broker_ready", Help: "1 while the broker can answer nodes, and 0 while it says 503.",
	}, nil)

	// SnapshotAge is a vector for the same reason.
	SnapshotAge = factory.NewGaugeVec(prometheus.GaugeOpts{
		Name: "tec_snapshot_age_seconds", Help: "How old the snapshot is that this broker serves from.",
	}, nil)

	enrolments = factory.NewCounterVec(prometheus.CounterOpts{
		Name: "tec_enrolments_total", Help: "Requests to the two registration servers.",
	}, []string{"step", "result"})
)

// Enrolment returns a function that counts one step's answers by their HTTP status.
func Enrolment(step string) func(status int) {
	ok, refused, unavailable := enrolments.WithLabelValues(step, "ok"), enrolments.WithLabelValues(step, "refused"), enrolments.WithLabelValues(step, "unavailable")
	return func(status int) {
		switch {
		case status < http.StatusBadRequest:
			ok.Inc()
		case status < http.StatusInternalServerError:
			refused.Inc()
		default:
			unavailable.Inc()
		}
	}
}

// Handler serves /metrics.
func Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(runtime.Registry, promhttp.HandlerOpts{}))
	return mux
}
