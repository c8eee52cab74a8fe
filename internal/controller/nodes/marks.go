package nodes

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/policy/membership"
)

// A pass writes so many Nodes, so many at a time. The next plans anew, and approves whatever has come meanwhile.
const batch, writers = 500, 16

// marked is the Node with these labels and taints in place of those of ours that it has, or nil if they are the same.
func marked(node *corev1.Node, want labels.Set, taints []corev1.Taint) *corev1.Node {
	ours := []string{v1alpha1.AttestedLabel, v1alpha1.NodeStateLabel, v1alpha1.NodeImageLabel}
	if sameTaints(node, taints) && !slices.ContainsFunc(ours, func(key string) bool { return node.Labels[key] != want[key] }) {
		return nil
	}
	node = node.DeepCopy()
	maps.DeleteFunc(node.Labels, func(key, _ string) bool { return slices.Contains(ours, key) })
	node.Labels, node.Spec.Taints = labels.Merge(node.Labels, want), append(slices.DeleteFunc(node.Spec.Taints, membership.IsOurs), taints...)
	return node
}

func ourTaints(node *corev1.Node) []corev1.Taint {
	return slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t corev1.Taint) bool { return !membership.IsOurs(t) })
}

func sameTaints(node *corev1.Node, want []corev1.Taint) bool {
	return slices.EqualFunc(ourTaints(node), want, func(a, b corev1.Taint) bool { return a.Value == b.Value && a.Effect == b.Effect })
}

// mark writes a batch of the Nodes that differ from the plan. Taints go before others come, so that
// the cap holds at every moment, and both before what changes only a label.
func (r *reconciler) mark(ctx context.Context, nodes []*corev1.Node, plan []membership.Standing) (more bool, _ error) {
	type change struct{ before, after *corev1.Node }
	var lifted, tainted, labelled []change
	for i, node := range nodes {
		switch after := marked(node, plan[i].Labels(), plan[i].Taints); {
		case after == nil:
		case sameTaints(node, plan[i].Taints):
			labelled = append(labelled, change{node, after})
		case plan[i].Taints == nil:
			lifted = append(lifted, change{node, after})
		default:
			tainted = append(tainted, change{node, after})
		}
	}
	left := batch
	for _, changes := range [][]change{lifted, tainted, labelled} {
		var group errgroup.Group
		group.SetLimit(writers)
		for _, c := range changes[:min(len(changes), left)] {
			group.Go(func() error { return r.Live.Change(ctx, c.before, c.after) })
		}
		failed := group.Wait()
		for _, c := range changes[:min(len(changes), left)] {
			failed = cmp.Or(failed, r.AwaitCached(ctx, c.after))
		}
		if left -= len(changes); failed != nil || left < 0 {
			return true, failed
		}
	}
	return false, nil
}
