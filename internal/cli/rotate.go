package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/admin"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
)

func rotateCommand() *cobra.Command {
	var where clusterFlags
	var all bool
	cmd := &cobra.Command{
		Use:   "rotate (MACHINE... | --all)",
		Short: "Stage a new disk key, which each node takes up at its next boot",
		Long: "Stage a new disk key. At its next boot, tec-agent adds a slot for it, proves that it\n" +
			"opens, and confirms. Only then is the old key retired. The new token also has today's\n" +
			"broker addresses and CA. The key is offered once a backup has it, or at once if\n" +
			"spec.recovery.recipients lets the node keep a recovery copy.",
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
	cmd.RunE = where.work(func(cmd *cobra.Command, c *kube.Client, args []string) error {
		asked, waiting, err := admin.Rotate(cmd.Context(), c, args)
		if err != nil {
			return err
		}
		say(cmd, "Asked for a new key for %s; %d had one waiting already.", text.Count(asked, "Machine"), waiting)
		say(cmd, "Each node takes it up at its next boot. \"tec status\" shows who has not, and whether a backup must come first.")
		return nil
	})
	return cmd
}
