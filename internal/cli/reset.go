package cli

import (
	"strconv"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/admin"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
)

func resetCommand() *cobra.Command {
	var where clusterFlags
	cmd := &cobra.Command{
		Use:   "reset (--boot | --event-log | --volume | --count | --node | --vtpm) MACHINE...",
		Short: "Lower a Machine's record, or unbind its Node or its vTPM",
		Long: "A Machine is held to the most that it has proven. With --boot, forget its UKI, its verified root,\n" +
			"its proven initramfs and its Secure Boot signers. It still needs its event log and Secure Boot.\n\n" +
			"With --event-log, forget those two as well, so that it may boot with the stock pin, get\n" +
			"its key from a Trustee, or be installed again.\n\n" +
			"With --volume, forget the identity of its volume, which \"cryptsetup reencrypt\" changes.\n\n" +
			"With --count, forget how often its TPM has been reset, after you restored a VM from a snapshot.\n\n" +
			"With --node, free its name in the cluster, and withdraw \"tec approve --join\".\n\n" +
			"With --vtpm, unbind its vTPM, and close a window from \"tec approve\". The disk goes back to the\n" +
			"attestation key that the node registered.",
		Example: "  tec reset --event-log machine-1f0c",
		Args:    cobra.MinimumNArgs(1), ValidArgsFunction: where.complete(v1alpha1.MachineKind),
	}
	where.add(cmd)
	addAsking(cmd)
	var names []string
	var plan func(*kube.Client, *v1alpha1.Machine) *admin.Change
	for _, flag := range []struct {
		name, usage string
		plan        func(*kube.Client, *v1alpha1.Machine) *admin.Change
	}{
		{"boot", "forget all but its event log and Secure Boot", admin.ResetBoot},
		{"event-log", "forget all that it has proven", admin.ResetEventLog},
		{"volume", "forget the identity of its volume", admin.ResetVolume},
		{"count", "forget its TPM's count of resets", admin.ResetCount},
		{"node", "unlink its Node", admin.ResetNode},
		{"vtpm", "unbind its vTPM", admin.ResetVTPM},
	} {
		names = append(names, flag.name)
		cmd.Flags().BoolFunc(flag.name, flag.usage, func(typed string) error {
			on, err := strconv.ParseBool(typed)
			if on {
				plan = flag.plan
			}
			return err
		})
	}
	cmd.MarkFlagsOneRequired(names...)
	cmd.MarkFlagsMutuallyExclusive(names...)
	cmd.RunE = where.work(func(cmd *cobra.Command, c *kube.Client, args []string) error {
		if plan == nil {
			return nil
		}
		return changeMachines(cmd, c, args, plan)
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
