package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/server/enroll"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

const maxCABundle = 1 << 20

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
		cluster, err := fleet.FindCluster(cmd.Context(), c)
		if err != nil {
			return err
		}
		if address == "" {
			if address, err = component.RegisterAddress(cluster.Spec); err != nil {
				return fmt.Errorf("%w; or give --address", err)
			}
		}
		ca, err := registerCA(cmd.Context(), c, component.Register.TLSSecret(cluster.Spec), caFile)
		if err != nil {
			return err
		}
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		return encoder.Encode(enroll.Stub(address, ca))
	})
	return cmd
}

// registerCA gives the PEM that a node must trust, or nil for plain HTTP.
func registerCA(ctx context.Context, c *kube.Client, secretName, file string) (ca []byte, err error) {
	var secret corev1.Secret
	switch {
	case file != "":
		ca, err = text.ReadFile(file, maxCABundle)
	case secretName == "":
		return nil, nil
	default:
		err = c.Get(ctx, c.Key(secretName), &secret)
		ca = secret.Data["ca.crt"]
	}
	if err != nil {
		return nil, err
	}
	if ca = pin.Certificates(ca); len(ca) == 0 {
		return nil, errors.New(cmp.Or(file, "ca.crt of the Secret "+secretName) + " holds no PEM certificate; --ca names a file with the CA that signed the server's")
	}
	return ca, nil
}
