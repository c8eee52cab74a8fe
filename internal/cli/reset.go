package cli

import (
	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/admin"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
)

func resetCommand() *cobra.Command {
	var where clusterFlags
	var vtpm bool
	cmd := &cobra.Command{
		Use:   "reset (--boot | --event-log | --volume | --vtpm) MACHINE...",
		Short: "Lower a Machine's record, or unbind its vTPM",
		Long: "A Machine is held to the most that it has proven. With --boot, forget its UKI, its verified root,\n" +
			"its proven initramfs and its Secure Boot signers. It still needs its event log and Secure Boot.\n\n" +
			"With --event-log, forget those two as well, so that it may boot with the stock pin, get\n" +
			"its key from a Trustee, or be installed again.\n\n" +
			"With --volume, forget the identity of its volume, which \"cryptsetup reencrypt\" changes.\n\n" +
			"With --vtpm, unbind its vTPM, and close a window from \"tec approve\". The disk goes back to the\n" +
			"attestation key that the node registered.",
		Example: "  tec reset --event-log machine-1f0c",
		Args:    cobra.MinimumNArgs(1), ValidArgsFunction: where.complete(v1alpha1.MachineKind),
	}
	where.add(cmd)
	addAsking(cmd)
	eventLog := cmd.Flags().Bool("event-log", false, "forget all that it has proven")
	boot := cmd.Flags().Bool("boot", false, "forget all but its event log and Secure Boot")
	volume := cmd.Flags().Bool("volume", false, "forget the identity of its volume")
	cmd.Flags().BoolVar(&vtpm, "vtpm", false, "unbind its vTPM")
	cmd.MarkFlagsOneRequired("boot", "event-log", "volume", "vtpm")
	cmd.MarkFlagsMutuallyExclusive("boot", "event-log", "volume", "vtpm")
	cmd.RunE = where.work(func(cmd *cobra.Command, c *kube.Client, args []string) error {
		switch {
		case vtpm:
			return changeMachines(cmd, c, args, admin.ResetVTPM)
		case *eventLog:
			return changeMachines(cmd, c, args, admin.ResetEventLog)
		case *volume:
			return changeMachines(cmd, c, args, admin.ResetVolume)
		case *boot:
			return changeMachines(cmd, c, args, admin.ResetBoot)
		}
		return nil
	})
	return cmd
}

// changeMachines finds every Machine before it changes any.
func changeMachines(cmd *cobra.Command, c *kube.Client, names []string, plan func(*kube.Client, *v1alpha1.Machine) *admin.Change) error {
	var changes []*admin.Change
	for _, name := range names {
		m, err := fleet.FindMachine(cmd.Context(), c, name)
		if err != nil {
			return err
		}
		changes = append(changes, plan(c, m))
	}
	return carryOut(cmd, changes...)
}
