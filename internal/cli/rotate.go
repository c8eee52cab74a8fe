package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

func rotateCommand() *cobra.Command {
	var where clusterFlags
	var all bool
	cmd := &cobra.Command{
		Use:   "rotate (MACHINE... | --all)",
		Short: "Stage a new disk key, which each node takes up at its next boot",
		Long: "Stage a new disk key. At its next boot, tec-agent adds a slot for it, proves that it\n" +
			"opens, and confirms. Only then is the old key retired. The new token also has today's\n" +
			"broker addresses and CA. Take a backup before the nodes reboot.",
		Example:           "  tec rotate machine-1f0c\n  tec rotate --all",
		ValidArgsFunction: where.complete(v1alpha1.MachineKind),
	}
	where.add(cmd)
	cmd.Flags().BoolVar(&all, "all", false, "every Machine that has had its key")
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if all == (len(args) > 0) {
			return errors.New("name some Machines, or give --all")
		}
		return nil
	}
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		c, err := where.client()
		if err != nil {
			return err
		}
		if _, err := activeCluster(ctx, c); err != nil {
			return err
		}
		var chosen v1alpha1.MachineList
		if all {
			if err := c.List(ctx, &chosen, client.InNamespace(c.Namespace)); err != nil {
				return err
			}
		}
		for _, name := range args {
			m, err := findMachine(ctx, c, name)
			if err != nil {
				return err
			} else if !m.Released() {
				return fmt.Errorf("%s has not had its key yet, so there is nothing to rotate", m.Name)
			}
			chosen.Items = append(chosen.Items, *m)
		}
		asked, waiting := 0, 0
		for _, m := range chosen.Items {
			lost := kube.ReasonOf(m.Status.Conditions, v1alpha1.KeyRotated) == v1alpha1.ReasonNextKeyLost
			if !m.Released() || m.DeletionTimestamp != nil {
				continue
			} else if m.Spec.KeyGeneration > m.CurrentGeneration() && !lost {
				waiting++
				continue
			}
			raised := m.DeepCopy()
			raised.Spec.KeyGeneration = max(m.Spec.KeyGeneration, m.CurrentGeneration()) + 1
			if err := c.Patch(ctx, raised, client.MergeFrom(&m)); client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("%s: %w", m.Name, err)
			}
			asked++
		}
		say(cmd, "Asked for a new key for %s; %d had one waiting already.", count(asked, "Machine"), waiting)
		say(cmd, "Take a backup, then reboot the nodes. \"tec status\" shows who has not confirmed.")
		return nil
	})
	return cmd
}
