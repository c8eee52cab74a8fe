package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
	"github.com/tecoperator/tec-operator/internal/text"
)

func setRevoked(c *kube.Client, m *v1alpha1.Machine, revoked bool) func(context.Context) error {
	return editMachine(c, m, func(_ *v1alpha1.MachineSpec, s *v1alpha1.MachineState) { s.Revoked = revoked })
}

// RevokeMachine shuts a node out, whatever key it has, and keeps its Machine and its disk key.
func RevokeMachine(c *kube.Client, m *v1alpha1.Machine) *Change {
	return &Change{
		Question: fmt.Sprintf("%s would stop booting. Revoke it?", m.Name),
		Result:   fmt.Sprintf("%s is revoked; \"tec approve --machine\" lets it back.", m.Name),
		Apply:    setRevoked(c, m, true),
	}
}

// ApproveMachine undoes RevokeMachine, and the deletion of the bound key's AttestationKey. It never gives the disk to another TPM.
func ApproveMachine(ctx context.Context, c *kube.Client, name string) (*Change, error) {
	m, err := fleet.FindMachine(ctx, c, name)
	if err != nil {
		return nil, err
	} else if waits := binding.AwaitsChoice(m); waits != nil && !m.State().Revoked && m.Status.UnregisteredSince == nil {
		return nil, errors.New("--machine alone binds no new key. " + waits.Message)
	}
	all, err := fleet.Read(ctx, c.ListHere)
	if err != nil {
		return nil, err
	}
	bound, register := m.Status.Binding, func(context.Context) error { return nil }
	switch {
	case bound == nil && !m.State().Revoked && m.State().VTPM == "":
		return nil, fmt.Errorf("%s is bound to no key; choose one with --key", m.Name)
	case bound == nil:
	case all.Cluster != nil && binding.ListOf(all.Cluster.Enrollment().BannedEKs)[bound.EK]:
		return nil, fmt.Errorf("the TPM of %s is banned; run: tec approve --ek %s", m.Name, bound.EK)
	default:
		if register, err = registerBound(c, m, all.AttestationKeys); err != nil {
			return nil, err
		}
	}
	return &Change{
		Question: fmt.Sprintf("Let %s have its disk key?", m.Name), Result: m.Name + " is approved.",
		Apply: func(ctx context.Context) error { return errors.Join(register(ctx), setRevoked(c, m, false)(ctx)) },
	}, nil
}

// registerBound gives what makes sure that an AttestationKey grants the Machine's bound key.
func registerBound(c *kube.Client, m *v1alpha1.Machine, aks []*v1alpha1.AttestationKey) (func(context.Context) error, error) {
	for _, ak := range aks {
		if ak.Spec.MachineID() != m.Spec.ID || ak.DeletionTimestamp != nil {
			continue
		} else if key, err := evidence.AKOf(ak); err == nil && m.BoundTo(key.Fingerprint()) {
			vouched := ak.DeepCopy()
			vouched.SetClaim(v1alpha1.ClaimVouched)
			return func(ctx context.Context) error { return c.Patch(ctx, vouched, client.MergeFrom(ak)) }, nil
		}
	}
	if m.Status.Binding.PublicKey == "" {
		return nil, fmt.Errorf("the key of %s is not on record; create its AttestationKey again, or restore a backup", m.Name)
	}
	return func(ctx context.Context) error {
		ak := fleet.BoundKey(m)
		ak.Namespace = c.Namespace
		return c.Create(ctx, ak)
	}, nil
}

// Ban shuts TPMs out, or lets them back.
type Ban struct {
	Change `json:"-"`
	EKs    []v1alpha1.Fingerprint `json:"eks"`
	// Stranded are the Machines of those TPMs.
	Stranded []string `json:"stranded"`
}

// BanEKs takes each TPM by its endorsement key's fingerprint, or by its Machine. It revokes those
// Machines too, so that they stay out even under another cluster object.
func BanEKs(ctx context.Context, c *kube.Client, typed []string) (*Ban, error) {
	b, revoke, err := findTPMs(ctx, c, typed, true)
	if err != nil {
		return nil, err
	}
	b.Question = "Ban " + text.Count(len(b.EKs), "TPM") + "?"
	b.Apply = func(ctx context.Context) error { return errors.Join(fleet.SetBans(ctx, c, b.EKs, nil), revoke(ctx)) }
	return b, nil
}

// LiftBan undoes BanEKs, and takes the TPM out of spec.enrollment.bannedEKs too.
func LiftBan(ctx context.Context, c *kube.Client, typed string) (*Change, error) {
	b, restore, err := findTPMs(ctx, c, []string{typed}, false)
	if err != nil {
		return nil, err
	}
	unlist := editCluster(c, func(spec *v1alpha1.TrustedExecutionClusterSpec) error {
		spec.Enrollment.BannedEKs = slices.DeleteFunc(spec.Enrollment.BannedEKs, func(listed v1alpha1.TypedDigest) bool {
			return binding.ListOf([]v1alpha1.TypedDigest{listed})[b.EKs[0]]
		})
		return nil
	})
	return &Change{
		Question: fmt.Sprintf("Let the TPM %s enrol, and boot %s (%s)?", b.EKs[0], text.Count(len(b.Stranded), "Machine"), text.Some(b.Stranded, 20)),
		Result:   fmt.Sprintf("The TPM %s is not banned.", b.EKs[0]),
		Apply: func(ctx context.Context) error {
			return errors.Join(fleet.SetBans(ctx, c, nil, b.EKs), unlist(ctx), restore(ctx))
		},
	}, nil
}

// findTPMs also gives what revokes their Machines, or lets them back.
func findTPMs(ctx context.Context, c *kube.Client, typed []string, revoked bool) (*Ban, func(context.Context) error, error) {
	b := &Ban{Stranded: []string{}}
	for _, one := range typed {
		key, err := findEK(ctx, c, one)
		if err != nil {
			return nil, nil, err
		}
		b.EKs = append(b.EKs, key)
	}
	var machines v1alpha1.MachineList
	err := c.ListHere(ctx, &machines)
	machines.Items = slices.DeleteFunc(machines.Items, func(m v1alpha1.Machine) bool {
		return m.DeletionTimestamp != nil || m.Status.Binding == nil || !slices.Contains(b.EKs, m.Status.Binding.EK)
	})
	for _, m := range machines.Items {
		b.Stranded = append(b.Stranded, m.Name)
	}
	return b, func(ctx context.Context) (err error) {
		for _, m := range kube.Pointers(machines.Items) {
			err = errors.Join(err, setRevoked(c, m, revoked)(ctx))
		}
		return err
	}, err
}

func findEK(ctx context.Context, c *kube.Client, typed string) (v1alpha1.Fingerprint, error) {
	if digest, err := boot.ParseDigest(typed); err == nil {
		return v1alpha1.Fingerprint("sha256:" + digest), nil
	}
	m, err := fleet.FindMachine(ctx, c, typed)
	if err != nil {
		return "", err
	} else if m.Status.Binding == nil || m.Status.Binding.EK == "" {
		return "", fmt.Errorf("%s never proved an endorsement key, so there is none to ban; to shut it out, use --machine", m.Name)
	}
	return m.Status.Binding.EK, nil
}
