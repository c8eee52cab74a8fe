package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// MachineWithID returns the Machine that an id stands for, or nil. Of several,
// that is the one that has the key, else the oldest. read, unless nil, is one that this
// pass has read already.
func MachineWithID(ctx context.Context, p *kube.Pass, id string, read *v1alpha1.Machine) (*v1alpha1.Machine, error) {
	if !ValidID(id) {
		return nil, nil
	}
	var cached v1alpha1.MachineList
	if err := p.ListCached(ctx, &cached, client.MatchingFields{ByMachineID: id}); err != nil {
		return nil, err
	}
	names := []string{v1alpha1.MachineName(id)} // the cache may not have it yet
	for _, m := range cached.Items {
		if m.Name != names[0] {
			names = append(names, m.Name)
		}
	}
	var machines []*v1alpha1.Machine
	for _, name := range names {
		m := &v1alpha1.Machine{}
		if read != nil && read.Name == name {
			machines = append(machines, read)
		} else if found, err := p.Get(ctx, name, m); err != nil {
			return nil, err
		} else if found && m.Spec.ID == id {
			machines = append(machines, m)
		}
	}
	if len(machines) == 0 {
		return nil, nil
	}
	keyless := func(m *v1alpha1.Machine) int {
		if m.Status.Key == nil {
			return 1
		}
		return 0
	}
	return slices.MinFunc(machines, func(a, b *v1alpha1.Machine) int {
		return cmp.Or(cmp.Compare(keyless(a), keyless(b)), v1alpha1.Older(a, b))
	}), nil
}

// ValidID reports whether an id can name a Secret.
func ValidID(id string) bool { return len(validation.IsDNS1123Subdomain(id)) == 0 }

// The cache's indexes.
const (
	// ByMachineID is of Machines and AttestationKeys.
	ByMachineID = "machineID"
	// ByRole is of Secrets.
	ByRole = "role"
)

// AddIndexes sets them up.
func AddIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	id := func(obj client.Object) []string {
		switch o := obj.(type) {
		case *v1alpha1.Machine:
			return []string{o.Spec.ID}
		case *v1alpha1.AttestationKey:
			return []string{o.Spec.MachineID()}
		}
		return nil
	}
	return errors.Join(
		indexer.IndexField(ctx, &v1alpha1.Machine{}, ByMachineID, id),
		indexer.IndexField(ctx, &v1alpha1.AttestationKey{}, ByMachineID, id),
		indexer.IndexField(ctx, &corev1.Secret{}, ByRole, func(s client.Object) []string { return []string{string(kube.RoleOf(s))} }))
}

// BoundKey makes a Machine's AttestationKey again from its binding, which must have the public key. It has no namespace.
func BoundKey(m *v1alpha1.Machine) *v1alpha1.AttestationKey {
	bound := m.Status.Binding
	return &v1alpha1.AttestationKey{
		ObjectMeta: metav1.ObjectMeta{Name: FiledName(m.Spec.ID, bound.Fingerprint)},
		Spec:       v1alpha1.AttestationKeySpec{PublicKey: bound.PublicKey, UUID: m.Spec.ID},
	}
}

// FiledName is the name that our registration server gives an AttestationKey.
func FiledName(machineID string, key v1alpha1.Fingerprint) string {
	return "ak-" + uuid.NewSHA1(uuid.NameSpaceURL, []byte(machineID+"/"+string(key))).String()
}
