package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/admin"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
)

func revokeCommand() *cobra.Command {
	var where clusterFlags
	var ban, vtpm, machine bool
	cmd := &cobra.Command{
		Use:   "revoke (IMAGE... | --machine MACHINE... | --ek EK... | --vtpm MACHINE...)",
		Short: "Withdraw an image's approval, shut a node out, or ban a TPM",
		Long: "List the nodes that would stop booting without an image, ask, and delete its\n" +
			"ApprovedImage. IMAGE is that object's name, or the image's reference or digest.\n" +
			"Each node is judged by the boot with which it last asked for its key.\n\n" +
			"With --machine, shut nodes out instead. Their Machines and keys stay.\n\n" +
			"With --ek, ban TPMs, each by its endorsement key's fingerprint or by its Machine, and\n" +
			"revoke their Machines.\n\n" +
			"With --vtpm, shut each Machine's vTPM out. No other key gets its disk either.",
		Example: "  tec revoke fedora-coreos-3f9a1c0b77de --dry-run\n  tec revoke fedora-coreos-3f9a1c0b77de",
		Args:    cobra.MinimumNArgs(1), ValidArgsFunction: where.complete(v1alpha1.ApprovedImageKind),
	}
	where.add(cmd)
	format := addOutput(cmd)
	addAsking(cmd)
	cmd.Flags().BoolVar(&ban, "ek", false, "the arguments name TPMs to ban")
	cmd.Flags().BoolVar(&vtpm, "vtpm", false, "the arguments name Machines whose vTPM to shut out")
	cmd.Flags().BoolVar(&machine, "machine", false, "the arguments name Machines to shut out")
	cmd.MarkFlagsMutuallyExclusive("ek", "vtpm", "machine")
	cmd.MarkFlagsMutuallyExclusive("output", "vtpm", "machine")
	cmd.RunE = where.work(func(cmd *cobra.Command, c *kube.Client, args []string) error {
		if vtpm {
			return changeMachines(cmd, c, args, admin.RevokeVTPM)
		} else if machine {
			return changeMachines(cmd, c, args, admin.RevokeMachine)
		} else if ban {
			b, err := admin.BanEKs(cmd.Context(), c, args)
			if err != nil {
				return err
			} else if err := printResult(cmd, format, b, func(w io.Writer) {
				fmt.Fprintln(w, strings.Join(append([]string{text.Count(len(b.Stranded), "node") + " would stop booting."}, b.Stranded...), "\n  "))
			}); err != nil {
				return err
			}
			return carryOut(cmd, &b.Change)
		}
		r, err := admin.RevokeImages(cmd.Context(), c, args)
		if err != nil {
			return err
		} else if err := printResult(cmd, format, r, func(w io.Writer) { printRevocation(w, r) }); err != nil {
			return err
		}
		return carryOut(cmd, &r.Change)
	})
	return cmd
}

func printRevocation(w io.Writer, r *admin.Revocation) {
	if len(r.Alike) > 0 {
		fmt.Fprintf(w, "%s cannot be told apart from %s, which has the same boot files. Any of its nodes that are not listed here boot on until that is revoked too.\n",
			strings.Join(r.Images, " or "), strings.Join(r.Alike, " or "))
	}
	if len(r.Stranded) > 0 {
		fmt.Fprintf(w, "%s would stop booting:\n  %s\n", text.Count(len(r.Stranded), "node"), strings.Join(r.Stranded, "\n  "))
	} else if len(r.Alike) == 0 {
		fmt.Fprintf(w, "No node is known to need %s.\n", strings.Join(r.Images, " or "))
	}
	if len(r.Unknown) > 0 {
		fmt.Fprintf(w, "For %s no boot is on record, so it is not known:\n  %s\n", text.Count(len(r.Unknown), "node"), strings.Join(r.Unknown, "\n  "))
	}
}
