// Package cli is the command line of tec.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/version"
)

// The exit statuses.
const (
	exitFailure = 1
	exitUsage   = 2
)

// requestTimeout keeps a command from hanging on an API server that does not answer.
const requestTimeout = time.Minute

// Main runs tec and returns its exit status.
func Main(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := Root()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if errors.Is(err, errRefused) {
		return exitFailure
	}
	fmt.Fprintln(stderr, "tec:", text.Line(err.Error(), 4000))
	if failed, ok := errors.AsType[failure](err); ok {
		return failed.status
	}
	fmt.Fprintf(stderr, "See '%s --help'.\n", cmd.CommandPath())
	return exitUsage
}

// Root is the command, with all its verbs.
func Root() *cobra.Command {
	root := &cobra.Command{
		Use:   "tec",
		Short: "Release disk keys only to nodes that prove what they booted",
		Long: "tec is the operator for Trusted Execution Clusters, its three servers,\n" +
			"and the administrator's commands. Linked as kubectl-tec, it is a kubectl plugin.",
		Version:       version.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	if filepath.Base(os.Args[0]) == "kubectl-tec" {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl tec"}
	}
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("Daily work", statusCommand(), nodesCommand(), approveCommand(), revokeCommand(), resetCommand(), ignitionCommand(), tokenCommand(), explainCommand(), auditCommand(), verifyCommand(), pcrsCommand())
	group("Keys", backupCommand(), restoreCommand(), rotateCommand(), rescueCommand(), eraseCommand(), pruneCommand())
	group("Installing and running", initCommand(), manifestsCommand(), preflightCommand(), operatorCommand(),
		serverCommand(component.Broker), serverCommand(component.Register), serverCommand(component.AKRegister), measureJobCommand())
	return root
}

// errRefused ends a command whose output has already said why.
var errRefused = errors.New("refused")

// orRefused is err, or else errRefused if the answer is no.
func orRefused(err error, refused bool) error {
	if err == nil && refused {
		return errRefused
	}
	return err
}

// failure marks an error that came from doing the work. Any other is wrong usage.
type failure struct {
	error
	status int
}

func (f failure) Unwrap() error { return f.error }

// work makes a command's RunE. Checks of its usage go in PreRunE.
func work(run func(cmd *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		err := run(cmd, args)
		if _, marked := errors.AsType[failure](err); err == nil || marked {
			return err
		} else if meta.IsNoMatchError(err) {
			err = fmt.Errorf("%w; install the operator first, as with \"tec init\"", err)
		}
		return failure{err, exitFailure}
	}
}

// clusterFlags say which cluster and namespace a command works in.
type clusterFlags struct {
	kubeconfig, context, namespace string
	cmd                            *cobra.Command
}

func (f *clusterFlags) add(cmd *cobra.Command) {
	f.cmd = cmd
	cmd.Flags().StringVar(&f.kubeconfig, "kubeconfig", "", "the kubeconfig `file` (default: as kubectl finds it)")
	cmd.Flags().StringVar(&f.context, "context", "", "the kubeconfig's `context` (default: its current one)")
	cmd.Flags().StringVarP(&f.namespace, "namespace", "n", "", "the `namespace` (default: the context's or the pod's, else trusted-execution-clusters)")
}

func (f *clusterFlags) connect() (kube.Target, error) {
	return kube.Connect(f.kubeconfig, f.context, f.namespace)
}

// client connects as an administrator's command.
func (f *clusterFlags) client() (*kube.Client, error) {
	target, err := f.connect()
	if err != nil {
		return nil, err
	}
	ctrllog.SetLogger(logr.Discard()) // unset, the library prints a stack trace after a while
	target.Config.Timeout = requestTimeout
	c, err := target.NewClient(kube.AdminManager)
	if err == nil && f.namespace == "" && f.cmd.CalledAs() != "" { // a command that is only being completed says nothing
		sayWhere(f.cmd, c)
	}
	return c, err
}

// sayWhere speaks up if kubectl would look in another namespace, or if the fleet is in another. It never
// follows the fleet there, since anyone with a namespace can have a cluster object.
func sayWhere(cmd *cobra.Command, c *kube.Client) {
	if c.Namespace != c.KubectlNamespace {
		note(cmd, "using the namespace %s; kubectl uses %s unless you give it -n %[1]s", c.Namespace, c.KubectlNamespace)
	}
	// It is a hint, so a user who may not list every namespace goes without.
	var all metav1.PartialObjectMetadataList
	all.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(v1alpha1.ClusterKind + "List"))
	if c.List(cmd.Context(), &all) != nil {
		return
	}
	found := sets.New[string]()
	for _, cluster := range all.Items {
		found.Insert(cluster.Namespace)
	}
	if len(found) > 0 && !found.Has(c.Namespace) {
		note(cmd, "the namespace %s has no fleet; -n names one that has: %s", c.Namespace, text.Some(sets.List(found), shownNames))
	}
}

// work makes the RunE of a command that needs the cluster.
func (f *clusterFlags) work(run func(*cobra.Command, *kube.Client, []string) error) func(*cobra.Command, []string) error {
	return work(func(cmd *cobra.Command, args []string) error {
		c, err := f.client()
		if err != nil {
			return err
		}
		return run(cmd, c, args)
	})
}

// choice is a flag with a fixed set of values. The first is its default.
type choice struct {
	value   string
	allowed []string
}

func addChoice(cmd *cobra.Command, name, short, usage string, allowed ...string) *choice {
	c := &choice{value: allowed[0], allowed: allowed}
	cmd.Flags().VarP(c, name, short, usage+": "+strings.Join(allowed, ", "))
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp))
	return c
}

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return "string" }

func (c *choice) Set(value string) error {
	if !slices.Contains(c.allowed, value) {
		return fmt.Errorf("it must be one of %s", strings.Join(c.allowed, ", "))
	}
	c.value = value
	return nil
}

func addOutput(cmd *cobra.Command) *choice {
	return addChoice(cmd, "output", "o", "the output's format", "text", "json", "yaml")
}

// printResult writes a result in the chosen format. asText writes the one for people.
func printResult[T any](cmd *cobra.Command, format *choice, result T, asText func(io.Writer)) error {
	out := cmd.OutOrStdout()
	switch format.value {
	case "json":
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(result)
	case "yaml":
		encoded, err := yaml.Marshal(result)
		if err == nil {
			_, err = out.Write(encoded)
		}
		return err
	}
	asText(out)
	return nil
}

// addLogging returns a function that sends our logs, and the libraries', to stderr.
func addLogging(cmd *cobra.Command) func() *slog.Logger {
	format := addChoice(cmd, "log-format", "", "the log's format", "text", "json")
	return func() *slog.Logger {
		var handler slog.Handler = slog.NewTextHandler(cmd.ErrOrStderr(), nil)
		if format.value == "json" {
			handler = slog.NewJSONHandler(cmd.ErrOrStderr(), nil)
		}
		ctrllog.SetLogger(logr.FromSlogHandler(handler))
		klog.SetSlogLogger(slog.New(handler))
		return slog.New(handler)
	}
}

// complete offers the names of one kind to a shell.
func (f *clusterFlags) complete(kind string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		var list metav1.PartialObjectMetadataList
		list.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(kind + "List"))
		if c, err := f.client(); err == nil && c.ListHere(cmd.Context(), &list) == nil {
			for _, item := range list.Items {
				names = append(names, item.Name)
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}
