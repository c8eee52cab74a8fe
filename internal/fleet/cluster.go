package fleet

import (
	"cmp"
	"context"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// Active picks the one cluster object that counts, or nil. One that holds our
// finalizer keeps its place until it lets go, so a newcomer never displaces it.
func Active(clusters []kube.Cluster) *kube.Cluster {
	clusters = slices.DeleteFunc(slices.Clone(clusters), func(c kube.Cluster) bool {
		return c.DeletionTimestamp != nil && !Claimed(&c)
	})
	if len(clusters) == 0 {
		return nil
	}
	// A copy of a manifest can bring the finalizer along, but never the status.
	rank := func(c *kube.Cluster) int {
		switch {
		case Claimed(c) && c.Status.Established:
			return 0
		case kube.ReasonOf(c.Status.Conditions, v1alpha1.Installed) == v1alpha1.ReasonInstallationCompleted:
			return 1 // inherited, or its finalizer was edited out
		case Claimed(c):
			return 2
		}
		return 3
	}
	return new(slices.MinFunc(clusters, func(a, b kube.Cluster) int {
		return cmp.Or(cmp.Compare(rank(&a), rank(&b)), v1alpha1.Older(&a, &b))
	}))
}

// Claimed reports whether the cluster object has our finalizer.
func Claimed(c *kube.Cluster) bool {
	return controllerutil.ContainsFinalizer(c, v1alpha1.ClusterFinalizer)
}

// TakesMachines reports whether the cluster object may be given a Machine or an
// AttestationKey. It may be nil.
func TakesMachines(c *kube.Cluster) bool {
	return c != nil && c.DeletionTimestamp == nil && Claimed(c) && c.Status.Established
}

// Owner returns the active cluster object, or nil if there is none or it is being deleted. Like
// Pass.Confirm, it is called after the child has been read.
func Owner(ctx context.Context, p *kube.Pass) (*kube.Cluster, error) {
	active, err := ReadCluster(ctx, p.ListCached)
	if err == nil && p.IsLive() {
		if active != nil {
			var fresh kube.Cluster
			if found, err := p.Get(ctx, active.Name, &fresh); err != nil {
				return nil, err
			} else if found && TakesMachines(&fresh) {
				return &fresh, nil
			}
		}
		active, err = ReadCluster(ctx, p.List)
	}
	if err != nil || active == nil || active.DeletionTimestamp != nil {
		return nil, err
	}
	return active, nil
}

// AdoptionChanged passes the events of a cluster object that can change who is adopted,
// who is migrated, whether keys go to a Trustee, or what a rotation waits for.
var AdoptionChanged = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	before, okBefore := e.ObjectOld.(*kube.Cluster)
	after, okAfter := e.ObjectNew.(*kube.Cluster)
	return !okBefore || !okAfter || before.UID != after.UID || before.Spec.UsesTrustee() != after.Spec.UsesTrustee() ||
		Claimed(before) != Claimed(after) || TakesMachines(before) != TakesMachines(after) || UpToDate(before) != UpToDate(after) ||
		len(before.Spec.Recovery.Recipients) != len(after.Spec.Recovery.Recipients)
}}

// ReadCluster gives the active cluster object, or nil.
func ReadCluster(ctx context.Context, list kube.Lister) (*kube.Cluster, error) {
	var clusters v1alpha1.TrustedExecutionClusterList
	err := list(ctx, &clusters)
	return Active(clusters.Items), err
}
