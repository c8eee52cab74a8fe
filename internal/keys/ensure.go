package keys

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// State is a Machine's KeyReady condition, and the record that goes with it.
type State struct {
	kube.Finding
	Record   *v1alpha1.KeyRecord
	Rotation Rotation
	// restored is true if the key was made for an earlier object, which may have had later keys too.
	restored bool
}

func noKey(m *v1alpha1.Machine, reason v1alpha1.Reason, format string, args ...any) State {
	return State{Finding: kube.Finding{Type: v1alpha1.KeyReady, Reason: reason, Message: fmt.Sprintf(format, args...)}, Record: m.Status.Key}
}

// unusable reports a Secret that does not hold the Machine's key. That is a loss
// if the Machine ever had one.
func unusable(m *v1alpha1.Machine, problem string) State {
	if mayGenerate(m) {
		return noKey(m, v1alpha1.ReasonKeyConflict, "The Secret %s %s, so this Machine has no key. Give it another id.", m.Spec.ID, problem)
	}
	return noKey(m, v1alpha1.ReasonKeyLost,
		"The Secret %s %s. This node cannot open its disk, and no new key will be made. Run \"tec restore --machine %s\", with a backup if the key is not retained.", m.KeySecret(), problem, m.Name)
}

// mayGenerate reports whether no key of this Machine's can ever have been released.
//
// The broker releases only a key that is on record. A Machine that was inherited
// or restored has no record, but it has the finalizer, which we add only after the
// key. The registration server adds it at once, along with the pending label.
func mayGenerate(m *v1alpha1.Machine) bool {
	return m.Status.Key == nil && m.State().ConfirmedKeyGeneration == 0 && (m.JustEnrolled() || !controllerutil.ContainsFinalizer(m, v1alpha1.MachineFinalizer))
}

// ensureKey finds the Machine's key, or makes it if it has never had one.
func ensureKey(ctx context.Context, p *kube.Pass, m *v1alpha1.Machine) (State, error) {
	if !fleet.ValidID(m.Spec.ID) || component.OwnsSecret(m.Spec.ID) {
		return noKey(m, v1alpha1.ReasonInvalidID,
			"The id %.64q cannot name a key Secret. Create the Machine again with an id of lower-case letters, digits, hyphens and dots.", m.Spec.ID), nil
	}
	if m.Status.Key == nil {
		if holder, err := fleet.MachineWithID(ctx, p, m.Spec.ID, m); err != nil {
			return State{}, err
		} else if holder != nil && holder.UID != m.UID {
			return noKey(m, v1alpha1.ReasonKeyConflict, "The Machine %s has the same id. Delete this one.", holder.Name), nil
		}
	}

	secret := &corev1.Secret{}
	found, err := p.Get(ctx, m.KeySecret(), secret)
	switch {
	case err != nil:
		return State{}, err
	case !found && !mayGenerate(m):
		return unusable(m, "is gone"), nil
	case !found:
		if secret, err = generate(ctx, p, m, m.Spec.ID); err != nil {
			return State{}, err
		}
	}

	// A restored Secret still names the Machine's old UID as its owner, and must be adopted before the garbage
	// collector deletes it. Only a restored Machine may do that, not a new one of the same name.
	if ref := metav1.GetControllerOf(secret); kube.IsKind(ref, v1alpha1.MachineKind) && ref.UID != m.UID && (mayGenerate(m) || !formerSelf(m)(*ref)) {
		return unusable(m, "belongs to another Machine, "+ref.Name), nil
	}
	key, err := kbs.ParseDiskKey(secret.Data[keyField])
	if err != nil {
		return unusable(m, `has no disk key under "root": `+err.Error()), nil //nolint:nilerr // it is a finding
	}
	record := m.Status.Key
	if record == nil {
		record = &v1alpha1.KeyRecord{
			Checksum: key.Checksum(), Generation: m.CurrentGeneration(),
			GeneratedFor: cmp.Or(types.UID(secret.Data[madeForField]), m.Format1KeyMadeFor(secret)),
		}
	} else if record.Checksum != key.Checksum() {
		return unusable(m, "holds a key that is not this Machine's"), nil
	}
	return claim(ctx, p, m, secret, record)
}

func formerSelf(m *v1alpha1.Machine) func(metav1.OwnerReference) bool {
	return func(ref metav1.OwnerReference) bool {
		return kube.IsKind(&ref, v1alpha1.MachineKind) && ref.Name == m.Name && ref.UID != m.UID
	}
}

// claim makes a Secret that holds a key of the Machine's its child.
func claim(ctx context.Context, p *kube.Pass, m *v1alpha1.Machine, secret *corev1.Secret, record *v1alpha1.KeyRecord) (State, error) {
	err := kube.Adopt(ctx, p, secret, m, func(s *corev1.Secret) {
		Protect(s, v1alpha1.RoleDiskKey)
		kube.DropOwners(s, formerSelf(m))
	})
	present := kube.Finding{Type: v1alpha1.KeyReady, OK: true, Reason: v1alpha1.ReasonKeyPresent, Message: "The disk key is in the Secret " + secret.Name + "."}
	madeFor := cmp.Or(types.UID(secret.Data[madeForField]), record.GeneratedFor, m.UID)
	return State{Finding: present, Record: record, restored: madeFor != m.UID}, err
}

// generate creates the Secret. It never applies or updates, which could replace a key.
func generate(ctx context.Context, p *kube.Pass, m *v1alpha1.Machine, name string) (*corev1.Secret, error) {
	c, err := p.Live()
	if err != nil {
		return nil, err
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: m.Namespace},
		Data:       map[string][]byte{keyField: kbs.NewDiskKey().Resource(), madeForField: []byte(m.UID)},
	}
	Protect(secret, v1alpha1.RoleDiskKey)
	kube.SetOwner(secret, m)
	if err := c.Create(ctx, secret); err != nil {
		return nil, fmt.Errorf("creating the key Secret: %w", err)
	}
	return secret, nil
}
