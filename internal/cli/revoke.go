package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// revocation is the output of tec revoke: what it would do, said before it asks.
type revocation struct {
	Images []string `json:"images"`
	// Stranded would stop booting. Unknown have no boot on record.
	Stranded []string `json:"stranded"`
	Unknown  []string `json:"unknown"`

	objects []v1alpha1.ApprovedImage
}

func revokeCommand() *cobra.Command {
	var where clusterFlags
	var dryRun, ban bool
	cmd := &cobra.Command{
		Use:   "revoke (IMAGE... | --ek EK...)",
		Short: "Withdraw an image's approval, or ban a TPM",
		Long: "List the nodes that would stop booting without an image, ask, and delete its\n" +
			"ApprovedImage. IMAGE is that object's name, or the image's reference or digest.\n" +
			"Each node is judged by the boot with which it last asked for its key.\n\n" +
			"With --ek, ban TPMs instead: each by its endorsement key's fingerprint, or by its Machine.",
		Example: "  tec revoke fedora-coreos-3f9a1c0b77de --dry-run\n  tec revoke fedora-coreos-3f9a1c0b77de",
		Args:    cobra.MinimumNArgs(1), ValidArgsFunction: where.complete(v1alpha1.ApprovedImageKind),
	}
	where.add(cmd)
	format := addOutput(cmd)
	addYes(cmd)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only list the nodes")
	cmd.Flags().BoolVar(&ban, "ek", false, "the arguments name TPMs to ban")
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		c, err := where.client()
		if err != nil {
			return err
		}
		if ban {
			return banEKs(cmd, c, args, format, dryRun)
		}
		r, err := planRevocation(cmd.Context(), c, args)
		if err != nil {
			return err
		}
		if err := printResult(cmd, format, r, r.print); err != nil || dryRun {
			return err
		}
		if err := confirm(cmd, "Revoke "+strings.Join(r.Images, ", ")+"?"); err != nil {
			return err
		}
		for _, img := range r.objects {
			if err := c.Delete(cmd.Context(), &img, client.Preconditions{UID: &img.UID}); client.IgnoreNotFound(err) != nil {
				return err
			}
			note(cmd, "revoked %s", img.Name)
		}
		return nil
	})
	return cmd
}

func planRevocation(ctx context.Context, c *kube.Client, typed []string) (revocation, error) {
	all, err := readFleet(ctx, c)
	if err != nil {
		return revocation{}, err
	}
	r := revocation{Stranded: []string{}, Unknown: []string{}}
	for _, one := range typed {
		reference, found := image.CleanReference(one), false
		for _, img := range all.images {
			have := image.CleanReference(img.Spec.Image)
			if img.Name != objectName(one) && have != reference && !strings.HasSuffix(have, "@"+strings.ToLower(reference)) {
				continue
			}
			if found = true; !slices.Contains(r.Images, img.Name) {
				r.Images, r.objects = append(r.Images, img.Name), append(r.objects, img)
			}
		}
		if !found {
			return r, fmt.Errorf("no ApprovedImage in the namespace %s has the name, reference or digest %q; \"tec status\" lists them", c.Namespace, one)
		}
	}
	var spec v1alpha1.BootPolicy
	if all.cluster != nil {
		spec = all.cluster.Spec.BootPolicy
	}
	r.Stranded = append(r.Stranded, fleet.Dependents(r.Images, all.images, spec, all.machines)...)
	for _, m := range all.machines {
		if fleet.StateOfMachine(&m) == fleet.Unseen {
			r.Unknown = append(r.Unknown, m.Name)
		}
	}
	return r, nil
}

func (r revocation) print(w io.Writer) {
	if len(r.Stranded) == 0 {
		fmt.Fprintf(w, "No node is known to need %s.\n", strings.Join(r.Images, " or "))
	} else {
		fmt.Fprintf(w, "%s would stop booting:\n  %s\n", count(len(r.Stranded), "node"), strings.Join(r.Stranded, "\n  "))
	}
	if len(r.Unknown) > 0 {
		fmt.Fprintf(w, "For %s no boot is on record, so it is not known:\n  %s\n", count(len(r.Unknown), "node"), strings.Join(r.Unknown, "\n  "))
	}
}
