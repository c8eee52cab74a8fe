// Package controller runs the operator. Each package below it reconciles one kind.
package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/audit"
	"github.com/tecoperator/tec-operator/internal/controller/approvedimage"
	"github.com/tecoperator/tec-operator/internal/controller/attestationkey"
	"github.com/tecoperator/tec-operator/internal/controller/autobackup"
	"github.com/tecoperator/tec-operator/internal/controller/cluster"
	"github.com/tecoperator/tec-operator/internal/controller/guard"
	"github.com/tecoperator/tec-operator/internal/controller/imagesource"
	"github.com/tecoperator/tec-operator/internal/controller/machine"
	"github.com/tecoperator/tec-operator/internal/controller/nodes"
	"github.com/tecoperator/tec-operator/internal/controller/retention"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/internal/trustee"
	"github.com/tecoperator/tec-operator/internal/trustee/feed"
	"github.com/tecoperator/tec-operator/internal/version"
)

// Options configure the operator.
type Options struct {
	Target kube.Target
	Log    *slog.Logger
	Audit  *audit.Stream
	// Getenv supplies the RELATED_IMAGE_* variables.
	Getenv func(string) string

	// Embedded runs the three servers in this process, on ListenHost.
	Embedded   bool
	ListenHost string

	LeaderElection bool
	// HealthAddr and MetricsAddr are host:port, or empty for none.
	HealthAddr, MetricsAddr string

	PendingTTL time.Duration
	MaxStale   time.Duration
	Limits     server.Limits
	Registry   fleet.Registry
	Measure    approvedimage.Mode
}

// Run runs the operator until ctx ends.
func Run(ctx context.Context, o Options) error {
	o.MaxStale = cmp.Or(o.MaxStale, index.DefaultMaxStale)
	live, err := o.Target.NewClient(kube.OperatorManager)
	if err != nil {
		return err
	}
	if err := checkCRDs(live); err != nil {
		return err
	}
	mgr, err := newManager(ctx, o)
	if err != nil {
		return err
	}
	store, rules := kube.NewStore(mgr.GetCache(), live), &fleet.Rules{Cache: mgr.GetCache()}
	o.Registry.Pauses = image.NewPauses()
	imageOf := func(s *component.Server) string { return cmp.Or(o.Getenv(s.ImageVariable), version.Image()) }
	err = errors.Join(
		fleet.AddIndexes(ctx, mgr.GetFieldIndexer()),
		cluster.Add(mgr, store, cluster.Options{
			Embedded: o.Embedded, Image: imageOf, BrokerMaxStale: o.MaxStale, Limits: o.Limits,
			TrusteeImage: cmp.Or(o.Getenv(trustee.ImageVariable), trustee.Image),
		}),
		feed.Add(mgr, store, o.Log, o.Embedded),
		approvedimage.Add(mgr, store, approvedimage.Options{
			Registry: o.Registry, Mode: o.Measure, JobImage: cmp.Or(o.Getenv(component.MeasureImageVariable), version.Image()),
		}),
		imagesource.Add(mgr, store, rules, o.Registry),
		machine.Add(mgr, store, rules, o.PendingTTL),
		nodes.Add(mgr, store, rules, o.Embedded),
		attestationkey.Add(mgr, store, o.PendingTTL),
		guard.Add(mgr, store),
		retention.Add(mgr, store),
		autobackup.Add(mgr, store),
		mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			if err := recordChanges(ctx, mgr.GetCache(), o.Audit); err != nil && ctx.Err() == nil {
				return err
			}
			counted.include(ctx, o.Target.Namespace, mgr.GetCache())
			return nil
		})),
		mgr.AddHealthzCheck("ping", healthz.Ping),
		mgr.AddReadyzCheck("caches", cachesSynced(mgr.GetCache())),
	)
	if err == nil && o.Embedded {
		err = mgr.Add(&server.Embedded{
			Options: server.Options{Target: o.Target, Log: o.Log, Audit: o.Audit, MaxStale: o.MaxStale, Limits: o.Limits},
			Host:    o.ListenHost, Cache: mgr.GetCache(), Client: live,
		})
	}
	if err != nil {
		return err
	}
	o.Log.Info("starting the operator", "version", version.Version, "namespace", o.Target.Namespace, "embedded", o.Embedded)
	return mgr.Start(ctx)
}

// checkCRDs allows a moment for CRDs that have only just been applied.
func checkCRDs(c *kube.Client) error {
	for _, kind := range []string{v1alpha1.ClusterKind, v1alpha1.ApprovedImageKind, v1alpha1.MachineKind, v1alpha1.AttestationKeyKind} {
		err := retry.OnError(wait.Backoff{Duration: 200 * time.Millisecond, Steps: 25}, meta.IsNoMatchError, func() error {
			_, err := c.RESTMapper().RESTMapping(v1alpha1.GroupVersion.WithKind(kind).GroupKind(), v1alpha1.GroupVersion.Version)
			return err
		})
		if meta.IsNoMatchError(err) {
			return fmt.Errorf("the cluster does not know the kind %s; run: tec manifests --crds | kubectl apply -f -", kind)
		} else if err != nil {
			return fmt.Errorf("reaching the cluster: %w", err)
		}
	}
	return nil
}

func newManager(ctx context.Context, o Options) (manager.Manager, error) {
	ours, err := labels.Parse(v1alpha1.RoleLabel)
	if err != nil {
		return nil, err
	}
	pods, err := labels.Parse(fmt.Sprintf("app in (%s,%s)", component.Measure, component.Broker.App))
	if err != nil {
		return nil, err
	}
	perNode := cache.ByObject{Transform: lean()}
	measuring := cache.ByObject{Label: labels.SelectorFromSet(labels.Set{"app": component.Measure})}
	return manager.New(o.Target.Config, manager.Options{
		Scheme: kube.Scheme,
		Logger: logr.FromSlogHandler(o.Log.Handler()),
		NewCache: func(config *rest.Config, options cache.Options) (cache.Cache, error) {
			c, err := cache.New(config, options)
			return interruptible{c, ctx}, err
		},
		Cache: cache.Options{
			NewInformer:       kube.NewInformer,
			DefaultNamespaces: map[string]cache.Config{o.Target.Namespace: {}},
			ByObject: map[client.Object]cache.ByObject{
				&corev1.Secret{}:           {Label: ours, Transform: lean()},
				&batchv1.Job{}:             measuring,
				&corev1.Pod{}:              {Label: pods},
				&corev1.Node{}:             {Transform: lean()},
				&coordinationv1.Lease{}:    {Label: ours, Transform: lean()},
				&v1alpha1.Machine{}:        perNode,
				&v1alpha1.AttestationKey{}: perNode,
			},
		},
		Controller:                    config.Controller{SkipNameValidation: new(true)},
		Metrics:                       metrics.Options{BindAddress: cmp.Or(o.MetricsAddr, "0")},
		HealthProbeBindAddress:        o.HealthAddr,
		LeaderElection:                o.LeaderElection,
		LeaderElectionID:              component.OperatorName,
		LeaderElectionNamespace:       o.Target.Namespace,
		LeaderElectionReleaseOnCancel: true,
	})
}

// interruptible ends the wait for the cache when the operator is told to stop. The
// manager would otherwise spin for as long as the API server cannot be reached. It
// is safe to claim a sync: a read still waits for its kind, and no write rests on one.
type interruptible struct {
	cache.Cache
	running context.Context //nolint:containedctx // the operator's lifetime
}

func (i interruptible) WaitForCacheSync(ctx context.Context) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(i.running, cancel)()
	return i.Cache.WaitForCacheSync(ctx) || i.running.Err() != nil
}

func cachesSynced(c cache.Cache) healthz.Checker {
	return func(r *http.Request) error {
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		if !c.WaitForCacheSync(ctx) {
			return errors.New("the caches have not synced")
		}
		return nil
	}
}
