package report

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// MachineState sums a Machine up for a count.
type MachineState string

// The states of a Machine.
const (
	// Pending has enrolled and never asked for its key.
	Pending  MachineState = "pending"
	Attested MachineState = "attested"
	Refused  MachineState = "refused"
	// Unseen may have a disk, but has not asked this broker for its key.
	Unseen MachineState = "unseen"
)

// MachineStates lists them.
var MachineStates = []MachineState{Attested, Refused, Pending, Unseen}

// StateOfMachine gives a Machine's.
func StateOfMachine(m *v1alpha1.Machine) MachineState {
	switch c := kube.FindCondition(m.Status.Conditions, v1alpha1.Attested); {
	case c != nil && c.Status == metav1.ConditionTrue && len(m.Status.NewTPMs) == 0:
		return Attested
	case c != nil || len(m.Status.NewTPMs) > 0:
		return Refused
	case m.Pending():
		return Pending
	}
	return Unseen
}

// ImageState sums an ApprovedImage up for a count.
type ImageState string

// The states of an image.
const (
	Committed ImageState = "committed"
	Computing ImageState = "computing"
	Failed    ImageState = "failed"
)

// ImageStates lists them.
var ImageStates = []ImageState{Committed, Computing, Failed}

// StateOfImage gives an image's.
func StateOfImage(a *v1alpha1.ApprovedImage) ImageState {
	switch reason := kube.ReasonOf(a.Status.Conditions, v1alpha1.Committed); {
	case a.Status.Signature.Refuses():
		return Failed
	case a.Status.Measurements != nil && a.Status.Standing != v1alpha1.ImageWithheld:
		return Committed
	case reason == v1alpha1.ReasonComputationFailed || reason == v1alpha1.ReasonNoDigestGiven || reason == v1alpha1.ReasonInitramfsUnproven:
		return Failed
	}
	return Computing
}

// KeyLost reports whether a Machine's key Secret is gone or holds another key.
func KeyLost(m *v1alpha1.Machine) bool {
	return kube.ReasonOf(m.Status.Conditions, v1alpha1.KeyReady) == v1alpha1.ReasonKeyLost
}

// Stranded reports whether a Machine has had its key, and its Ready is false.
func Stranded(m *v1alpha1.Machine) bool {
	c := kube.FindCondition(m.Status.Conditions, v1alpha1.Ready)
	return c != nil && c.Status == metav1.ConditionFalse && m.HadKey()
}
