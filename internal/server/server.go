// Package server starts each of the three servers, in a pod of its own or inside
// the operator.
package server

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/tecoperator/tec-operator/internal/audit"
	"github.com/tecoperator/tec-operator/internal/collateral"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/server/broker"
	"github.com/tecoperator/tec-operator/internal/server/enroll"
	"github.com/tecoperator/tec-operator/internal/server/httpd"
)

// flushTimeout is how long a broker that is stopping may go on writing outcomes.
const flushTimeout = 5 * time.Second

// Options configure a server.
type Options struct {
	Target kube.Target
	Log    *slog.Logger
	Audit  *audit.Stream
	// Certificate is nil for plain HTTP.
	Certificate httpd.Certificate
	// MaxStale is how long the broker serves on when cut off from the API server.
	MaxStale time.Duration
	// CADir holds SECRET/ca.crt for the registration server. If it is empty, the
	// Secrets are read from the API.
	CADir  string
	Limits Limits
	// Vendors vouch for confidential VMs. Nil means AMD and Intel, and their own services.
	Vendors *collateral.Vendors
}

// Run serves on the listener until ctx ends.
func Run(ctx context.Context, which *component.Server, listener net.Listener, o Options) error {
	defer listener.Close()
	log := o.Log.With("server", which.Command)
	// The watches outlive ctx, for the requests that are still being answered.
	watching, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()

	if which == component.Broker {
		b, err := broker.Start(watching, o.Target, broker.Options{MaxStale: o.MaxStale, Log: log, Audit: o.Audit, Vendors: cmp.Or(o.Vendors, collateral.RealVendors())})
		if err != nil {
			return err
		}
		defer func() {
			defer time.AfterFunc(flushTimeout, stop).Stop()
			b.Drain()
		}()
		return httpd.Run(ctx, listener, b, o.Certificate, o.Limits.Limits, log)
	}

	s, err := newEnrollServer(watching, which, o, log)
	if err != nil {
		return err
	}
	handler := s.RegisterHandler()
	if which == component.Register {
		handler = s.IgnitionHandler()
	}
	return httpd.Run(ctx, listener, handler, o.Certificate, o.Limits.Limits, log)
}

func newEnrollServer(ctx context.Context, which *component.Server, o Options, log *slog.Logger) (*enroll.Server, error) {
	c, err := o.Target.NewClient(kube.EnrollManager)
	if err != nil {
		return nil, err
	}
	clusters, err := cache.New(o.Target.Config, cache.Options{
		Scheme: kube.Scheme, Mapper: c.RESTMapper(), DefaultNamespaces: map[string]cache.Config{c.Namespace: {}},
		DefaultTransform: cache.TransformStripManagedFields(), NewInformer: kube.NewInformer,
	})
	if err != nil {
		return nil, err
	}
	go func() {
		if err := clusters.Start(ctx); err != nil {
			log.Error("the cache has stopped", "error", err)
		}
	}()
	clusters.WaitForCacheSync(ctx) // it has no informer yet, so this only waits for Start

	backlog, err := enroll.WatchBacklog(ctx, clusters, which == component.Register, cmp.Or(o.Limits.Pending, enroll.DefaultMaxPending))
	if err != nil {
		return nil, err
	}
	return &enroll.Server{Client: c, Clusters: clusters, CADir: o.CADir, Backlog: backlog, Log: log}, nil
}
