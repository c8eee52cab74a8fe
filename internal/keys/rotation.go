package keys

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// Rotation is the KeyRotated condition, which is empty if none was ever asked for, and the
// staged key's record.
type Rotation struct {
	kube.Finding
	Next *v1alpha1.KeyRecord
}

func rotating(next *v1alpha1.KeyRecord, reason v1alpha1.Reason, format string, args ...any) Rotation {
	return Rotation{kube.Finding{Type: v1alpha1.KeyRotated, OK: reason == v1alpha1.ReasonRotated, Reason: reason, Message: fmt.Sprintf(format, args...)}, next}
}

// MachineIDOf undoes KeyGeneration.Secret.
func MachineIDOf(name string) string {
	if i := strings.LastIndex(name, ".key-"); i >= 0 {
		return name[:i]
	}
	return name
}

// Ensure takes the current key, and any rotation, one step further.
func Ensure(ctx context.Context, p *kube.Pass, m *v1alpha1.Machine) (State, error) {
	next, nextState := m.Status.NextKey, State{}
	if next != nil {
		var err error
		if nextState, err = findKey(ctx, p, m, next.Generation, next); err != nil {
			return State{}, err
		}
	}
	if next != nil && m.State().ConfirmedKeyGeneration == next.Generation {
		// The node has wiped its old slot, so only the new key opens its disk. If that is lost, the old Secret stays.
		nextState.Rotation = rotated(next.Generation)
		if !nextState.OK {
			nextState.Record = m.Status.Key
			nextState.Rotation = rotating(next, v1alpha1.ReasonAwaitingNode, "The node has confirmed its new key, which is lost; see KeyReady.")
			return nextState, nil
		}
		return nextState, retire(ctx, p, m)
	}
	key, err := ensureKey(ctx, p, m)
	if err == nil {
		key.Rotation, err = stage(ctx, p, m, key, nextState.OK)
	}
	return key, err
}

func rotated(generation v1alpha1.KeyGeneration) Rotation {
	return rotating(nil, v1alpha1.ReasonRotated, "The node has confirmed key %d. A backup from before that was staged no longer opens its disk.", generation)
}

// stage makes the next key if the spec asks for one. present says that one is staged already.
func stage(ctx context.Context, p *kube.Pass, m *v1alpha1.Machine, key State, present bool) (Rotation, error) {
	next, want := m.Status.NextKey, m.Spec.KeyGeneration
	switch {
	case next == nil && want == 0:
		return Rotation{}, nil
	case next == nil && want <= m.CurrentGeneration():
		return rotated(m.CurrentGeneration()), nil
	case next != nil && !present && want <= next.Generation:
		return rotating(next, v1alpha1.ReasonNextKeyLost, "The Secret %s does not hold the staged key. No confirmation of it is on record. "+
			"Restore it from a backup or, if the node still boots, run \"tec rotate\" again.", next.Generation.Secret(m.Spec.ID)), nil
	case !present && (!key.OK || !m.Released()):
		return rotating(next, v1alpha1.ReasonAwaitingNode, "No key is staged while the node cannot get, or has never had, its current one."), nil
	}
	cluster, err := fleet.Owner(ctx, p)
	if err != nil {
		return Rotation{}, err
	} else if cluster != nil && cluster.Spec.UsesTrustee() {
		return rotating(next, v1alpha1.ReasonTrusteeInUse, "The node keeps its key while the cluster uses a Trustee, "+
			"which holds one key for each node and cannot take a confirmation."), nil
	}
	if unused := v1alpha1.GenerationAt(m.CreationTimestamp.Time); !present && key.restored && want < unused {
		return rotating(next, v1alpha1.ReasonNextKeyLost, "This Machine was restored, and may have had another key %d before. "+
			"Run \"tec rotate\", or set spec.keyGeneration to %d or more.", want, unused), nil
	} else if !present {
		staged, err := findKey(ctx, p, m, want, nil)
		if err != nil {
			return Rotation{}, err
		} else if !staged.OK {
			return rotating(next, v1alpha1.ReasonNextKeyLost, "%s Run \"tec rotate\" again.", staged.Message), nil
		}
		next = staged.Record
	}
	if m.Status.LastAttestationTime != nil && m.State().EventLogSince == nil {
		return rotating(next, v1alpha1.ReasonStockNode, "Key %d is staged, but this node has never sent an event log, so it seems to have the stock pin. "+
			"That cannot change a LUKS header, so the node keeps its key until it boots an image with tec-agent.", next.Generation), nil
	}
	if m.Status.BackedUpKey != next.Checksum && (cluster == nil || len(cluster.Spec.Recovery.Recipients) == 0) {
		return rotating(next, v1alpha1.ReasonAwaitingBackup, "Key %d is staged, and is offered to the node once it is safe from loss. "+
			"Run \"tec backup\", or set spec.recovery.recipients.", next.Generation), nil
	}
	return rotating(next, v1alpha1.ReasonAwaitingNode, "Key %d is staged, and the node takes it up at its next boot.", next.Generation), nil
}

// findKey adopts the Secret of a rotation's key. With no record, it makes it if need be.
func findKey(ctx context.Context, p *kube.Pass, m *v1alpha1.Machine, generation v1alpha1.KeyGeneration, record *v1alpha1.KeyRecord) (State, error) {
	secret, name := &corev1.Secret{}, generation.Secret(m.Spec.ID)
	lost := func(problem string) (State, error) {
		return noKey(m, v1alpha1.ReasonKeyLost, "The Secret %s %s.", name, problem), nil
	}
	if !fleet.ValidID(name) {
		return lost("cannot be made, as its name is too long")
	}
	found, err := p.Get(ctx, name, secret)
	if err == nil && !found && record == nil {
		secret, err = generate(ctx, p, m, name)
	}
	if err != nil {
		return State{}, err
	}
	key, err := kbs.ParseDiskKey(secret.Data[keyField])
	ref := metav1.GetControllerOf(secret)
	switch {
	case ref != nil && ref.Name != m.Name:
		return lost("belongs to " + ref.Name)
	case err != nil || (record != nil && record.Checksum != key.Checksum()):
		return lost("is gone, or does not hold this Machine's key; restore it from a backup")
	case record == nil:
		record = &v1alpha1.KeyRecord{Checksum: key.Checksum(), Generation: generation, Replaces: m.CurrentGeneration()}
	}
	return claim(ctx, p, m, secret, record)
}

// retire retains and deletes the key that the node has left. It goes before the new one is on record,
// so a crash between the two leaves nothing behind.
func retire(ctx context.Context, p *kube.Pass, m *v1alpha1.Machine) error {
	old := &corev1.Secret{}
	// A restored Secret has no owner yet, so it is known by its key.
	if found, err := p.Get(ctx, m.KeySecret(), old); err != nil || !found || m.Status.Key == nil || In(old).Checksum() != m.Status.Key.Checksum {
		return err
	}
	if err := Retain(ctx, p, old, m); err != nil {
		return err
	}
	c, err := p.Live()
	if err != nil {
		return err
	}
	return Delete(ctx, c, old)
}
