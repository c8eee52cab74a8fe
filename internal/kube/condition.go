package kube

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/text"
)

const (
	maxMessage = 2000
	// maxLongMessage is within what the API allows.
	maxLongMessage = 32000
)

// Finding is the content of a condition.
type Finding struct {
	Type    v1alpha1.ConditionType
	OK      bool
	Reason  v1alpha1.Reason
	Message string
	// Unknown, in place of OK, says that it cannot be told.
	Unknown bool
	// Long allows for a message that lists names.
	Long bool
}

// Ready is the first of the findings that is not OK, under that type. If all are, it has the message.
func Ready(message string, needed ...Finding) Finding {
	for _, f := range needed {
		if !f.OK {
			f.Type = v1alpha1.Ready
			return f
		}
	}
	return Finding{Type: v1alpha1.Ready, OK: true, Reason: v1alpha1.ReasonReady, Message: message}
}

// Conditions returns the findings as conditions, and beside them the existing
// conditions of those types, to compare. A transition time moves only with the status.
func Conditions(existing []metav1.Condition, generation int64, findings ...Finding) (have, want []metav1.Condition) {
	for _, f := range findings {
		limit := maxMessage
		if f.Long {
			limit = maxLongMessage
		}
		c := metav1.Condition{
			Type: string(f.Type), Status: metav1.ConditionFalse, Reason: string(f.Reason),
			Message: text.Line(f.Message, limit), ObservedGeneration: generation,
			LastTransitionTime: metav1.Now().Rfc3339Copy(),
		}
		if f.OK {
			c.Status = metav1.ConditionTrue
		} else if f.Unknown {
			c.Status = metav1.ConditionUnknown
		}
		if old := FindCondition(existing, f.Type); old != nil {
			have = append(have, *old)
			if old.Status == c.Status {
				c.LastTransitionTime = old.LastTransitionTime
			}
		}
		want = append(want, c)
	}
	return have, want
}

// FindCondition returns the condition of that type, or nil.
func FindCondition(conditions []metav1.Condition, kind v1alpha1.ConditionType) *metav1.Condition {
	return meta.FindStatusCondition(conditions, string(kind))
}

// ReasonOf is the reason of the condition of that type, or "".
func ReasonOf(conditions []metav1.Condition, kind v1alpha1.ConditionType) v1alpha1.Reason {
	if c := FindCondition(conditions, kind); c != nil {
		return v1alpha1.Reason(c.Reason)
	}
	return ""
}
