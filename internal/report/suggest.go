package report

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	yamlv3 "go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
)

// Suggestion is the least that a boot policy lacks to admit one boot.
type Suggestion struct {
	// Added is empty if the boot is approved as it is.
	Added []bootpolicy.Allowance
	// Explanation is that of the boot once they are added.
	Explanation Explanation
	cluster     *kube.Cluster
}

// Suggest only ever adds entries to lists, so it turns no protection off. It fails if that is not enough.
func (c Case) Suggest() (Suggestion, error) {
	c.Cluster = c.Cluster.DeepCopy()
	s := Suggestion{cluster: c.Cluster}
	// One round is nearly always enough. The last one is the proof.
	for grown := true; grown; {
		s.Explanation, grown = c.Explain(), false
		for _, d := range s.Explanation.Differences {
			for _, a := range d.Allowances {
				if a.AddTo(&c.Cluster.Spec.BootPolicy) {
					s.Added, grown = append(s.Added, a), true
				}
			}
		}
	}
	if !s.Explanation.Allowed {
		return s, errors.New("no addition to the boot policy admits this boot: " + s.Explanation.Message)
	}
	return s, nil
}

// Manifest is the cluster object's profile and boot policy, with the additions, and each one's risk above it. It
// keeps the entries that were there, since whoever applies a list replaces it.
func (s Suggestion) Manifest() ([]byte, error) {
	type spec struct {
		Profile    v1alpha1.Profile    `json:"profile,omitempty"`
		BootPolicy v1alpha1.BootPolicy `json:"bootPolicy"`
	}
	head, err := yaml.Marshal(struct {
		metav1.TypeMeta `json:",inline"`
		Metadata        metav1.ObjectMeta `json:"metadata"`
		Spec            spec              `json:"spec"`
	}{
		metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: v1alpha1.ClusterKind},
		metav1.ObjectMeta{Name: cmp.Or(s.cluster.Name, "cluster")}, spec{s.cluster.Spec.Profile, s.cluster.Spec.BootPolicy},
	})
	var document yamlv3.Node
	if err = errors.Join(err, yamlv3.Unmarshal(head, &document)); err != nil {
		return nil, fmt.Errorf("writing the manifest: %w", err)
	}
	policy := member(member(document.Content[0], "spec"), "bootPolicy")
	// Additions are the last of their lists.
	counted := map[bootpolicy.List]int{}
	for _, a := range slices.Backward(s.Added) {
		entries := member(policy, string(a.List)).Content
		counted[a.List]++
		entries[len(entries)-counted[a.List]].HeadComment = a.Risk
	}
	var out bytes.Buffer
	encoder := yamlv3.NewEncoder(&out)
	encoder.SetIndent(2)
	err = errors.Join(encoder.Encode(&document), encoder.Close())
	return out.Bytes(), err
}

// member is the value of a key that the mapping has.
func member(mapping *yamlv3.Node, key string) *yamlv3.Node {
	return mapping.Content[slices.IndexFunc(mapping.Content, func(n *yamlv3.Node) bool { return n.Value == key })+1]
}
