package membership_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/policy/membership"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// cluster makes a Node for each word: a state, and then +NoSchedule, +NoExecute, +new or +exempt.
func cluster(words string) (membership.Facts, []*corev1.Node) {
	raw, b := fixture.RecordedLog("A").Bytes(), fixture.RecordedLog("A").Boot()
	at := func(pcr, place int) v1alpha1.Digest { return v1alpha1.Digest(b[pcr][place].String()) }
	file := func(name string) v1alpha1.Digest { return v1alpha1.Digest(fixture.RecordedFile("A", name)) }
	measured := &v1alpha1.Measurements{
		Loaders: []v1alpha1.Loaders{{Shim: at(4, 2), GRUB: at(4, 3)}}, Kernels: []v1alpha1.Kernel{{Digest: at(4, 4), File: file("vmlinuz"), Initramfs: file("initrd")}},
	}
	now, record := time.Now(), evidence.Record(fixture.Must(evidence.ParseLog(raw)), raw)
	f := membership.Facts{
		Spec: v1alpha1.Nodes{Mode: v1alpha1.NodesEnforce, MaxTainted: new(intstr.FromInt32(2))}, Now: now, BrokersSince: now.Add(-time.Hour),
		Rules:   release.RulesOf(&v1alpha1.TrustedExecutionCluster{}, []bootpolicy.Image{{Name: "a", Measurements: measured}}),
		Holders: map[string]*v1alpha1.Machine{}, Heard: map[string]time.Time{},
	}
	var nodes []*corev1.Node
	for i, word := range strings.Fields(words) {
		parts, name := strings.Split(word, "+"), string(rune('a'+i))
		node, m := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, machine(name, name)
		m.Spec.State.MayJoin, m.Spec.State.Revoked, m.Status.LastBoot, m.Status.Heartbeat = m.Holder(), parts[0] == "failing", record, &v1alpha1.Heartbeat{}
		switch f.Holders[name], f.Heard[name] = m, now.Add(-17*time.Minute); parts[0] {
		case "silent":
			f.Heard[name] = now.Add(-18 * time.Minute)
		case "unlocked":
			m.Status.Heartbeat = nil
		case "unlinked":
			delete(f.Holders, name)
		}
		for _, part := range parts[1:] {
			switch part {
			case "exempt":
				node.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
			case "new":
				node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: v1alpha1.UnattestedTaint, Effect: corev1.TaintEffectNoSchedule})
			default:
				node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: v1alpha1.UnattestedTaint, Value: parts[0], Effect: corev1.TaintEffect(part)})
			}
		}
		nodes = append(nodes, node)
	}
	return f, nodes
}

func TestPlan(t *testing.T) {
	evict := func(f *membership.Facts) { f.Spec.Evict = true }
	for name, c := range map[string]struct {
		have, want string
		change     func(*membership.Facts)
	}{
		"those that pass are cleared":       {have: "passing+NoSchedule+NoExecute unlocked+new", want: "passing unlocked"},
		"the cap":                           {have: "failing failing failing", want: "failing+NoSchedule failing+NoSchedule failing"},
		"a taint stays where it is":         {have: "failing failing failing+NoSchedule", want: "failing+NoSchedule failing failing+NoSchedule"},
		"failing comes before silent":       {have: "silent+NoSchedule unlinked+NoSchedule failing", want: "silent+NoSchedule unlinked failing+NoSchedule"},
		"new Nodes are outside the cap":     {have: "unlinked+new silent+new failing failing", want: "unlinked+new silent+new failing+NoSchedule failing+NoSchedule"},
		"the exempt are never tainted":      {have: "failing+exempt+NoSchedule unlinked+exempt+new", want: "failing unlinked"},
		"only failure evicts":               {"failing silent+NoSchedule+NoExecute", "failing+NoSchedule+NoExecute silent+NoSchedule", evict},
		"the default cap is a fifth":        {strings.Repeat("failing ", 6), "failing+NoSchedule failing+NoSchedule failing failing failing failing", func(f *membership.Facts) { f.Spec.MaxTainted = nil }},
		"an audit taints nobody":            {"failing+NoSchedule unlinked+new", "failing unlinked", func(f *membership.Facts) { f.Spec.Mode = v1alpha1.NodesAudit }},
		"nor does an outage, or clear them": {"failing silent failing+NoSchedule", "failing silent failing+NoSchedule", func(f *membership.Facts) { evict(f); f.BrokersSince = time.Time{} }},
		"after it, the silent have time":    {"failing silent", "failing+NoSchedule silent", func(f *membership.Facts) { f.BrokersSince = f.Now.Add(-time.Minute) }},
		"a lost Lease is silence":           {"passing", "silent+NoSchedule", func(f *membership.Facts) { clear(f.Heard) }},
		"a word that is withdrawn":          {"passing", "failing+NoSchedule", func(f *membership.Facts) { f.Holders["a"].Spec.State.MayJoin = "" }},
	} {
		f, nodes := cluster(c.have)
		if c.change != nil {
			c.change(&f)
		}
		var got []string
		for _, s := range f.Plan(nodes) {
			word := string(s.State)
			for _, taint := range s.Taints {
				if taint.Value == "" {
					taint.Effect = "new"
				}
				word += "+" + string(taint.Effect)
			}
			got = append(got, word)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestARestoreLeavesTheLabelAsItIs(t *testing.T) {
	f, nodes := cluster("passing passing")
	nodes[0].Labels = map[string]string{v1alpha1.AttestedLabel: "true"}
	for _, m := range f.Holders {
		m.Status.LastBoot, m.Status.Heartbeat = nil, nil
	}
	if plan := f.Plan(nodes); plan[0].Labels()[v1alpha1.AttestedLabel] != "true" || plan[1].Attested {
		t.Fatal(plan)
	}
}
