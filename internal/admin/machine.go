package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
)

// ApproveKey makes the administrator's choice of a Machine's attestation key. The operator then
// binds it. name is the key's, or that of a Machine with one new TPM. An empty machine means the one that the key names.
func ApproveKey(ctx context.Context, c *kube.Client, name, machine string) (*Change, error) {
	ak, err := findKey(ctx, c, name)
	if err != nil {
		return nil, err
	}
	parsed, err := evidence.AKOf(ak)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ak.Name, err)
	} else if machine = cmp.Or(machine, ak.Spec.UUID); machine == "" {
		return nil, fmt.Errorf("%s names no Machine; give one with --machine", ak.Name)
	}
	m, err := fleet.FindMachine(ctx, c, machine)
	if err != nil {
		return nil, err
	}
	all, err := fleet.Read(ctx, c.ListHere)
	if err != nil {
		return nil, err
	}
	key := parsed.Fingerprint()
	vouched := ak.DeepCopy()
	if ak.Claim() == v1alpha1.ClaimRevoked {
		vouched.SetClaim(v1alpha1.ClaimVouched)
	}
	in := binding.Input{Key: binding.Key{AttestationKey: vouched, Fingerprint: key}, Machine: m.DeepCopy(), Others: all.Machines, Now: time.Now()}
	if in.Machine.Spec.AttestationKeyFingerprint = key; all.Cluster != nil {
		in.Enrollment = all.Cluster.Enrollment()
	}
	if d := binding.Decide(in); len(d.Objections) > 0 {
		return nil, fmt.Errorf("%s cannot be approved. %s", ak.Name, d.Objections[0].Message)
	}
	change := &Change{Result: fmt.Sprintf("The key %s is approved for %s.", key, m.Name)}
	if m.Status.Binding != nil && !m.BoundTo(key) {
		change.Question = fmt.Sprintf("%s is bound to %s. Shut that key out, and give its disk to %s?", m.Title(), m.Status.Binding.Fingerprint, key)
	} else if m.Status.Binding == nil && ak.Spec.DiskShown != nil {
		change.Question = fmt.Sprintf("Give the disk of %s to %s?", m.Title(), key)
	}
	if change.Question != "" {
		shown := "Its node has not shown that disk, so anyone who knows the Machine's id could have filed it."
		if ak.Spec.DiskShown != nil && ak.Spec.MachineID() == m.Spec.ID {
			shown = "Its node has shown that disk, as a thief could too. Compare the key with the one on the node's console."
		}
		change.Details = []string{fmt.Sprintf("The key is %s.", key), shown, in.DescribeTPM()}
	}
	change.Apply = func(ctx context.Context) error {
		err := editMachine(c, m, func(spec *v1alpha1.MachineSpec, s *v1alpha1.MachineState) {
			spec.AttestationKeyFingerprint, s.KeyChosenBy = key, v1alpha1.KeyChoice{Fingerprint: key, User: whoAmI(ctx, c)}
		})(ctx)
		if err != nil {
			return err
		}
		vouched.Spec.UUID = m.Spec.ID
		return c.Patch(ctx, vouched, client.MergeFrom(ak))
	}
	return change, nil
}

// findKey reads an AttestationKey by its name, or by its Machine if it alone asks to be that one's new TPM.
func findKey(ctx context.Context, c *kube.Client, typed string) (*v1alpha1.AttestationKey, error) {
	ak := &v1alpha1.AttestationKey{}
	if name := fleet.ObjectName(typed); fleet.ValidID(name) {
		if err := c.Get(ctx, c.Key(name), ak); !apierrors.IsNotFound(err) {
			return ak, err
		}
	}
	m, err := fleet.FindMachine(ctx, c, typed)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the namespace %s has no AttestationKey %q; \"tec status\" lists those that wait. As for a Machine: %w", c.Namespace, typed, err)
	case len(m.Status.NewTPMs) == 0:
		return nil, fmt.Errorf("no new TPM has shown the disk of %s; boot the node and read its console, or name an AttestationKey", m.Title())
	case len(m.Status.NewTPMs) > 1:
		return nil, errors.New(binding.AwaitsChoice(m).Message)
	}
	return ak, c.Get(ctx, c.Key(m.Status.NewTPMs[0].AttestationKey), ak)
}

// ApproveVTPM gives a Machine to the vTPM that has this key or, unless window is zero, to the first
// that proves an approved boot within that time.
func ApproveVTPM(ctx context.Context, c *kube.Client, machine string, key v1alpha1.Fingerprint, window time.Duration) (*Change, error) {
	m, err := fleet.FindMachine(ctx, c, machine)
	if err != nil {
		return nil, err
	} else if window != 0 {
		return openToVTPM(c, m, window)
	}
	change, was := &Change{Result: fmt.Sprintf("The vTPM %s is approved for %s.", key, m.Name)}, m.State().VTPM
	replaces := was != "" && was != v1alpha1.VTPMKey(key)
	if replaces || (was == "" && !m.Pending()) {
		change.Question = fmt.Sprintf("%s may have a disk. Shut every other key out, and give it to %s?", m.Name, key)
	}
	change.Apply = func(ctx context.Context) error {
		err := editMachine(c, m, func(_ *v1alpha1.MachineSpec, s *v1alpha1.MachineState) {
			s.VTPM, s.VTPMOpenUntil, s.KeyChosenBy = v1alpha1.VTPMKey(key), nil, v1alpha1.KeyChoice{Fingerprint: key, User: whoAmI(ctx, c)}
		})(ctx)
		if err == nil && replaces {
			if err := c.Warn(ctx, m, v1alpha1.ReasonRebound, fmt.Sprintf("An administrator gave this disk to the vTPM %s, in place of %s.", key, was)); err != nil {
				change.Note = "cannot record an event: " + err.Error()
			}
		}
		return err
	}
	return change, nil
}

func openToVTPM(c *kube.Client, m *v1alpha1.Machine, window time.Duration) (*Change, error) {
	if was := m.State().VTPM; was != "" {
		return nil, fmt.Errorf("%s is bound to the vTPM %s; name the one that replaces it with --fingerprint", m.Name, was)
	}
	until := metav1.NewTime(time.Now().Add(window).UTC())
	change := &Change{
		Result: fmt.Sprintf("%s takes the first vTPM that proves an approved boot until %s.", m.Name, until.Format(time.RFC3339)),
		Apply:  editMachine(c, m, func(_ *v1alpha1.MachineSpec, s *v1alpha1.MachineState) { s.VTPMOpenUntil = &until }),
	}
	if !m.Pending() {
		change.Question = fmt.Sprintf("%s may have a disk. Give it to the first allowed confidential VM that asks, whoever runs it?", m.Name)
	}
	return change, nil
}

// RevokeVTPM shuts a Machine's vTPM out, without giving the disk to the key that its pin registered.
func RevokeVTPM(c *kube.Client, m *v1alpha1.Machine) *Change {
	return &Change{
		Question: fmt.Sprintf("%s would stop booting. Shut every key out?", m.Name),
		Result:   fmt.Sprintf("No key gets the disk of %s; \"tec approve --vtpm\" lets one back.", m.Name),
		Apply: editMachine(c, m, func(_ *v1alpha1.MachineSpec, s *v1alpha1.MachineState) {
			s.VTPM, s.VTPMOpenUntil = v1alpha1.NoVTPM, nil
		}),
	}
}

// ResetVTPM unbinds a Machine's vTPM, and closes an administrator's window for one.
func ResetVTPM(c *kube.Client, m *v1alpha1.Machine) *Change {
	return &Change{
		Question: fmt.Sprintf("Give the disk of %s back to its registered attestation key, which no hardware report vouches for?", m.Name),
		Result:   fmt.Sprintf("%s is bound to no vTPM.", m.Name),
		Apply:    editMachine(c, m, func(_ *v1alpha1.MachineSpec, s *v1alpha1.MachineState) { s.VTPM, s.VTPMOpenUntil = "", nil }),
	}
}

// untilReboot goes with a change that forgets the volume, which only an initramfs reports.
func untilReboot(m *v1alpha1.Machine) []string {
	if m.State().Node == "" {
		return nil
	}
	return []string{"Its Node, " + m.State().Node + ", fails until it has rebooted."}
}

// ResetEventLog has a Machine forget all that its node has proven.
func ResetEventLog(c *kube.Client, m *v1alpha1.Machine) *Change {
	return &Change{
		Question: fmt.Sprintf("Let %s boot with no event log, which hides its initramfs, its command line and Secure Boot, and run Ignition again?", m.Name),
		Details:  untilReboot(m),
		Result:   fmt.Sprintf("%s needs no event log until it next sends one, unless the boot policy asks for it.", m.Name),
		Apply: editMachine(c, m, func(_ *v1alpha1.MachineSpec, s *v1alpha1.MachineState) {
			s.EventLogSince, s.Proven, s.Volume = nil, &v1alpha1.Proven{}, ""
		}),
	}
}

// ResetBoot lowers a Machine's record, but still holds it to its event log and to Secure Boot.
func ResetBoot(c *kube.Client, m *v1alpha1.Machine) *Change {
	return &Change{
		Question: fmt.Sprintf("Let the next boot of %s have no UKI, no verified root, an initramfs that no image vouches for, and any Secure Boot signers?", m.Name),
		Result:   fmt.Sprintf("%s is held to what its next boot proves.", m.Name),
		Apply: editMachine(c, m, func(_ *v1alpha1.MachineSpec, s *v1alpha1.MachineState) {
			s.Proven = &v1alpha1.Proven{SecureBoot: s.Proven != nil && s.Proven.SecureBoot}
		}),
	}
}

// ResetVolume has a Machine forget the identity of its volume.
func ResetVolume(c *kube.Client, m *v1alpha1.Machine) *Change {
	return &Change{
		Question: fmt.Sprintf("Take whichever volume %s next opens with its key for its own?", m.Name),
		Details:  untilReboot(m),
		Result:   fmt.Sprintf("%s reports its volume at its next boot.", m.Name),
		Apply:    editMachine(c, m, func(_ *v1alpha1.MachineSpec, s *v1alpha1.MachineState) { s.Volume = "" }),
	}
}
