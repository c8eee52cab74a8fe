package nodes

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/membership"
)

// A pass writes every taint and so many labels, so many at a time. The next plans anew, and approves whatever has come meanwhile.
const batch, writers = 1000, 16

// A kubelet changes its Node at will, but neither its taints nor our labels. So no write here depends on
// the Node's resourceVersion, or a failing kubelet could keep it from ever succeeding.

// change is a patch of a Node.
type change struct {
	node  string
	patch client.Patch
}

// relabel gives the Node these labels in place of those of ours that it has. It is nil if they are the same.
func relabel(node *corev1.Node, want labels.Set) *change {
	ours := []string{v1alpha1.AttestedLabel, v1alpha1.NodeStateLabel, v1alpha1.NodeImageLabel}
	if !slices.ContainsFunc(ours, func(key string) bool { return node.Labels[key] != want[key] }) {
		return nil
	}
	set := map[string]*string{}
	for _, key := range ours {
		if set[key] = nil; want.Has(key) {
			set[key] = new(want[key])
		}
	}
	return &change{node.Name, kube.LabelPatch(node.UID, set)}
}

// retaint does the same for taints, on the condition that no other has come or gone.
func retaint(node *corev1.Node, want []corev1.Taint) *change {
	have := slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t corev1.Taint) bool { return !membership.IsOurs(t) })
	if slices.EqualFunc(have, want, func(a, b corev1.Taint) bool { return a.Value == b.Value && a.Effect == b.Effect }) {
		return nil
	}
	return &change{node.Name, kube.JSONPatch(
		kube.Operation{Op: "test", Path: "/metadata/uid", Value: node.UID}, kube.Operation{Op: "test", Path: "/spec/taints", Value: node.Spec.Taints},
		kube.Operation{Op: "add", Path: "/spec/taints", Value: append(slices.DeleteFunc(slices.Clone(node.Spec.Taints), membership.IsOurs), want...)})}
}

// send gives the Node's new version. A patch whose condition fails is Invalid.
func (r *reconciler) send(ctx context.Context, c *change) (*corev1.Node, error) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: c.node}}
	err := r.Live.Patch(ctx, node, c.patch)
	if apierrors.IsInvalid(err) {
		err = apierrors.NewConflict(corev1.Resource("nodes"), c.node, err)
	}
	return node, err
}

// mark writes what differs from the plan. Taints go before others come, so that
// the cap holds at every moment, and both before the labels.
func (r *reconciler) mark(ctx context.Context, c *kube.Cluster, nodes []*corev1.Node, plan []membership.Standing) (more bool, _ error) {
	var lifted, tainted, labelled []*change
	for i, node := range nodes {
		if c := retaint(node, plan[i].Taints); c != nil && plan[i].Taints == nil {
			lifted = append(lifted, c)
		} else if c != nil {
			tainted = append(tainted, c)
		}
		if c := relabel(node, plan[i].Labels()); c != nil {
			labelled = append(labelled, c)
		}
	}
	if len(lifted)+len(tainted)+len(labelled) > 0 {
		// Only status.nodes has the marks taken off again, and the cache may show one that an old etcd lacks.
		var now kube.Cluster
		if err := r.Live.Get(ctx, r.Live.Key(c.Name), &now); err != nil || now.Status.Nodes == nil {
			return false, err // its change brings us back
		}
	}
	for _, changes := range [][]*change{lifted, tainted, labelled[:min(len(labelled), batch)]} {
		var group errgroup.Group
		group.SetLimit(writers)
		written := make([]*corev1.Node, len(changes))
		for i := range written {
			group.Go(func() (err error) { written[i], err = r.send(ctx, changes[i]); return err })
		}
		failed := group.Wait()
		for _, node := range written {
			if node.ResourceVersion != "" {
				failed = cmp.Or(failed, r.AwaitCached(ctx, node))
			}
		}
		if failed != nil {
			return true, failed
		}
	}
	return len(labelled) > batch, nil
}
