package cli

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy"
)

func approveCommand() *cobra.Command {
	var where clusterFlags
	var name, efivars, machine string
	cmd := &cobra.Command{
		Use:   "approve --platform NAME (--efivars DIR | --from-machine MACHINE)",
		Short: "Approve a platform's Secure Boot keys",
		Long: "Add a platform to the cluster object's spec.bootPolicy.platforms. From the first\n" +
			"one on, a node on any other platform is refused.",
		Example: "  tec approve --platform rack-a --efivars ./efivars\n  tec approve --platform rack-a-new-dbx --from-machine MACHINE",
		Args:    cobra.NoArgs,
	}
	where.add(cmd)
	cmd.Flags().StringVar(&name, "platform", "", "the platform's `name`")
	cmd.Flags().StringVar(&efivars, "efivars", "", "take its keys from the copy of /sys/firmware/efi/efivars in this `directory`")
	cmd.Flags().StringVar(&machine, "from-machine", "", "take them from this `Machine`'s last boot, which you vouch for")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if name == "" || (efivars == "") == (machine == "") {
			return errors.New("give --platform, and either --efivars or --from-machine")
		}
		return nil
	}
	cmd.RunE = work(func(cmd *cobra.Command, _ []string) error {
		c, err := where.client()
		if err != nil {
			return err
		}
		var platform v1alpha1.Platform
		if efivars != "" {
			platform, err = platformInDir(name, efivars)
		} else {
			platform, err = platformOfMachine(cmd, c, name, machine)
		}
		if err == nil {
			err = retry.RetryOnConflict(retry.DefaultBackoff, func() error { return pinPlatform(cmd.Context(), c, platform) })
		}
		if err == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "The platform %q is approved.\n", name)
		}
		return err
	})
	return cmd
}

func platformInDir(name, dir string) (v1alpha1.Platform, error) {
	variables, err := image.ReadEFIVars(dir)
	if err != nil {
		return v1alpha1.Platform{}, err
	}
	pinned, err := variables.Firmware.Pin()
	if err != nil {
		return v1alpha1.Platform{}, fmt.Errorf("%s: %w", dir, err)
	}
	return v1alpha1.Platform{Name: name, Variables: pinned}, nil
}

func platformOfMachine(cmd *cobra.Command, c *kube.Client, name, machine string) (v1alpha1.Platform, error) {
	m, err := findMachine(cmd.Context(), c, machine)
	if err != nil {
		return v1alpha1.Platform{}, err
	}
	booted, err := lastBoot(m)
	if err != nil {
		return v1alpha1.Platform{}, err
	}
	platform, err := policy.PlatformOf(name, booted)
	if err != nil {
		return platform, fmt.Errorf("%s cannot stand for a platform: %w", m.Name, err)
	}
	if !booted.EventLog {
		note(cmd, "%s sent no event log, so its bare PCR 7 is pinned, on your word that Secure Boot was on; a new shim may change that value", m.Name)
	}
	return platform, nil
}

func pinPlatform(ctx context.Context, c *kube.Client, platform v1alpha1.Platform) error {
	cluster, err := activeCluster(ctx, c)
	if err != nil {
		return err
	}
	pinned := cluster.Spec.BootPolicy.Platforms
	if i := slices.IndexFunc(pinned, func(p v1alpha1.Platform) bool { return p.Name == platform.Name }); i >= 0 {
		if reflect.DeepEqual(pinned[i], platform) {
			return nil
		}
		return fmt.Errorf("the platform %q is already pinned to other keys, which nodes may still have; choose another name", platform.Name)
	}
	changed := cluster.DeepCopy()
	changed.Spec.BootPolicy.Platforms = append(changed.Spec.BootPolicy.Platforms, platform)
	return c.Patch(ctx, changed, client.MergeFromWithOptions(cluster, client.MergeFromWithOptimisticLock{}))
}
