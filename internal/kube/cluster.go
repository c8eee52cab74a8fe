package kube

import (
	"cmp"
	"context"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// Cluster is short for the cluster object.
type Cluster = v1alpha1.TrustedExecutionCluster

// Active picks the one cluster object that counts, or nil. One that holds our
// finalizer keeps its place until it lets go, so a newcomer never displaces it.
func Active(clusters []Cluster) *Cluster {
	clusters = slices.DeleteFunc(slices.Clone(clusters), func(c Cluster) bool {
		return c.DeletionTimestamp != nil && !Claimed(&c)
	})
	if len(clusters) == 0 {
		return nil
	}
	// A copy of a manifest can bring the finalizer along, but never the status.
	rank := func(c *Cluster) int {
		switch {
		case Claimed(c) && c.Status.Established:
			return 0
		case ReasonOf(c.Status.Conditions, v1alpha1.Installed) == v1alpha1.ReasonInstallationCompleted:
			return 1 // inherited, or its finalizer was edited out
		case Claimed(c):
			return 2
		}
		return 3
	}
	return new(slices.MinFunc(clusters, func(a, b Cluster) int {
		return cmp.Or(cmp.Compare(rank(&a), rank(&b)), Older(&a, &b))
	}))
}

// Older orders objects by age, and by name within one second.
func Older(a, b client.Object) int {
	return cmp.Or(a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time), cmp.Compare(a.GetName(), b.GetName()))
}

// Claimed reports whether the cluster object has our finalizer.
func Claimed(c *Cluster) bool { return controllerutil.ContainsFinalizer(c, v1alpha1.ClusterFinalizer) }

// TakesMachines reports whether the cluster object may be given a Machine or an
// AttestationKey. It may be nil.
func TakesMachines(c *Cluster) bool {
	return c != nil && c.DeletionTimestamp == nil && Claimed(c) && c.Status.Established
}

// Cluster returns the active cluster object, or nil if there is none or it is
// being deleted. Like Confirm, it is called after the child has been read.
func (p *Pass) Cluster(ctx context.Context) (*Cluster, error) {
	var list v1alpha1.TrustedExecutionClusterList
	if err := p.ListCached(ctx, &list); err != nil {
		return nil, err
	}
	active := Active(list.Items)
	if p.live {
		if active != nil {
			var fresh Cluster
			found, err := p.Get(ctx, active.Name, &fresh)
			if err != nil {
				return nil, err
			}
			if found && TakesMachines(&fresh) {
				return &fresh, nil
			}
		}
		if err := p.List(ctx, &list); err != nil {
			return nil, err
		}
		active = Active(list.Items)
	}
	if active == nil || active.DeletionTimestamp != nil {
		return nil, nil
	}
	return active, nil
}
