// Package keys is the only code that reads, makes, retains or deletes a disk key's Secret. Package backup,
// below it, copies them out of the cluster and back.
package keys

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// The entries of a key Secret, which is immutable.
const (
	// keyField is the resource that is served.
	keyField = "root"
	// madeForField is the UID of the Machine that the operator made the key for.
	madeForField = "generated-for"
)

// In gives the disk key in a Secret, or the zero key if it has none or is nil.
func In(s *corev1.Secret) (key kbs.DiskKey) {
	if s != nil {
		key, _ = kbs.ParseDiskKey(s.Data[keyField]) // Ensure reports the cause, on the Machine
	}
	return key
}

// Secrets holds a namespace's by name.
type Secrets map[string]*corev1.Secret

// List reads them.
func List(ctx context.Context, list kube.Lister) (Secrets, error) {
	var all corev1.SecretList
	err := list(ctx, &all)
	secrets := make(Secrets, len(all.Items))
	for _, s := range kube.Pointers(all.Items) {
		secrets[s.Name] = s
	}
	return secrets, err
}

// Current gives what the Secret of a Machine's current key holds.
func (s Secrets) Current(m *v1alpha1.Machine) kbs.DiskKey { return In(s[m.KeySecret()]) }

// Names are those of the Secrets that may hold a key of the Machine's.
func Names(m *v1alpha1.Machine) []string {
	names := sets.New(m.KeySecret(), m.Spec.KeyGeneration.Secret(m.Spec.ID))
	for _, r := range m.KeyRecords() {
		names.Insert(r.Generation.Secret(m.Spec.ID))
	}
	return slices.DeleteFunc(sets.List(names), func(name string) bool { return !fleet.ValidID(name) })
}

// OnRecord reports whether the Secret holds the Machine's current or staged key.
func OnRecord(m *v1alpha1.Machine, s *corev1.Secret) bool {
	sum := In(s).Checksum()
	return slices.ContainsFunc(m.KeyRecords(), func(r v1alpha1.KeyRecord) bool { return r.Checksum == sum })
}

// Protect marks a Secret that is made once, and that is retained if it is deleted.
func Protect(s *corev1.Secret, role v1alpha1.Role) {
	if s.Labels, s.Immutable = labels.Merge(s.Labels, kube.RoleLabels(role)), new(true); s.DeletionTimestamp == nil {
		controllerutil.AddFinalizer(s, v1alpha1.RetainFinalizer)
	}
}

// Delete deletes a Secret that the guard protects, if it is still as it was read.
func Delete(ctx context.Context, c *kube.Client, secret client.Object) error {
	confirmed := secret.DeepCopyObject().(client.Object) //nolint:forcetypeassert // a copy has its original's type
	confirmed.SetAnnotations(labels.Merge(secret.GetAnnotations(), labels.Set{v1alpha1.ConfirmDeleteAnnotation: "true"}))
	err := c.Change(ctx, secret, confirmed)
	if err == nil {
		err = c.Delete(ctx, confirmed, client.Preconditions{UID: new(secret.GetUID())})
	}
	return client.IgnoreNotFound(err)
}

// DeleteAll deletes the key Secrets of a Machine that has gone, and reports whether none was left.
func DeleteAll(ctx context.Context, c *kube.Client, m *v1alpha1.Machine) (done bool, _ error) {
	done = true
	for _, name := range Names(m) {
		s := &corev1.Secret{}
		if err := c.Get(ctx, c.Key(name), s); client.IgnoreNotFound(err) != nil {
			return false, err
		} else if !belongsTo(m, s) {
			continue
		} else if err := Delete(ctx, c, s); err != nil && !kube.Raced(err) {
			return false, err
		}
		done = false
	}
	return done, nil
}

// belongsTo allows for a restored Secret, which has no owner yet.
func belongsTo(m *v1alpha1.Machine, s *corev1.Secret) bool {
	return kube.OwnedBy(s, m.UID) || OnRecord(m, s)
}
