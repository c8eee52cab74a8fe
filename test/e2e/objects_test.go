package e2e

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func must[T any](value T, err error) T { return fixture.Must(value, err) }

func (e *env) must(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

func (e *env) await(check func() error) {
	e.Helper()
	harness.Patience(*patience).Await(e.T, check)
}

func (e *env) contains(s string, words ...string) {
	e.Helper()
	if word := missing(s, words...); word != "" {
		e.Fatalf("%q is missing from: %s", word, s)
	}
}

func (e *env) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Namespace: e.ns}
}

func (e *env) image(name, reference string) *v1alpha1.ApprovedImage {
	return &v1alpha1.ApprovedImage{ObjectMeta: e.meta(name), Spec: v1alpha1.ApprovedImageSpec{Image: reference}}
}

func (e *env) machine(id string) *v1alpha1.Machine {
	return &v1alpha1.Machine{ObjectMeta: e.meta("machine-" + id), Spec: v1alpha1.MachineSpec{ID: id}}
}

func (e *env) ak(name, id string, tpm *fixture.SoftTPM) *v1alpha1.AttestationKey {
	return &v1alpha1.AttestationKey{ObjectMeta: e.meta(name), Spec: v1alpha1.AttestationKeySpec{PublicKey: tpm.PEM(), UUID: id}}
}

func (e *env) secret(name string) *corev1.Secret { return &corev1.Secret{ObjectMeta: e.meta(name)} }
func (e *env) configMap(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: e.meta(name)}
}

func (e *env) create(objects ...client.Object) {
	e.Helper()
	for _, obj := range objects {
		e.must(cp.Client.Create(e.ctx, obj))
	}
}

func (e *env) read(obj client.Object) error {
	return cp.Client.Get(e.ctx, client.ObjectKeyFromObject(obj), obj)
}

// get reads an object that must exist.
func get[O client.Object](e *env, obj O) O {
	e.Helper()
	e.must(e.read(obj))
	return obj
}

func list[L client.ObjectList](e *env, into L) L {
	e.Helper()
	e.must(cp.Client.List(e.ctx, into, client.InNamespace(e.ns)))
	return into
}

func (e *env) patch(obj client.Object, merge string) {
	e.Helper()
	e.must(cp.Client.Patch(e.ctx, obj, client.RawPatch(types.MergePatchType, []byte(merge))))
}

func (e *env) delete(obj client.Object, options ...client.DeleteOption) {
	e.Helper()
	e.must(cp.Client.Delete(e.ctx, obj, options...))
}

// until reads obj until ok is true of it.
func (e *env) until(obj client.Object, what string, ok func() bool) {
	e.Helper()
	e.await(func() error {
		if err := e.read(obj); err != nil {
			return err
		}
		if !ok() {
			return fmt.Errorf("%s %s is not %s: %+v", kube.KindOf(obj), obj.GetName(), what, obj)
		}
		return nil
	})
}

func (e *env) awaitGone(objects ...client.Object) {
	e.Helper()
	for _, obj := range objects {
		e.await(func() error {
			if err := e.read(obj); !apierrors.IsNotFound(err) {
				return errors.Join(err, fmt.Errorf("%s %s is still there, with the finalizers %v", kube.KindOf(obj), obj.GetName(), obj.GetFinalizers()))
			}
			return nil
		})
	}
}

func conditionsOf(obj client.Object) []metav1.Condition {
	return reflect.ValueOf(obj).Elem().FieldByName("Status").FieldByName("Conditions").Interface().([]metav1.Condition)
}

// awaitReason waits for a condition with that reason and those words, and returns its message.
func (e *env) awaitReason(obj client.Object, kind v1alpha1.ConditionType, reason v1alpha1.Reason, words ...string) string {
	e.Helper()
	var c *metav1.Condition
	e.await(func() error {
		if err := e.read(obj); err != nil {
			return err
		}
		if c = kube.FindCondition(conditionsOf(obj), kind); c == nil || c.Reason != string(reason) || missing(c.Message, words...) != "" {
			return fmt.Errorf("%s of %s is %+v; want %s with %q", kind, obj.GetName(), c, reason, words)
		}
		return nil
	})
	positive := []v1alpha1.Reason{
		v1alpha1.ReasonInstallationCompleted, v1alpha1.ReasonAddressFound, v1alpha1.ReasonImageCommitted,
		v1alpha1.ReasonMachineCreated, v1alpha1.ReasonKeyPresent, v1alpha1.ReasonKeyReleased,
		v1alpha1.ReasonInStep, v1alpha1.ReasonAllMachinesServed,
	}
	if (c.Status == metav1.ConditionTrue) != slices.Contains(positive, reason) || c.ObservedGeneration == 0 {
		e.Fatalf("the condition contradicts its reason, or has no generation: %+v", c)
	}
	return c.Message
}

func (e *env) approve(name, reference string) *v1alpha1.ApprovedImage {
	e.Helper()
	image := e.image(name, reference)
	e.create(image)
	e.awaitReason(image, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)
	return image
}

func (e *env) awaitEvent(about string, reason v1alpha1.Reason) (message string) {
	e.Helper()
	e.await(func() error {
		for _, event := range list(e, &corev1.EventList{}).Items {
			if event.InvolvedObject.Name == about && event.Reason == string(reason) && event.Type == corev1.EventTypeWarning {
				message = event.Message
				return nil
			}
		}
		return fmt.Errorf("%s has no warning %s", about, reason)
	})
	return message
}

func (e *env) audit() *harness.Audit { return must(cp.Audit(e.ns)) }

func writes(a *harness.Audit) []harness.Request {
	return slices.DeleteFunc(must(a.Requests()), func(r harness.Request) bool { return !r.Write() || r.Resource == "leases" })
}

// settle waits until the components have tried no write for a while.
func (e *env) settle() {
	e.Helper()
	e.await(func() error {
		a := e.audit()
		time.Sleep(time.Second)
		if w := writes(a); len(w) > 0 {
			return fmt.Errorf("still writing: %v", w)
		}
		return nil
	})
}
