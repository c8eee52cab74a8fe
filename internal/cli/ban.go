package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/attest/ek"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// ban is the output of tec revoke --ek.
type ban struct {
	EKs      []v1alpha1.Fingerprint `json:"eks"`
	Stranded []string               `json:"stranded"`
}

func banEKs(cmd *cobra.Command, c *kube.Client, typed []string, format *choice, dryRun bool) error {
	ctx, b := cmd.Context(), ban{Stranded: []string{}}
	for _, one := range typed {
		banned, err := findEK(ctx, c, one)
		if err != nil {
			return err
		}
		b.EKs = append(b.EKs, banned)
	}
	all, err := readFleet(ctx, c)
	if err != nil {
		return err
	}
	for _, m := range all.machines {
		if m.Status.Binding != nil && slices.Contains(b.EKs, m.Status.Binding.EK) {
			b.Stranded = append(b.Stranded, m.Name)
		}
	}
	err = printResult(cmd, format, b, func(w io.Writer) {
		fmt.Fprintln(w, strings.Join(append([]string{count(len(b.Stranded), "node") + " would stop booting."}, b.Stranded...), "\n  "))
	})
	if err != nil || dryRun {
		return err
	} else if err := confirm(cmd, "Ban "+count(len(b.EKs), "TPM")+"?"); err != nil {
		return err
	}
	return editCluster(ctx, c, func(spec *v1alpha1.TrustedExecutionClusterSpec) error {
		for _, banned := range b.EKs {
			if !ek.Fingerprints(spec.Enrollment.BannedEKs).Has(banned) {
				spec.Enrollment.BannedEKs = append(spec.Enrollment.BannedEKs, v1alpha1.TypedDigest(banned))
			}
		}
		return nil
	})
}

func findEK(ctx context.Context, c *kube.Client, typed string) (v1alpha1.Fingerprint, error) {
	if digest, err := boot.ParseDigest(typed); err == nil {
		return v1alpha1.Fingerprint("sha256:" + digest), nil
	}
	m, err := findMachine(ctx, c, typed)
	if err != nil {
		return "", err
	} else if m.Status.Binding == nil || m.Status.Binding.EK == "" {
		return "", fmt.Errorf("%s never proved an endorsement key, so there is none to ban; to retire it, delete the Machine", m.Name)
	}
	return m.Status.Binding.EK, nil
}
