package cli

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/controller/approvedimage"
	"github.com/tecoperator/tec-operator/internal/controller/machine"
	"github.com/tecoperator/tec-operator/internal/server/index"
)

func operatorCommand() *cobra.Command {
	var where clusterFlags
	o := controller.Options{Getenv: os.Getenv}
	cmd := &cobra.Command{
		Use:   "operator",
		Short: "Run the controllers",
		Long: "Run the controllers in one namespace. They deploy the key broker and the two\n" +
			"registration servers, unless --embedded runs those in this process.",
		Example: "  tec manifests --crds | kubectl apply -f -\n" +
			"  tec operator --embedded --listen-host 127.0.0.1 -n default",
		Args: cobra.NoArgs,
	}
	where.add(cmd)
	logger, openAudit := addLogging(cmd), addAudit(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&o.Embedded, "embedded", false, "run the three servers in this process, on the cluster object's ports")
	flags.StringVar(&o.ListenHost, "listen-host", "", "with --embedded, the `address` to listen on (default: all)")
	flags.BoolVar(&o.LeaderElection, "leader-elect", false, "let only one replica write at a time (default: on, unless --embedded)")
	flags.StringVar(&o.HealthAddr, "health-addr", "", "serve /healthz and /readyz at `host:port`")
	flags.StringVar(&o.MetricsAddr, "metrics-addr", "", "serve /metrics at `host:port`")
	flags.DurationVar(&o.PendingTTL, "pending-ttl", machine.DefaultPendingTTL, "delete a Machine that enrolled but never got its key, or a node's key that names no Machine, after this long; 0 never does")
	addMaxStale(cmd, &o.MaxStale)
	addLimits(cmd, &o.Limits, true)
	flags.StringSliceVar(&o.Registry.PullSecrets, "pull-secret", nil, "a `Secret` in the namespace with registry credentials, for every image")
	measure := addChoice(cmd, "measure", "", "where images are measured; auto starts a Job for a registry that the operator cannot reach or has no credentials for, unless --embedded",
		"auto", "registry", "job")
	var registry registryFlags
	registry.add(cmd)

	cmd.PreRunE = func(*cobra.Command, []string) error {
		if o.ListenHost != "" && !o.Embedded {
			return errors.New("--listen-host needs --embedded")
		}
		if o.PendingTTL < 0 {
			return errors.New("--pending-ttl cannot be negative")
		}
		if !flags.Changed("leader-elect") {
			o.LeaderElection = !o.Embedded
		}
		if measure.value == "job" {
			o.Measure = approvedimage.InJob
		} else if measure.value == "auto" && (!o.Embedded || flags.Changed("measure")) {
			o.Measure = approvedimage.Auto
		}
		return errors.Join(checkMaxStale(o.MaxStale), o.Limits.Check(), registry.check())
	}
	cmd.RunE = work(func(cmd *cobra.Command, _ []string) (err error) {
		if o.Registry.Registry, err = registry.load(); err != nil {
			return err
		}
		tuneCollector()
		o.Log = logger()
		if o.Audit, err = openAudit(o.Log); err != nil {
			return err
		} else if o.Target, err = where.connect(); err != nil {
			return err
		}
		return controller.Run(cmd.Context(), o)
	})
	return cmd
}

func addMaxStale(cmd *cobra.Command, value *time.Duration) {
	cmd.Flags().DurationVar(value, "max-stale", index.DefaultMaxStale, "how long a broker that is cut off from the Kubernetes API, or a standby whose credentials are refused, serves on before it answers 503")
}

func checkMaxStale(value time.Duration) error {
	if value < index.MinMaxStale {
		return fmt.Errorf("--max-stale must be at least %s", index.MinMaxStale)
	}
	return nil
}
