package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/report"
	"github.com/tecoperator/tec-operator/internal/text"
)

// Revocation is the withdrawal of images.
type Revocation struct {
	Change `json:"-"`
	Images []string `json:"images"`
	// Stranded would stop booting. Unknown have no boot on record.
	Stranded []string `json:"stranded"`
	Unknown  []string `json:"unknown"`
}

// RevokeImages withdraws the approvals that have these names, references or digests.
func RevokeImages(ctx context.Context, c *kube.Client, typed []string) (*Revocation, error) {
	all, err := fleet.Read(ctx, c.ListHere)
	if err != nil {
		return nil, err
	}
	r := &Revocation{Stranded: []string{}, Unknown: []string{}}
	var going []*v1alpha1.ApprovedImage
	for _, one := range typed {
		reference, found := image.CleanReference(one), false
		for _, img := range all.Images {
			have := image.CleanReference(img.Spec.Image)
			if img.Name != fleet.ObjectName(one) && have != reference && !strings.HasSuffix(have, "@"+strings.ToLower(reference)) {
				continue
			}
			if found = true; !slices.Contains(r.Images, img.Name) {
				r.Images, going = append(r.Images, img.Name), append(going, img)
			}
		}
		if !found {
			return nil, fmt.Errorf("no ApprovedImage in the namespace %s has the name, reference or digest %q; \"tec status\" lists them", c.Namespace, one)
		}
	}
	var spec v1alpha1.BootPolicy
	if all.Cluster != nil {
		spec = all.Cluster.Spec.BootPolicy
	}
	r.Stranded = append(r.Stranded, bootpolicy.Dependents(r.Images, all.Images, spec, all.Machines)...)
	for _, m := range all.Machines {
		if report.StateOfMachine(m) == report.Unseen {
			r.Unknown = append(r.Unknown, m.Name)
		}
	}
	r.Question, r.Note = "Revoke "+strings.Join(r.Images, ", ")+"?", "revoked "+strings.Join(r.Images, ", ")
	r.Apply = func(ctx context.Context) (err error) {
		for _, img := range going {
			err = errors.Join(err, client.IgnoreNotFound(c.Delete(ctx, img, client.Preconditions{UID: &img.UID})))
		}
		return err
	}
	return r, nil
}

// Ban shuts TPMs out.
type Ban struct {
	Change   `json:"-"`
	EKs      []v1alpha1.Fingerprint `json:"eks"`
	Stranded []string               `json:"stranded"`
}

// BanEKs takes each TPM by its endorsement key's fingerprint, or by its Machine.
func BanEKs(ctx context.Context, c *kube.Client, typed []string) (*Ban, error) {
	b, banned := &Ban{Stranded: []string{}}, binding.List{}
	for _, one := range typed {
		key, err := findEK(ctx, c, one)
		if err != nil {
			return nil, err
		}
		b.EKs, banned[key] = append(b.EKs, key), true
	}
	var machines v1alpha1.MachineList
	err := c.ListHere(ctx, &machines)
	for _, m := range machines.Items {
		if release.ShutOutBy(banned, &m) {
			b.Stranded = append(b.Stranded, m.Name)
		} else if m.Status.Binding != nil && banned[m.Status.Binding.EK] && m.State().VTPM != "" {
			b.Note = "a ban does not reach a confidential VM's vTPM; run: tec revoke --vtpm " + m.Name
		}
	}
	b.Question = "Ban " + text.Count(len(b.EKs), "TPM") + "?"
	b.Apply = editCluster(c, func(spec *v1alpha1.TrustedExecutionClusterSpec) error {
		for _, key := range b.EKs {
			if !binding.ListOf(spec.Enrollment.BannedEKs)[key] {
				spec.Enrollment.BannedEKs = append(spec.Enrollment.BannedEKs, v1alpha1.TypedDigest(key))
			}
		}
		return nil
	})
	return b, err
}

func findEK(ctx context.Context, c *kube.Client, typed string) (v1alpha1.Fingerprint, error) {
	if digest, err := boot.ParseDigest(typed); err == nil {
		return v1alpha1.Fingerprint("sha256:" + digest), nil
	}
	m, err := fleet.FindMachine(ctx, c, typed)
	if err != nil {
		return "", err
	} else if m.Status.Binding == nil || m.Status.Binding.EK == "" {
		return "", fmt.Errorf("%s never proved an endorsement key, so there is none to ban; to retire it, delete the Machine", m.Name)
	}
	return m.Status.Binding.EK, nil
}
