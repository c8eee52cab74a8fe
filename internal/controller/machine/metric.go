package machine

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

var keysLost = prometheus.NewGaugeVec(prometheus.GaugeOpts{
	Name: "tec_keys_lost",
	Help: "Machines whose key Secret is gone or holds another key.",
}, []string{"namespace"})

func init() { metrics.Registry.MustRegister(keysLost) }

// lostKeys counts Machines for the gauge, which has no label per node.
type lostKeys struct {
	mu    sync.Mutex
	names sets.Set[string]
	gauge prometheus.Gauge
}

func newLostKeys(namespace string) *lostKeys {
	l := &lostKeys{names: sets.New[string](), gauge: keysLost.WithLabelValues(namespace)}
	l.gauge.Set(0)
	return l
}

func (l *lostKeys) set(machine string, lost bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if lost {
		l.names.Insert(machine)
	} else {
		l.names.Delete(machine)
	}
	l.gauge.Set(float64(l.names.Len()))
}
