package e2e

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// Until reads obj until ok is true of it.
func (e *Env) Until(obj client.Object, what string, ok func() bool) {
	e.Helper()
	e.Await(func() error {
		if err := e.Read(obj); err != nil {
			return err
		}
		if !ok() {
			return fmt.Errorf("%s %s is not %s: %+v", kube.KindOf(obj), obj.GetName(), what, obj)
		}
		return nil
	})
}

// AwaitGone waits until none of the objects exists.
func (e *Env) AwaitGone(objects ...client.Object) {
	e.Helper()
	for _, obj := range objects {
		e.Await(func() error {
			if err := e.Read(obj); !apierrors.IsNotFound(err) {
				return errors.Join(err, fmt.Errorf("%s %s is still there, with the finalizers %v", kube.KindOf(obj), obj.GetName(), obj.GetFinalizers()))
			}
			return nil
		})
	}
}

// ConditionsOf returns the conditions of any of our kinds.
func ConditionsOf(obj client.Object) []metav1.Condition {
	return reflect.ValueOf(obj).Elem().FieldByName("Status").FieldByName("Conditions").Interface().([]metav1.Condition) //nolint:forcetypeassert // each of our kinds has them
}

// AwaitReason waits for a condition with that reason and those words, and returns its message.
func (e *Env) AwaitReason(obj client.Object, kind v1alpha1.ConditionType, reason v1alpha1.Reason, words ...string) string {
	e.Helper()
	var c *metav1.Condition
	e.Await(func() error {
		if err := e.Read(obj); err != nil {
			return err
		}
		if c = kube.FindCondition(ConditionsOf(obj), kind); c == nil || c.Reason != string(reason) || Missing(c.Message, words...) != "" {
			return fmt.Errorf("%s of %s is %+v; want %s with %q", kind, obj.GetName(), c, reason, words)
		}
		return nil
	})
	positive := []v1alpha1.Reason{
		v1alpha1.ReasonInstallationCompleted, v1alpha1.ReasonAddressFound, v1alpha1.ReasonImageCommitted,
		v1alpha1.ReasonMachineCreated, v1alpha1.ReasonKeyPresent, v1alpha1.ReasonKeyReleased,
		v1alpha1.ReasonInStep, v1alpha1.ReasonAllMachinesServed, v1alpha1.ReasonUpToDate,
		v1alpha1.ReasonBackupStored, v1alpha1.ReasonRotated, v1alpha1.ReasonOpen, v1alpha1.ReasonProtectionsOn, v1alpha1.ReasonReady, v1alpha1.ReasonSettingsUsable,
		v1alpha1.ReasonAllPass,
	}
	if (c.Status == metav1.ConditionTrue) != slices.Contains(positive, reason) || c.ObservedGeneration == 0 {
		e.Fatalf("the condition contradicts its reason, or has no generation: %+v", c)
	}
	return c.Message
}

// Approve creates an ApprovedImage, and waits until it is committed.
func (e *Env) Approve(name, reference string) *v1alpha1.ApprovedImage {
	e.Helper()
	image := e.Image(name, reference)
	e.Create(image)
	e.AwaitReason(image, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)
	return image
}

// AwaitEvent waits for a warning about the named object, and returns its message.
func (e *Env) AwaitEvent(about string, reason v1alpha1.Reason) (message string) {
	e.Helper()
	e.Await(func() error {
		for _, event := range List(e, &corev1.EventList{}).Items {
			if event.InvolvedObject.Name == about && event.Reason == string(reason) && event.Type == corev1.EventTypeWarning {
				message = event.Message
				return nil
			}
		}
		return fmt.Errorf("%s has no warning %s", about, reason)
	})
	return message
}
