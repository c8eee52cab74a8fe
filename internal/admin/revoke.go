package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/kube"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/report"
)

// Revocation is the withdrawal of images.
type Revocation struct {
	Change `json:"-"`
	Images []string `json:"images"`
	// Stranded would stop booting. Unknown have no boot on record.
	Stranded []string `json:"stranded"`
	Unknown  []string `json:"unknown"`
	// Alike stay approved, and admit every boot of one of the Images.
	Alike []string `json:"alike,omitempty"`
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
	for _, img := range going {
		for _, name := range bootpolicy.Alike(img, all.Images) {
			if !slices.Contains(r.Images, name) && !slices.Contains(r.Alike, name) {
				r.Alike = append(r.Alike, name)
			}
		}
	}
	var spec v1alpha1.BootPolicy
	if all.Cluster != nil {
		spec = all.Cluster.Spec.BootPolicy
	}
	r.Stranded = append(r.Stranded, release.Dependents(r.Images, all.Images, spec, all.Machines)...)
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
