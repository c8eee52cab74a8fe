package cli

import (
	"errors"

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
		Use:   "reset (--event-log | --vtpm) MACHINE...",
		Short: "Forget a Machine's event log or vTPM",
		Long: "With --event-log, forget that the node has sent an event log, so that it may boot with\n" +
			"the stock pin, get its key from a Trustee, or be installed again.\n\n" +
			"With --vtpm, unbind its vTPM, and close a window from \"tec approve\". The disk goes back to the\n" +
			"attestation key that the node registered.",
		Example: "  tec reset --event-log machine-1f0c",
		Args:    cobra.MinimumNArgs(1), ValidArgsFunction: where.complete(v1alpha1.MachineKind),
	}
	where.add(cmd)
	addAsking(cmd)
	eventLog := cmd.Flags().Bool("event-log", false, "forget that it has sent an event log")
	cmd.Flags().BoolVar(&vtpm, "vtpm", false, "unbind its vTPM")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if vtpm == *eventLog {
			return errors.New("give either --event-log or --vtpm")
		}
		return nil
	}
	cmd.RunE = where.work(func(cmd *cobra.Command, c *kube.Client, args []string) error {
		if vtpm {
			return changeMachines(cmd, c, args, admin.ResetVTPM)
		}
		return changeMachines(cmd, c, args, admin.ResetEventLog)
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
