package kube_test

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

func TestATransitionTimeMovesOnlyWithTheStatus(t *testing.T) {
	old := metav1.Condition{Type: string(v1alpha1.Attested), Status: metav1.ConditionFalse, Reason: "Old", LastTransitionTime: metav1.Unix(1, 0)}
	for _, ok := range []bool{false, true} {
		have, want := kube.Conditions([]metav1.Condition{{Type: "Another"}, old}, 7,
			kube.Finding{Type: v1alpha1.Attested, OK: ok, Reason: "New", Message: strings.Repeat("line\n", 9000)})
		c := want[0]
		if !slices.Equal(have, []metav1.Condition{old}) || (c.LastTransitionTime != old.LastTransitionTime) != ok || (c.Status == metav1.ConditionTrue) != ok || c.ObservedGeneration != 7 {
			t.Errorf("%v became %s at %v", have, c.Status, c.LastTransitionTime)
		}
		if len(c.Message) > 32768 || strings.Contains(c.Message, "\n") {
			t.Error("the message is not one line that the API server takes")
		}
	}
}

func TestAChildKeepsItsFirstControllerAndEachOwnerOnce(t *testing.T) {
	child := &corev1.Secret{}
	machine, cluster := &v1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{UID: "machine"}}, &kube.Cluster{ObjectMeta: metav1.ObjectMeta{UID: "cluster"}}
	for range 2 {
		kube.SetOwner(child, machine)
		kube.SetOwner(child, cluster)
	}
	if refs := child.OwnerReferences; len(refs) != 2 || !metav1.IsControlledBy(child, machine) || refs[1].Controller != nil || v1alpha1.AdoptedBy(child) != "cluster" {
		t.Errorf("%+v", child.ObjectMeta)
	}
}
