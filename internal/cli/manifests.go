package cli

import (
	"fmt"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/manifests"
	"github.com/tecoperator/tec-operator/internal/version"
)

func manifestsCommand() *cobra.Command {
	var crdsOnly, guardOnly, nodesOnly bool
	var namespace, image string
	cmd := &cobra.Command{
		Use:     "manifests",
		Short:   "Print the manifests that install the operator",
		Example: "  tec manifests --image registry.example.com/tec-operator:1 | kubectl apply -f -\n  tec manifests --crds | kubectl apply -f -",
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error {
			if len(validation.IsDNS1123Label(namespace)) > 0 {
				return fmt.Errorf("%q cannot name a namespace", namespace)
			}
			if _, err := name.ParseReference(image); err != nil {
				return fmt.Errorf("--image: %q is not an image reference", image)
			}
			return nil
		},
		RunE: work(func(cmd *cobra.Command, _ []string) error {
			var out []byte
			parts, err := manifests.For(namespace, image)
			switch {
			case err != nil:
			case crdsOnly:
				out, err = manifests.CRDs()
			case guardOnly:
				out, err = manifests.YAML(parts.Guard...)
			case nodesOnly:
				out, err = manifests.YAML(parts.Nodes...)
			default:
				out, err = manifests.Install(namespace, image)
			}
			if err == nil {
				_, err = cmd.OutOrStdout().Write(out)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&crdsOnly, "crds", false, "print the CustomResourceDefinitions alone")
	cmd.Flags().BoolVar(&guardOnly, "guard", false, "print the admission policies that guard the keys alone")
	cmd.Flags().BoolVar(&nodesOnly, "nodes", false, "print the roles and admission policies that spec.nodes.mode needs, which no other output has")
	cmd.MarkFlagsMutuallyExclusive("crds", "guard", "nodes")
	cmd.Flags().StringVarP(&namespace, "namespace", "n", v1alpha1.DefaultNamespace, "the `namespace` to install in")
	cmd.Flags().StringVar(&image, "image", version.Image(), "the container `image` of tec")
	return cmd
}
