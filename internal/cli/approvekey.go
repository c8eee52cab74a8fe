package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/ek"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// approveKey makes the administrator's choice of a Machine's attestation key. The
// operator then binds it.
func approveKey(cmd *cobra.Command, c *kube.Client, name, machine string) error {
	ctx, ak := cmd.Context(), &v1alpha1.AttestationKey{}
	if err := c.Get(ctx, c.Key(objectName(name)), ak); apierrors.IsNotFound(err) {
		return fmt.Errorf("the namespace %s has no AttestationKey %q; \"tec status\" lists those that wait", c.Namespace, name)
	} else if err != nil {
		return err
	}
	key, err := evidence.ParseAKPEM(ak.Spec.PublicKey)
	if err != nil {
		return fmt.Errorf("%s: %w", ak.Name, err)
	}
	if machine = cmp.Or(machine, ak.Spec.UUID); machine == "" {
		return fmt.Errorf("%s names no Machine; give one with --machine", ak.Name)
	}
	m, err := findMachine(ctx, c, machine)
	if err != nil {
		return err
	}
	if err := mayApprove(ctx, c, ak, key.Fingerprint(), m); err != nil {
		return err
	}
	if m.Status.Binding != nil && !m.BoundTo(key.Fingerprint()) {
		err := confirm(cmd, fmt.Sprintf("%s is bound to %s. Shut that key out, and give its disk to %s?", m.Name, m.Status.Binding.Fingerprint, key.Fingerprint()))
		if err != nil {
			return err
		}
	}

	named, chosen := ak.DeepCopy(), m.DeepCopy()
	named.Spec.UUID, chosen.Spec.AttestationKeyFingerprint = m.Spec.ID, key.Fingerprint()
	chosen.Annotations = kube.With(chosen.Annotations, v1alpha1.KeyChosenByAnnotation, kube.Choice(whoAmI(ctx, c), key.Fingerprint()))
	if err := c.Patch(ctx, chosen, client.MergeFrom(m)); err != nil {
		return err
	} else if chosen.Spec.AttestationKeyFingerprint == "" {
		return errors.New("the cluster's CRDs are not ours, and drop this choice; first run: tec manifests --crds | kubectl apply --server-side --force-conflicts -f -")
	} else if err := c.Patch(ctx, named, client.MergeFrom(ak)); err != nil {
		return err
	}
	say(cmd, "The key %s is approved for %s.", key.Fingerprint(), m.Name)
	return nil
}

// mayApprove refuses a choice that would have no effect, or would shut another node out.
func mayApprove(ctx context.Context, c *kube.Client, ak *v1alpha1.AttestationKey, key v1alpha1.Fingerprint, m *v1alpha1.Machine) error {
	all, err := readFleet(ctx, c)
	if err != nil {
		return err
	}
	if all.cluster != nil {
		if banned := ek.BanKey(all.cluster.Spec.Enrollment, m, key, ak.Spec.Endorsement); banned != nil {
			return fmt.Errorf("%s cannot be approved. %s", ak.Name, banned.Message)
		}
	}
	for _, other := range all.machines {
		// Before a takeover, only the owner reference says that a key is in use.
		inUse := other.Chose(key) || kube.OwnedBy(ak, other.UID)
		replaced := other.Spec.AttestationKeyFingerprint != "" && other.Spec.AttestationKeyFingerprint != key
		if other.Spec.ID == kube.MachineID(ak.Spec.UUID) && other.Spec.ID != m.Spec.ID && inUse && !replaced {
			return fmt.Errorf("%s is the key of %s, which would stop booting; check --machine, or create another AttestationKey for %s", ak.Name, other.Name, m.Name)
		}
	}
	return nil
}
