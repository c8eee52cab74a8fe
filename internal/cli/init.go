package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/admin"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/install/manifests"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

func initCommand() *cobra.Command {
	var where clusterFlags
	var s admin.Setup
	cmd := &cobra.Command{
		Use:   "init --address HOST",
		Short: "Set a cluster up, ready to enrol nodes",
		Long: "Make the namespace, the CRDs, the guard, the operator and the cluster object, and an identity\n" +
			"file that opens the backups and names their signer. It is safe to repeat. Of an installation\n" +
			"that exists, it adds what is missing.\n\n" +
			"With --print it changes no cluster, and prints the manifests or the chart's values instead.",
		Example: "  tec init --address kbs.example.com --image registry.example.com/tec-operator:1\n" +
			"  tec init --address 192.0.2.7 --embedded\n" +
			"  tec init --address kbs.example.com --print helm > values.yaml",
		Args: cobra.NoArgs,
	}
	where.add(cmd)
	flags := cmd.Flags()
	flags.StringVar(&s.Host, "address", "", "the `host` at which nodes reach the three servers")
	flags.Int32SliceVar(&s.Ports, "ports", nil, "the `ports` of the broker, the registration server and the key registration server (default 8080,8000,8001)")
	flags.BoolVar(&s.Stock, "stock", false, "set spec.profile to Stock, for upstream's nodes")
	flags.StringVar(&s.Identity, "identity", "identity.txt", "the age identity's `file`, which is made if it is missing")
	flags.StringVar(&s.Image, "image", "", "the container `image` of tec (default: this release's, unless an operator is installed)")
	flags.BoolVar(&s.Embedded, "embedded", false, `install no operator, since you run "tec operator --embedded" yourself`)
	printed := addChoice(cmd, "print", "", "print this, and change no cluster", "none", "manifests", "helm")
	_ = cmd.MarkFlagRequired("address")
	cmd.MarkFlagsMutuallyExclusive("image", "embedded")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		address, err := pin.ParseAddress(s.Host)
		parsed := url.URL{Host: address}
		_, notAnImage := name.ParseReference(s.Image)
		switch s.Host = parsed.Hostname(); {
		case !flags.Changed("address"):
			return errors.New("--address is needed: the host at which nodes reach the servers")
		case err != nil || parsed.Port() != "":
			return errors.New("--address takes a host name or an IP address, with no scheme or port; --ports sets the ports")
		case len(s.Ports) > 0 && (len(s.Ports) != len(component.Servers) || slices.Min(s.Ports) < 1 || slices.Max(s.Ports) > 65535):
			return errors.New("--ports takes three ports from 1 to 65535, such as 8080,8000,8001")
		case len(slices.Compact(slices.Sorted(slices.Values(s.Ports)))) < len(s.Ports):
			return errors.New("--ports takes three different ports, since the servers share one host")
		case s.Image != "" && notAnImage != nil:
			return fmt.Errorf("--image: %q is not an image reference", s.Image)
		case where.namespace != "" && len(validation.IsDNS1123Label(where.namespace)) > 0:
			return fmt.Errorf("%q cannot name a namespace", where.namespace)
		case s.Embedded && printed.value == "helm":
			return errors.New("the chart always installs an operator, so --print helm does not go with --embedded")
		}
		return nil
	}
	cmd.RunE = work(func(cmd *cobra.Command, _ []string) error {
		if s.Tell = func(news string) { note(cmd, "%s", news) }; printed.value != "none" {
			s.Namespace = cmp.Or(where.namespace, v1alpha1.DefaultNamespace)
			return printSetup(cmd, s, printed.value == "helm")
		}
		c, err := where.client()
		if err != nil {
			return err
		}
		s.Namespace = c.Namespace
		if err := admin.Init(cmd.Context(), c, s); err != nil {
			return err
		}
		if say(cmd, "The namespace %s is set up. Next:", s.Namespace); s.Embedded {
			say(cmd, "tec operator --embedded -n %s &", s.Namespace)
		}
		say(cmd, "tec approve -n %s REGISTRY/NAME:TAG", s.Namespace)
		say(cmd, "tec ignition -n %s >enrol.ign", s.Namespace)
		return nil
	})
	return cmd
}

// chartValues are the part of the chart's that tec init sets.
type chartValues struct {
	Image struct {
		Repository string `json:"repository,omitempty"`
		Tag        string `json:"tag,omitempty"`
		Digest     string `json:"digest,omitempty"`
	} `json:"image,omitzero"`
	Cluster struct {
		Create bool                                 `json:"create"`
		Spec   v1alpha1.TrustedExecutionClusterSpec `json:"spec"`
	} `json:"cluster"`
}

func printSetup(cmd *cobra.Command, s admin.Setup, forHelm bool) error {
	recipients, err := backup.EnsureIdentity(s.Identity, nil, s.Tell)
	if err != nil {
		return err
	}
	note(cmd, "the signer's key is made in the cluster, so run this again without --print and --image once the operator is installed, to name it in %s", s.Identity)
	if forHelm {
		var values chartValues
		values.Cluster.Create, values.Cluster.Spec = true, s.Cluster(recipients).Spec
		switch reference, _ := name.ParseReference(s.Image); r := reference.(type) { // it has been checked
		case name.Tag:
			values.Image.Repository, values.Image.Tag = r.Context().Name(), r.TagStr()
		case name.Digest:
			values.Image.Repository, values.Image.Digest = r.Context().Name(), r.DigestStr()
		}
		return printResult(cmd, &choice{value: "yaml"}, values, nil)
	}
	objects, err := s.Manifests()
	if err != nil {
		return err
	}
	before, err := manifests.YAML(objects...)
	cluster, failed := yaml.Marshal(s.Cluster(recipients))
	if err = cmp.Or(err, failed); err == nil {
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s---\n%s", before, cluster)
	}
	return err
}
