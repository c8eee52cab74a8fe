// Package cluster installs and uninstalls what a TrustedExecutionCluster stands for.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// Options say how the servers run.
type Options struct {
	// Embedded says that they run inside the operator, and need no workloads.
	Embedded bool
	// Image gives a server's container image.
	Image func(*component.Server) string
	// TrusteeImage takes the broker's place if the cluster object asks for Trustee.
	TrusteeImage string
	// BrokerMaxStale is passed on to the broker.
	BrokerMaxStale time.Duration
	// Limits are passed on to the servers.
	Limits server.Limits
}

const restPerMachine = time.Millisecond

type reconciler struct {
	Options
	// orphaning holds the deletion of each cluster object that our watch showed with the
	// garbage collector's orphan finalizer.
	orphaning sync.Map
	guard     guardProbe
	pace      kube.Pace
	// values are the reference values of the images in valuesFor. They combine each image with every other.
	values, valuesFor string
	// live reads the Secrets that the spec names, which no cache holds.
	live *kube.Client
}

// Add sets up the controller.
func Add(mgr manager.Manager, store *kube.Store, options Options) error {
	r := &reconciler{Options: options, guard: guardProbe{client: store.Live}, live: store.Live}
	all := kube.EnqueueAll[v1alpha1.TrustedExecutionClusterList](store)
	soon := r.pace.Enqueue(func(ctx context.Context) []reconcile.Request {
		return store.Requests(ctx, &v1alpha1.TrustedExecutionClusterList{})
	})
	// One worker: electing the active object, installing and uninstalling never overlap.
	return builder.ControllerManagedBy(mgr).Named("trustedexecutioncluster").
		Watches(&kube.Cluster{}, all, builder.WithPredicates(predicate.NewPredicateFuncs(r.noteOrphaning))).
		Watches(&appsv1.Deployment{}, all).
		Watches(&corev1.Service{}, all).
		Watches(&corev1.ConfigMap{}, all).
		Watches(&corev1.Secret{}, all, builder.WithPredicates(predicate.NewPredicateFuncs(func(s client.Object) bool { return component.OwnsSecret(s.GetName()) }))).
		Watches(&v1alpha1.ApprovedImage{}, all).
		Watches(&v1alpha1.Machine{}, soon, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		WithOptions(kube.ControllerOptions(1)).
		Complete(store.Reconciler(r.reconcile))
}

func (r *reconciler) reconcile(ctx context.Context, p *kube.Pass, name string) (time.Duration, error) {
	var list v1alpha1.TrustedExecutionClusterList
	if err := p.List(ctx, &list); err != nil {
		return 0, err
	}
	active := fleet.Active(list.Items)
	for i := range list.Items {
		switch c := &list.Items[i]; {
		case c.Name != name:
		case active == nil || c.UID != active.UID:
			return 0, standAside(ctx, p, c, active)
		case c.DeletionTimestamp != nil:
			return r.uninstall(ctx, p, c)
		default:
			return r.install(ctx, p, c)
		}
	}
	return 0, nil
}

// standAside leaves a second cluster object with no finalizer and no child, so
// that deleting it disturbs nothing.
func standAside(ctx context.Context, p *kube.Pass, c, active *kube.Cluster) error {
	if err := releaseFinalizer(ctx, p, c); err != nil || c.DeletionTimestamp != nil {
		return err
	}
	return setStatus(ctx, p, c, v1alpha1.TrustedExecutionClusterStatus{}, installed(v1alpha1.ReasonNonUnique,
		active.Name+" is the active TrustedExecutionCluster in this namespace, and this one does nothing. Delete this one."))
}

func (r *reconciler) install(ctx context.Context, p *kube.Pass, c *kube.Cluster) (time.Duration, error) {
	if err := kube.Edit(ctx, p, c, func(c *kube.Cluster) { controllerutil.AddFinalizer(c, v1alpha1.ClusterFinalizer) }); err != nil {
		return 0, err
	}
	held, err := r.switchHeld(ctx, p, c)
	if err != nil {
		return 0, err
	}
	var again time.Duration
	err = ensureRandomKey(ctx, p, c, component.SessionSecret, v1alpha1.RoleSessionKey)
	status := v1alpha1.TrustedExecutionClusterStatus{Established: err == nil || c.Status.Established, CAFingerprint: c.Status.CAFingerprint}
	if err == nil {
		status.CAFingerprint, again, err = applyTLS(ctx, p, c)
		// Without the CA, a new pod might have no certificate to serve with.
		if _, lost := errors.AsType[caLostError](err); !lost {
			err = errors.Join(err, r.applyChildren(ctx, p, withCA(c, status.CAFingerprint), r.deploysTrustee(c) && held == ""))
		}
	}
	if status.Established {
		signer, failed := ensureSigner(ctx, p, c)
		status.BackupSigner, err = signer, errors.Join(err, failed)
	}
	if kube.Retrying(err) {
		return 0, err
	}
	finding := installed(v1alpha1.ReasonInstallationCompleted, "The Deployments and Services exist.")
	if r.Embedded {
		finding.Message = "The servers run inside the operator."
	}
	if lost, ok := errors.AsType[caLostError](err); ok {
		finding = installed(v1alpha1.ReasonCALost, lost.Error())
	} else if err != nil {
		finding = installed(v1alpha1.ReasonInstalling, "Trying again: "+err.Error())
	} else if held != "" {
		finding = installed(v1alpha1.ReasonSwitchHeld, held)
	}
	current, unknown := upToDate(ctx, p, c)
	guarded, probeAgain := r.guard.inForce(ctx, c)
	hardness, unread := r.hardened(ctx, p, c, guarded)
	usable, readAgain, unchecked := r.configured(ctx, c.Spec)
	again = min(cmp.Or(again, probeAgain), cmp.Or(readAgain, probeAgain), probeAgain)
	if unknown = errors.Join(unknown, unread, unchecked); unknown != nil {
		return 0, errors.Join(err, unknown)
	} else if !current.OK {
		again, status.BackupSigner = upgradePoll, "" // an old CRD would refuse it
	}
	return again, errors.Join(err, setStatus(ctx, p, c, status, finding, usable, current, hardness, enrolling(c.Spec)))
}

func releaseFinalizer(ctx context.Context, p *kube.Pass, c *kube.Cluster) error {
	return kube.Edit(ctx, p, c, func(c *kube.Cluster) { controllerutil.RemoveFinalizer(c, v1alpha1.ClusterFinalizer) })
}

func installed(reason v1alpha1.Reason, message string) kube.Finding {
	return kube.Finding{Type: v1alpha1.Installed, OK: reason == v1alpha1.ReasonInstallationCompleted, Reason: reason, Message: message}
}

func setStatus(ctx context.Context, p *kube.Pass, c *kube.Cluster, want v1alpha1.TrustedExecutionClusterStatus, installed kube.Finding, others ...kube.Finding) error {
	have := c.Status
	for _, s := range []*v1alpha1.TrustedExecutionClusterStatus{&have, &want} {
		s.LastBackup, s.RetainedKeys, s.BannedEKs, s.Nodes = nil, 0, nil, nil // these have other managers
	}
	var deployments appsv1.DeploymentList
	if err := p.List(ctx, &deployments); err != nil {
		return err
	}
	address := knownAddress(c.Spec)
	// A setting comes first, since it may be why the installation fails.
	needed := slices.DeleteFunc(slices.Clone(others), func(f kube.Finding) bool { return f.Type != v1alpha1.Configured })
	ready := kube.Ready("Its servers are running.", append(needed, installed, address, serving(deployments.Items))...)
	have.Conditions, want.Conditions = kube.Conditions(c.Status.Conditions, c.Generation, append(others, installed, address, ready)...)
	return kube.SetStatus(ctx, p, c, have, want)
}

// serving wants a ready pod for each server. An operator that runs the servers itself has none.
func serving(deployments []appsv1.Deployment) kube.Finding {
	var down []string
	for _, d := range deployments {
		if d.Status.ReadyReplicas == 0 && slices.ContainsFunc(component.Servers, func(s *component.Server) bool { return s.Deployment == d.Name }) {
			down = append(down, d.Name)
		}
	}
	slices.Sort(down)
	return kube.Finding{OK: down == nil, Reason: v1alpha1.ReasonPodsUnavailable, Message: "No pod is ready of " + strings.Join(down, ", ") + "."}
}

func knownAddress(spec v1alpha1.TrustedExecutionClusterSpec) kube.Finding {
	f := kube.Finding{Type: v1alpha1.KnownTrusteeAddress, Reason: v1alpha1.ReasonNoAddressFound}
	switch address, err := pin.ParseAddress(spec.PublicTrusteeAddr); {
	case spec.PublicTrusteeAddr == "":
		f.Message = "No node can enrol until spec.publicTrusteeAddr says where nodes reach the broker."
	case err != nil:
		f.Message = "No node can enrol until spec.publicTrusteeAddr is corrected."
	default:
		f.OK, f.Reason, f.Message = true, v1alpha1.ReasonAddressFound, "Nodes reach the broker at "+address+"."
	}
	return f
}

func enrolling(spec v1alpha1.TrustedExecutionClusterSpec) kube.Finding {
	if h := release.Hinders(spec); h != nil {
		return kube.Finding{Type: v1alpha1.Enrolling, Reason: h.Reason, Message: h.Message}
	}
	return kube.Finding{Type: v1alpha1.Enrolling, OK: true, Reason: v1alpha1.ReasonOpen, Message: fmt.Sprintf("Nodes enrol in the mode %s.", spec.EnrollmentMode())}
}
