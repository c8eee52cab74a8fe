package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/text"
)

// KindOf is the kind of a typed object, which a client leaves out of TypeMeta.
func KindOf(obj runtime.Object) string {
	if kind := obj.GetObjectKind().GroupVersionKind().Kind; kind != "" {
		return kind
	}
	return reflect.TypeOf(obj).Elem().Name()
}

func describe(obj runtime.Object, name string) string { return KindOf(obj) + " " + name }

// Object is a pointer to a typed object.
type Object[T any] interface {
	*T
	client.Object
}

// Edit changes a copy of obj and, if that differs, patches the object on the
// condition that it has not changed since it was read. obj is updated only once
// the patch has succeeded, so a failed one is never mistaken for done.
//
// This is for finalizers and owner references, where server-side apply could not
// remove what another manager, or an earlier operator, had added.
func Edit[T any, P Object[T]](ctx context.Context, p *Pass, obj P, change func(P)) error {
	edited := obj.DeepCopyObject().(P) //nolint:forcetypeassert // a copy has its original's type
	change(edited)
	if equality.Semantic.DeepEqual(obj, edited) {
		return nil
	}
	c, err := p.Live()
	if err != nil {
		return err
	}
	if err = c.Change(ctx, obj, edited); apierrors.IsNotFound(err) {
		return errGone
	} else if err != nil {
		return fmt.Errorf("patching %s: %w", describe(obj, obj.GetName()), err)
	}
	*obj = *edited
	return nil
}

// Adopt is Edit that also makes obj the owner's child. A new owner is confirmed first.
func Adopt[T any, P Object[T]](ctx context.Context, p *Pass, obj P, owner client.Object, change func(P)) error {
	if !OwnedBy(obj, owner.GetUID()) {
		if err := p.Confirm(ctx, owner); err != nil {
			return err
		}
	}
	return Edit(ctx, p, obj, func(o P) { change(o); SetOwner(o, owner) })
}

// Change stores what differs between two copies of an object, on the condition that it is still
// as before. after is replaced by the result.
func (c *Client) Change(ctx context.Context, before, after client.Object) error {
	return c.Patch(ctx, after, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

// LabelPatch sets labels, or with nil removes them, whatever else has changed. It fails on a later object of the same name.
func LabelPatch(uid types.UID, labels map[string]*string) client.Patch {
	var patch struct {
		Metadata struct {
			UID    types.UID          `json:"uid"`
			Labels map[string]*string `json:"labels"`
		} `json:"metadata"`
	}
	patch.Metadata.UID, patch.Metadata.Labels = uid, labels
	body, _ := json.Marshal(patch) //nolint:errchkjson // it holds only strings
	return client.RawPatch(types.MergePatchType, body)
}

// Operation is one of a JSON patch. Its value is a field of an API type.
type Operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// JSONPatch makes one.
func JSONPatch(operations ...Operation) client.Patch {
	body, _ := json.Marshal(operations) //nolint:errchkjson // as Operation says
	return client.RawPatch(types.JSONPatchType, body)
}

// Delete deletes an object that the pass has read, and no later one of its name.
func (p *Pass) Delete(ctx context.Context, obj client.Object, opts ...client.DeleteOption) error {
	c, err := p.Live()
	if err != nil {
		return err
	}
	if err := c.Delete(ctx, obj, append([]client.DeleteOption{client.Preconditions{UID: new(obj.GetUID())}}, opts...)...); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting %s: %w", describe(obj, obj.GetName()), err)
	}
	return nil
}

// Expire deletes an object once it has that age, or says how long is left. If anything has
// changed the object since it was read, the deletion conflicts.
func (p *Pass) Expire(ctx context.Context, obj client.Object, age time.Duration) (time.Duration, error) {
	if left := time.Until(obj.GetCreationTimestamp().Add(age)); left > 0 {
		return left, nil
	}
	err := p.Delete(ctx, obj, client.Preconditions{UID: new(obj.GetUID()), ResourceVersion: new(obj.GetResourceVersion())})
	if err == nil {
		log.FromContext(ctx).Info("expired an unused "+KindOf(obj), "after", age.String())
	}
	return 0, err
}

// Warn is Client.Warn. An event that cannot be recorded holds nothing up.
func (p *Pass) Warn(ctx context.Context, obj client.Object, reason v1alpha1.Reason, message string) error {
	c, err := p.Live()
	if err != nil {
		return err
	} else if err := c.Warn(ctx, obj, reason, message); err != nil {
		log.FromContext(ctx).Error(err, "cannot record an event")
	}
	return nil
}

// ApplyStatus sets the status fields of one manager, which status must hold in
// full. If obj has a resourceVersion, that is a precondition. obj is replaced by
// the result.
func ApplyStatus[S any](ctx context.Context, c *Client, manager Manager, obj client.Object, status S) error {
	body, err := json.Marshal(struct {
		metav1.TypeMeta
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   S                 `json:"status"`
	}{
		metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: KindOf(obj)},
		metav1.ObjectMeta{Name: obj.GetName(), Namespace: obj.GetNamespace(), ResourceVersion: obj.GetResourceVersion()},
		status,
	})
	if err != nil {
		return err
	}
	// Forced: the fields are ours alone, and any other owner is an earlier operator.
	err = c.Status().Patch(ctx, obj, client.RawPatch(types.ApplyPatchType, asYAML(body)), client.FieldOwner(manager), client.ForceOwnership)
	if err != nil {
		return fmt.Errorf("writing the status of %s: %w", describe(obj, obj.GetName()), err)
	}
	return nil
}

// ReplaceCondition changes one of the conditions that obj has, if obj has not changed since it was read. That
// costs the API server far less than an apply. obj is left as it is.
func (c *Client) ReplaceCondition(ctx context.Context, obj client.Object, conditions []metav1.Condition, want metav1.Condition) error {
	at := slices.IndexFunc(conditions, func(have metav1.Condition) bool { return have.Type == want.Type })
	target := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: obj.GetName(), Namespace: obj.GetNamespace()}}
	target.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(KindOf(obj)))
	return c.Status().Patch(ctx, target, JSONPatch(
		Operation{"replace", "/metadata/resourceVersion", obj.GetResourceVersion()}, Operation{"replace", fmt.Sprint("/status/conditions/", at), want}))
}

// asYAML escapes what JSON may hold raw, and YAML refuses or takes for a line break. An apply patch is read as YAML.
func asYAML(body []byte) []byte {
	return notYAML.ReplaceAllFunc(body, func(raw []byte) []byte { return fmt.Appendf(nil, `\u%04x`, bytes.Runes(raw)[0]) })
}

var notYAML = regexp.MustCompile(`[\x7f-\x9f\x{feff}\x{fffe}\x{ffff}]`)

// SetStatus applies the operator's status fields if they differ from have.
func SetStatus[S any](ctx context.Context, p *Pass, obj client.Object, have, want S) error {
	if equality.Semantic.DeepEqual(have, want) {
		return nil
	}
	c, err := p.Live()
	if err != nil {
		return err
	}
	if err = ApplyStatus(ctx, c, OperatorManager, obj, want); apierrors.IsNotFound(err) {
		return errGone
	} else if err == nil {
		p.store.written.note(obj)
	}
	return err
}

// Warn records a warning event about one of our objects, once for each version of it.
func (c *Client) Warn(ctx context.Context, obj client.Object, reason v1alpha1.Reason, message string) error {
	now := metav1.Now()
	return client.IgnoreAlreadyExists(c.Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: strings.ToLower(fmt.Sprint(reason, ".", obj.GetUID(), ".", obj.GetResourceVersion())), Namespace: c.Namespace},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: v1alpha1.GroupVersion.String(), Kind: KindOf(obj),
			Namespace: c.Namespace, Name: obj.GetName(), UID: obj.GetUID(),
		},
		Type: corev1.EventTypeWarning, Reason: string(reason), Message: text.Line(message, 1000),
		Source: corev1.EventSource{Component: string(c.Manager)}, Count: 1, FirstTimestamp: now, LastTimestamp: now,
	}))
}
