package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/server/enroll"
	"github.com/tecoperator/tec-operator/internal/tokens"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

func ignitionCommand() *cobra.Command {
	var where clusterFlags
	var address, caFile string
	cmd := &cobra.Command{
		Use:   "ignition",
		Short: "Print the Ignition config that enrols a new node",
		Long: "Print an Ignition config that merges the registration server's answer, with the\n" +
			"CA to trust for it. Give it to a node as it is, or merge it into your own.\n" +
			"\"tec-agent enrol\" reads the same file.\n\n" +
			"In the modes Token and Endorsed it holds a new join token, so keep it secret.\n" +
			"Listed TPMs and Google's VMs need none: --no-token gives a config that never expires.",
		Example: "  tec ignition > enrol.ign\n  tec ignition --lifetime 1h --uses 1 > one-node.ign\n  tec ignition --volume root=/dev/md/md-root,xfs --volume data=/dev/sdc\n" +
			"  tec ignition --label rack=a7 --label role=storage\n  tec ignition --address enrol.example.com:443",
		Args: cobra.NoArgs,
	}
	where.add(cmd)
	cmd.Flags().StringVar(&address, "address", "", "the registration server's `host[:port]` as nodes see it (default: from the cluster object)")
	cmd.Flags().StringVar(&caFile, "ca", "", "reach it over TLS, trusting the certificates in this PEM `file` (default: its Secret's ca.crt)")
	lifetime := cmd.Flags().Duration("lifetime", tokens.DefaultLifetime, "how long the join token is valid")
	uses := cmd.Flags().Int("uses", 0, "how many nodes it admits (default: any number)")
	noToken := cmd.Flags().Bool("no-token", false, "make no join token, for nodes that the mode Endorsed admits without one")
	cmd.MarkFlagsMutuallyExclusive("no-token", "lifetime")
	cmd.MarkFlagsMutuallyExclusive("no-token", "uses")
	typed := cmd.Flags().StringArray("volume", nil, "encrypt this `NAME=DEVICE[,FORMAT]`, where FORMAT is ext4, xfs, btrfs or none; repeat it for more (default "+pin.DefaultVolume.String()+")")
	typedLabels := cmd.Flags().StringArray("label", nil, "put this `KEY=VALUE` on each Machine that the join token makes; repeat it for more")
	cmd.MarkFlagsMutuallyExclusive("no-token", "label")
	var volumes []pin.Volume
	var onMachines labels.Set
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if *lifetime < time.Second || (cmd.Flags().Changed("uses") && (*uses < 1 || *uses > tokens.MaxUses)) {
			return fmt.Errorf("--lifetime must be at least 1s, and --uses from 1 to %d", tokens.MaxUses)
		} else if onMachines, err = tokens.ParseLabels(*typedLabels); err != nil {
			return fmt.Errorf("--label: %w", err)
		} else if volumes, err = pin.ParseVolumes(*typed); err == nil && address != "" {
			address, err = pin.ParseAddress(address)
		}
		return err
	}
	cmd.RunE = where.work(func(cmd *cobra.Command, c *kube.Client, _ []string) error {
		cluster, err := fleet.FindCluster(cmd.Context(), c)
		if err != nil {
			return err
		}
		stub, err := enroll.StubFor(cmd.Context(), c, cluster, address, caFile)
		if err != nil {
			return err
		}
		if len(*typed) > 0 {
			stub.Encrypt(volumes)
		} else {
			note(cmd, "if Ignition reads this, it wipes %s and makes %s there, whatever your own config says; --volume chooses otherwise", pin.DefaultVolume.Device, pin.DefaultVolume.Format)
		}
		if mode := cluster.Spec.EnrollmentMode(); *noToken && mode == v1alpha1.EnrollToken {
			return errors.New("the enrolment mode Token admits no node without a join token; --no-token is for the mode Endorsed")
		} else if mode.TakesTokens() && !*noToken {
			expires := time.Now().Add(*lifetime).UTC().Round(time.Second)
			id, token, err := tokens.Create(cmd.Context(), c, cluster, expires, *uses, onMachines)
			if err != nil {
				return err
			}
			stub.Present(token)
			note(cmd, "this holds the join token %s, which is valid until %s", id, expires.Format(time.RFC3339))
		} else if cmd.Flags().Changed("lifetime") || *uses > 0 || len(onMachines) > 0 {
			return fmt.Errorf("the enrolment mode %s takes no join token, so --lifetime and --uses would limit nothing, and --label would label nothing", mode)
		}
		if h := release.Hinders(cluster.Spec); h != nil && h.Total {
			note(cmd, "%s", h.Message)
		}
		return printResult(cmd, &choice{value: "json"}, stub, nil)
	})
	return cmd
}
