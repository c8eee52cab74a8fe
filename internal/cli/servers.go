package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/internal/audit"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/internal/server/enroll"
	"github.com/tecoperator/tec-operator/internal/server/httpd"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/internal/server/metrics"
)

func serverCommand(which *component.Server) *cobra.Command {
	var where clusterFlags
	var host, certPath, keyPath, metricsAddr string
	var port uint16
	var snapshot snapshotFlags
	o := server.Options{MaxStale: index.DefaultMaxStale}
	cmd := &cobra.Command{Use: which.Command, Args: cobra.NoArgs, Example: "  tec " + which.Command + " --listen-host 127.0.0.1 --port 9000"}
	where.add(cmd)
	logger := addLogging(cmd)
	flags := cmd.Flags()
	flags.StringVar(&host, "listen-host", "", "the `address` to listen on (default: all)")
	flags.Uint16VarP(&port, "port", "p", uint16(which.Port), "the port to listen on") //nolint:gosec // a constant
	flags.StringVar(&certPath, "cert-path", "", "serve TLS with the certificate in this `file`")
	flags.StringVar(&keyPath, "key-path", "", "the `file` with that certificate's key")
	flags.StringVar(&metricsAddr, "metrics-addr", "", "serve /metrics at `host:port`")
	flags.Bool(component.FormatFlag, false, "has no effect, but an earlier release does not start with it")
	_ = flags.MarkHidden(component.FormatFlag)
	addLimits(cmd, &o.Limits, which != component.Broker)
	var openAudit func(*slog.Logger) (*audit.Stream, error)
	switch which {
	case component.Broker:
		openAudit = addAudit(cmd)
		cmd.Short = "Run the key broker"
		addMaxStale(cmd, &o.MaxStale)
		snapshot.add(cmd)
	case component.Register:
		cmd.Short = "Run the server that answers a new node's Ignition"
		flags.StringVar(&o.CADir, "ca-dir", "", "read the CAs that nodes must trust from SECRET/ca.crt in this `directory`, not from the API")
	case component.AKRegister:
		cmd.Short = "Run the server that takes a new node's attestation key"
	}
	cmd.MarkFlagsRequiredTogether("cert-path", "key-path")

	cmd.PreRunE = func(*cobra.Command, []string) error {
		return errors.Join(checkMaxStale(o.MaxStale), o.Limits.Check(), snapshot.check(cmd, where))
	}
	cmd.RunE = work(func(cmd *cobra.Command, _ []string) (err error) {
		tuneCollector()
		if o.Log = logger(); openAudit != nil {
			if o.Audit, err = openAudit(o.Log); err != nil {
				return err
			}
		}
		if snapshot.From == "" {
			if o.Target, err = where.connect(); err != nil {
				return err
			}
		}
		if flags.Changed("cert-path") {
			if o.Certificate, err = server.FileCertificate(certPath, keyPath, o.Log); err != nil {
				return err
			}
		}
		if err := serveMetrics(cmd.Context(), metricsAddr, o.Log); err != nil {
			return err
		}
		listen := func() (net.Listener, error) { return server.Listen(cmd.Context(), host, int32(port)) }
		if snapshot.From != "" {
			return snapshot.run(cmd, where, o, listen)
		}
		listener, err := listen()
		if err != nil {
			return err
		}
		return server.Run(cmd.Context(), which, listener, o)
	})
	return cmd
}

// serveMetrics opens the port, if one is given, and serves on it until ctx ends.
func serveMetrics(ctx context.Context, address string, log *slog.Logger) error {
	if address == "" {
		return nil
	}
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("--metrics-addr: %w", err)
	}
	go func() {
		if err := httpd.Run(ctx, listener, metrics.Handler(), nil, httpd.Limits{}, log.With("server", "metrics")); err != nil {
			log.Error("the metrics server has stopped", "error", err)
		}
	}()
	return nil
}

func addLimits(cmd *cobra.Command, limits *server.Limits, enrols bool) {
	flags := cmd.Flags()
	flags.IntVar(&limits.Connections, "max-connections", httpd.DefaultConnections, "the most connections that a server keeps open; one source may have half")
	flags.IntVar(&limits.Rate, "max-rate", httpd.DefaultRate, "requests a second to a server from one source, after a burst of ten times that")
	if enrols {
		flags.IntVar(&limits.Pending, "max-pending", enroll.DefaultMaxPending, "the most Machines that have never had their key, and the most attestation keys that wait")
	}
}
