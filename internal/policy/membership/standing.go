package membership

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/policy/release"
)

// Facts are all that the Nodes' standing rests on. Each is stored, so a restart changes nothing.
type Facts struct {
	Spec     v1alpha1.Nodes
	Rules    *release.Rules
	Vouchers Vouchers
	// Holders has each Node's Machine, and Heard the time of each Machine's last heartbeat, by their names.
	Holders map[string]*v1alpha1.Machine
	Heard   map[string]time.Time
	// BrokersSince is since when a broker has been up without a break, or zero if none is.
	BrokersSince time.Time
	Now          time.Time
}

// Standing is one Node's.
type Standing struct {
	Node    string             `json:"node"`
	Machine string             `json:"machine,omitempty"`
	State   v1alpha1.NodeState `json:"state"`
	// Image is the ApprovedImage that it runs.
	Image   string          `json:"image,omitempty"`
	Reason  v1alpha1.Reason `json:"reason,omitempty"`
	Message string          `json:"message,omitempty"`
	Exempt  bool            `json:"exempt,omitempty"`
	// Attested is its label: it passed when it last attested. Silence leaves that, since a DaemonSet that selects on it would lose its pod.
	Attested bool `json:"attested,omitempty"`
	// Taints are those of ours that it is to have.
	Taints []corev1.Taint `json:"taints,omitempty"`
}

// Passes reports whether nothing speaks against the Node.
func (s Standing) Passes() bool {
	return s.State == v1alpha1.NodePassing || s.State == v1alpha1.NodeUnlocked
}

// Of gives a Machine's standing, with no taints. m is nil for a Node that has none.
func (f Facts) Of(m *v1alpha1.Machine) Standing {
	if m == nil {
		return Standing{State: v1alpha1.NodeUnlinked, Reason: v1alpha1.ReasonNoMachine, Message: "No Machine is this Node. To adopt it, run: tec approve --join MACHINE --node NODE"}
	}
	image, refused := f.Rules.Running(m)
	s := Standing{Node: m.State().Node, Machine: m.Name, State: v1alpha1.NodePassing, Image: image}
	switch refused = cmp.Or(refused, f.Vouchers.Refuse(m)); {
	case refused != nil && refused.Reason == v1alpha1.ReasonNoBootOnRecord:
		s.State, s.Reason, s.Message = v1alpha1.NodeSilent, refused.Reason, refused.Message
	case refused != nil:
		s.State, s.Reason, s.Message, s.Image = v1alpha1.NodeFailing, refused.Reason, refused.Message, ""
	case m.Status.Heartbeat == nil:
		s.State = v1alpha1.NodeUnlocked
	case f.Now.Sub(f.Heard[m.Name]) >= f.Spec.Silence():
		s.State, s.Reason, s.Message = v1alpha1.NodeSilent, v1alpha1.ReasonSilent, "It has missed three heartbeats. Check that it runs \"tec-agent heartbeat\", and reaches the broker."
	}
	s.Attested = refused == nil && m.Status.Heartbeat != nil
	return s
}

// Labels are those of ours that the Node is to have.
func (s Standing) Labels() map[string]string {
	labels := map[string]string{v1alpha1.NodeStateLabel: string(s.State)}
	if s.Attested {
		labels[v1alpha1.AttestedLabel] = "true"
	}
	if s.Image != "" && len(validation.IsValidLabelValue(s.Image)) == 0 {
		labels[v1alpha1.NodeImageLabel] = s.Image
	}
	return labels
}

// IsExempt reports whether the Node is in one of the named groups.
func IsExempt(node *corev1.Node, spec v1alpha1.Nodes) bool {
	return slices.ContainsFunc(spec.ExemptLabels(), func(label string) bool { _, has := node.Labels[label]; return has })
}

// IsOurs picks our taints.
func IsOurs(t corev1.Taint) bool { return t.Key == v1alpha1.UnattestedTaint }

// Plan gives each Node's standing, in the order of the Nodes.
func (f Facts) Plan(nodes []*corev1.Node) []Standing {
	type candidate struct {
		*Standing
		tainted, evicted bool
	}
	plan, candidates := make([]Standing, len(nodes)), []candidate{}
	for i, node := range nodes {
		s := &plan[i]
		if *s = f.Of(f.Holders[node.Name]); s.Reason == v1alpha1.ReasonNoBootOnRecord { // as after a restore
			s.Attested = node.Labels[v1alpha1.AttestedLabel] == "true"
		}
		if s.Node, s.Exempt = node.Name, IsExempt(node, f.Spec); s.Exempt || s.Passes() || f.Spec.Mode != v1alpha1.NodesEnforce {
			continue
		}
		c := candidate{Standing: s}
		for _, t := range node.Spec.Taints {
			if IsOurs(t) && t.Value == "" && t.Effect == corev1.TaintEffectNoSchedule {
				s.Taints = []corev1.Taint{t} // it has never passed, so it has no pods to protect, and takes no place under the cap
			}
			c.tainted, c.evicted = c.tainted || IsOurs(t), c.evicted || (IsOurs(t) && t.Effect == corev1.TaintEffectNoExecute)
		}
		if s.Taints == nil && (c.tainted || f.mayTaint(s)) {
			candidates = append(candidates, c)
		}
	}
	rank := func(c candidate) (n int) {
		if c.State != v1alpha1.NodeFailing {
			n += 2
		}
		if !c.tainted {
			n++
		}
		return n
	}
	slices.SortFunc(candidates, func(a, b candidate) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Node, b.Node)) })
	for _, c := range candidates[:min(len(candidates), f.Spec.TaintLimit(len(nodes)))] {
		c.Taints = []corev1.Taint{{Key: v1alpha1.UnattestedTaint, Value: string(c.State), Effect: corev1.TaintEffectNoSchedule}}
		if f.Spec.Evict && c.State == v1alpha1.NodeFailing && (c.evicted || f.mayTaint(c.Standing)) {
			c.Taints = append(c.Taints, corev1.Taint{Key: v1alpha1.UnattestedTaint, Value: string(c.State), Effect: corev1.TaintEffectNoExecute})
		}
	}
	return plan
}

// mayTaint is false while no node could clear itself, and for a silent one until it has had its time to do so.
func (f Facts) mayTaint(s *Standing) bool {
	return !f.BrokersSince.IsZero() && (s.State != v1alpha1.NodeSilent || f.Now.Sub(f.BrokersSince) >= f.Spec.Silence())
}
