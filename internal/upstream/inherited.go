package upstream

import (
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// Entries are the content of image-pcrs.
type Entries map[string]json.RawMessage

// ReadInherited is Inherited, for the ConfigMap as the pass finds it.
func ReadInherited(ctx context.Context, p *kube.Pass) (Entries, error) {
	var cm corev1.ConfigMap
	_, err := p.Get(ctx, ImagePCRsName, &cm)
	return Inherited(&cm), err
}

// Inherited is what another operator left. Once we have written the ConfigMap it
// has our label, and is only output.
func Inherited(cm *corev1.ConfigMap) Entries {
	if cm.Labels[v1alpha1.RoleLabel] != "" {
		return nil
	}
	return EntriesOf(cm)
}

// EntriesOf reads the ConfigMap.
func EntriesOf(cm *corev1.ConfigMap) (e Entries) {
	_ = json.Unmarshal([]byte(cm.Data[ImagePCRsKey]), &e) // unreadable is as good as empty
	return e
}

// Of returns an image's inherited measurements. An entry that is unreadable, or
// for another reference, gives nil, and the image is measured afresh.
func (e Entries) Of(img *v1alpha1.ApprovedImage) (*v1alpha1.Measurements, *metav1.Time) {
	var head struct {
		Reference string `json:"reference"`
		FirstSeen string `json:"first_seen"`
	}
	// An image that is being measured, or has failed, has no earlier approval.
	if c := kube.FindCondition(img.Status.Conditions, v1alpha1.Committed); c != nil && c.Status != metav1.ConditionTrue {
		return nil, nil
	}
	if json.Unmarshal(e[img.Name], &head) != nil || head.Reference != img.Spec.Image {
		return nil, nil
	}
	m, err := boot.ParseLabel(e[img.Name])
	if err != nil {
		return nil, nil
	}
	if seen, err := time.Parse(time.RFC3339, head.FirstSeen); err == nil {
		return m, new(metav1.NewTime(seen).Rfc3339Copy())
	}
	return m, nil
}
