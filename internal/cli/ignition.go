package cli

import (
	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/server/enroll"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

func ignitionCommand() *cobra.Command {
	var where clusterFlags
	var address, caFile string
	cmd := &cobra.Command{
		Use:   "ignition",
		Short: "Print the Ignition config that enrols a new node",
		Long: "Print an Ignition config that merges the registration server's answer, with the\n" +
			"CA to trust for it. It holds no secret, and serves any number of nodes. Give it\n" +
			"to a node as it is, or merge it into your own.",
		Example: "  tec ignition > enrol.ign\n  tec ignition --address enrol.example.com:443",
		Args:    cobra.NoArgs,
	}
	where.add(cmd)
	cmd.Flags().StringVar(&address, "address", "", "the registration server's `host[:port]` as nodes see it (default: from the cluster object)")
	cmd.Flags().StringVar(&caFile, "ca", "", "reach it over TLS, trusting the certificates in this PEM `file` (default: its Secret's ca.crt)")
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if address != "" {
			address, err = pin.ParseAddress(address)
		}
		return err
	}
	cmd.RunE = where.work(func(cmd *cobra.Command, c *kube.Client, _ []string) error {
		stub, err := enroll.StubFor(cmd.Context(), c, address, caFile)
		if err != nil {
			return err
		}
		return printResult(cmd, &choice{value: "json"}, stub, nil)
	})
	return cmd
}
