package kube

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

const maxPastBindings = 8

// pastBindings is the Machine's history once it is bound to this key.
func pastBindings(m *v1alpha1.Machine, key v1alpha1.Fingerprint) []v1alpha1.PastBinding {
	past := m.Status.PastBindings
	if m.Status.Binding != nil && !m.BoundTo(key) {
		past = append(slices.Clip(past), v1alpha1.PastBinding{
			Fingerprint: m.Status.Binding.Fingerprint, Until: metav1.Now(), ReplacedBy: chooser(m, key),
		})
	}
	return past[max(len(past)-maxPastBindings, 0):]
}

// Choice is the value of KeyChosenByAnnotation. It names the key, so that a later choice
// by other means is not put down to this user.
func Choice(user string, key v1alpha1.Fingerprint) string { return string(key) + " " + user }

func chooser(m *v1alpha1.Machine, key v1alpha1.Fingerprint) string {
	if user, ok := strings.CutPrefix(m.Annotations[v1alpha1.KeyChosenByAnnotation], Choice("", key)); ok {
		return user
	}
	return ""
}
