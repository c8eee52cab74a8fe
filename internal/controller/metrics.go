package controller

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/report"
)

var (
	machinesDesc = prometheus.NewDesc("tec_machines", "Machines, by the outcome of their last request for a key.", []string{"namespace", "state"}, nil)
	strandedDesc = prometheus.NewDesc("tec_machines_stranded", "Machines that have had their key, and whose next boot would be refused.", []string{"namespace"}, nil)
	imagesDesc   = prometheus.NewDesc("tec_images", "ApprovedImages, by how far their measuring has come.", []string{"namespace", "state"}, nil)
	lostDesc     = prometheus.NewDesc("tec_keys_lost", "Machines whose key Secret is gone or holds another key.", []string{"namespace"}, nil)
	retainedDesc = prometheus.NewDesc("tec_keys_retained", "Deleted or replaced disk keys that are retained.", []string{"namespace"}, nil)
	fullDesc     = prometheus.NewDesc("tec_retention_full", "1 while so many keys are retained that no node can enrol.", []string{"namespace"}, nil)
	backupDesc   = prometheus.NewDesc("tec_backup_last_success_timestamp_seconds", "When the last automatic backup was taken, or 0.", []string{"namespace"}, nil)
	failingDesc  = prometheus.NewDesc("tec_backup_failing", "1 while automatic backups fail.", []string{"namespace"}, nil)
	nodesDesc    = prometheus.NewDesc("tec_nodes", "Nodes that are not exempt, by what attestation says of them.", []string{"namespace", "state"}, nil)
	sourcesDesc  = prometheus.NewDesc("tec_sources_not_ready", "ImageSources whose latest image is not approved, or that cannot poll.", []string{"namespace"}, nil)
	waitingDesc  = prometheus.NewDesc("tec_attestation_keys_waiting", "AttestationKeys that wait for an administrator.", []string{"namespace"}, nil)
)

// census counts each running operator's cache, by its namespace, at the time of a scrape.
type census struct{ caches sync.Map }

var counted = &census{}

func init() { metrics.Registry.MustRegister(counted) }

// include counts a namespace until ctx ends. Only the leader runs it, so that a sum
// over replicas counts each object once.
func (c *census) include(ctx context.Context, namespace string, cache client.Reader) {
	c.caches.Store(namespace, &cache)
	<-ctx.Done()
	c.caches.CompareAndDelete(namespace, &cache)
}

func (*census) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{machinesDesc, strandedDesc, imagesDesc, lostDesc, retainedDesc, fullDesc, backupDesc, failingDesc, nodesDesc, sourcesDesc, waitingDesc} {
		out <- desc
	}
}

func (c *census) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	for key, value := range c.caches.Range {
		namespace, cache := key.(string), *value.(*client.Reader) //nolint:forcetypeassert // as include stored them
		peek := func(ctx context.Context, list client.ObjectList, _ ...client.ListOption) error {
			return cache.List(ctx, list, client.UnsafeDisableDeepCopy)
		}
		all, err := fleet.Read(ctx, peek)
		if err != nil {
			continue // no figure is better than a zero
		}
		for _, state := range report.MachineStates {
			out <- gauge(machinesDesc, all.Machines, func(m *v1alpha1.Machine) bool { return report.StateOfMachine(m) == state }, namespace, string(state))
		}
		for _, state := range report.ImageStates {
			out <- gauge(imagesDesc, all.Images, func(a *v1alpha1.ApprovedImage) bool { return report.StateOfImage(a) == state }, namespace, string(state))
		}
		out <- gauge(strandedDesc, all.Machines, report.Stranded, namespace)
		out <- gauge(lostDesc, all.Machines, report.KeyLost, namespace)
		out <- gauge(waitingDesc, all.AttestationKeys, (*v1alpha1.AttestationKey).Waits, namespace)
		if sources, err := fleet.ReadSources(ctx, peek); err == nil {
			out <- gauge(sourcesDesc, sources, func(s *v1alpha1.ImageSource) bool {
				return meta.IsStatusConditionFalse(s.Status.Conditions, string(v1alpha1.Ready))
			}, namespace)
		}
		if all.Cluster != nil {
			collectRecovery(out, all.Cluster)
			for _, state := range v1alpha1.NodeStates {
				count := cmp.Or(all.Cluster.Status.Nodes, &v1alpha1.NodesStatus{}).States[state]
				out <- prometheus.MustNewConstMetric(nodesDesc, prometheus.GaugeValue, float64(count), namespace, string(state))
			}
		}
	}
}

func collectRecovery(out chan<- prometheus.Metric, c *kube.Cluster) {
	out <- prometheus.MustNewConstMetric(retainedDesc, prometheus.GaugeValue, float64(c.Status.RetainedKeys), c.Namespace)
	out <- gauge(fullDesc, []*kube.Cluster{c}, func(c *kube.Cluster) bool { return c.RetentionFull() != nil }, c.Namespace)
	out <- gauge(failingDesc, []*kube.Cluster{c}, func(c *kube.Cluster) bool {
		return meta.IsStatusConditionFalse(c.Status.Conditions, string(v1alpha1.BackedUp))
	}, c.Namespace)
	if last := cmp.Or(c.Status.LastBackup, &v1alpha1.StoredBackup{}); c.Spec.Recovery.URL != "" {
		out <- prometheus.MustNewConstMetric(backupDesc, prometheus.GaugeValue, float64(max(last.Time.Unix(), 0)), c.Namespace)
	}
}

func gauge[T any](desc *prometheus.Desc, items []*T, counts func(*T) bool, labels ...string) prometheus.Metric {
	n := 0.0
	for _, item := range items {
		if counts(item) {
			n++
		}
	}
	return prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, n, labels...)
}
