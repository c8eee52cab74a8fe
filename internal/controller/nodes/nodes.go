// Package nodes carries attestation to the cluster's Nodes: it approves their certificates, and keeps their labels
// and taints. It asks nothing outside our namespace until spec.nodes.mode is set.
package nodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/manifests"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/membership"
	"github.com/tecoperator/tec-operator/internal/text"
)

const (
	restPerNode = 200 * time.Microsecond
	// rolesPoll is how often we ask for what "tec manifests --nodes" installs, while that is missing.
	rolesPoll = 5 * time.Second
	// policiesPoll is how long it counts as there.
	policiesPoll = 10 * time.Minute
	passTimeout  = 2 * time.Minute
	maxNamed     = 10
)

// reconciler has one worker and one request, since names are unique and the cap is the whole cluster's.
type reconciler struct {
	*kube.Store
	rules      *fleet.Rules
	embedded   bool
	controller controller.Controller
	informers  cache.Cache

	// approver is our own name, and is set while we watch Nodes. checked is when we last found the roles and the policies.
	approver string
	checked  time.Time
	// on, silence and pace are for the event handlers, from the last pass.
	on      atomic.Bool
	silence atomic.Int64
	pace    kube.Pace
	// warned holds the last objection to each serving CSR that waits.
	warned map[string]string
}

// Add sets up the controller.
func Add(mgr manager.Manager, store *kube.Store, rules *fleet.Rules, embedded bool) (err error) {
	r := &reconciler{Store: store, rules: rules, embedded: embedded, informers: mgr.GetCache()}
	r.controller, err = builder.ControllerManagedBy(mgr).Named("nodes").
		Watches(&kube.Cluster{}, new(kube.Pace).Enqueue(r.Only("nodes"))).
		Watches(&v1alpha1.ApprovedImage{}, r.soon()).Watches(&v1alpha1.Machine{}, r.soon()).Watches(&appsv1.Deployment{}, r.soon()).
		WithOptions(kube.ControllerOptions(1)).Build(r)
	return err
}

func (r *reconciler) soon() handler.EventHandler {
	return r.pace.Enqueue(func(ctx context.Context) []reconcile.Request {
		if !r.on.Load() {
			return nil
		}
		return r.Only("nodes")(ctx)
	})
}

// matters leaves out what comes all the time: a kubelet's status, and a heartbeat that is in time.
func (r *reconciler) matters(e event.UpdateEvent) bool {
	switch before := e.ObjectOld.(type) {
	case *corev1.Node:
		after, _ := e.ObjectNew.(*corev1.Node)
		return !equality.Semantic.DeepEqual(before.Labels, after.Labels) || !equality.Semantic.DeepEqual(before.Spec.Taints, after.Spec.Taints) ||
			!slices.Equal(before.Status.Addresses, after.Status.Addresses)
	case *coordinationv1.Lease:
		after, _ := e.ObjectNew.(*coordinationv1.Lease)
		return !before.Spec.AcquireTime.Equal(after.Spec.AcquireTime) || time.Since(cmp.Or(before.Spec.RenewTime, &metav1.MicroTime{}).Time) >= time.Duration(r.silence.Load())
	}
	return true
}

func watched() []client.Object {
	return []client.Object{&corev1.Node{}, &certificatesv1.CertificateSigningRequest{}, &coordinationv1.Lease{}}
}

// findPolicies fails with Forbidden if the roles that come with them are missing.
func (r *reconciler) findPolicies(ctx context.Context) error {
	if r.approver != "" && time.Since(r.checked) < policiesPoll {
		return nil
	}
	err := manifests.FindNodePolicies(ctx, r.Live)
	if err == nil {
		r.checked = time.Now()
	}
	return err
}

// watch starts to follow the kinds that need those roles.
func (r *reconciler) watch(ctx context.Context) error {
	if r.approver != "" {
		return nil
	}
	name, err := r.Live.WhoAmI(ctx)
	for _, kind := range watched() {
		err = cmp.Or(err, r.controller.Watch(source.Kind(r.informers, kind, r.soon(), predicate.Funcs{UpdateFunc: r.matters})))
	}
	if err == nil {
		r.approver = name
	}
	return err
}

func (r *reconciler) unwatch(ctx context.Context) (err error) {
	if r.on.Store(false); r.approver != "" {
		for _, kind := range watched() {
			err = errors.Join(err, r.informers.RemoveInformer(ctx, kind))
		}
	}
	r.approver = ""
	return err
}

func (r *reconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	again, err := r.pass(ctx)
	if kube.Raced(err) || apierrors.IsNotFound(err) {
		again, err = 100*time.Millisecond, nil
	} else if apierrors.IsForbidden(err) {
		r.checked = time.Time{}
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: again}, nil
}

func (r *reconciler) pass(ctx context.Context) (again time.Duration, _ error) {
	c, err := fleet.ReadCluster(ctx, r.Cache.List)
	if err != nil {
		return 0, err
	} else if c == nil || c.DeletionTimestamp != nil || c.Spec.Nodes.Mode == "" {
		return r.stop(ctx, c)
	} else if !c.Status.Established {
		return 0, nil // until then, nothing would hold a deletion up for us, and the API refuses a status that we leave empty
	}
	spec := c.Spec.Nodes
	r.on.Store(true)
	r.silence.Store(int64(spec.Silence()))
	// If only the policies have gone, as in an emergency, kubelets still need their certificates.
	missing := r.findPolicies(ctx)
	if apierrors.IsForbidden(missing) || (apierrors.IsNotFound(missing) && c.Status.Nodes == nil) {
		return rolesPoll, errors.Join(r.unwatch(ctx), r.report(ctx, c, c.Status.Nodes, rolesNeeded(c, "spec.nodes.mode")))
	} else if err := client.IgnoreNotFound(missing); err != nil {
		return 0, err
	} else if err := r.watch(ctx); err != nil {
		return 0, err
	}

	var nodes corev1.NodeList
	var machines v1alpha1.MachineList
	rules, err := r.rules.Current(ctx)
	if err = cmp.Or(err, r.Peek(ctx, &nodes), r.Peek(ctx, &machines)); err != nil || rules == nil {
		return 0, err
	}
	r.pace.Rest(time.Duration(len(nodes.Items)) * restPerNode)
	all := view{nodes: kube.Pointers(nodes.Items), machines: kube.Pointers(machines.Items)}
	slices.SortFunc(all.nodes, func(a, b *corev1.Node) int { return strings.Compare(a.Name, b.Name) })
	if all.Facts, err = fleet.NodeFacts(ctx, r.Peek, c, rules, all.machines); err != nil {
		return 0, err
	}
	plan := all.Plan(all.nodes)
	status, finding := r.sumUp(spec, plan)
	if again = untilSilence(all.Facts, plan); missing != nil {
		finding, again = rolesNeeded(c, "spec.nodes.mode"), min(again, rolesPoll)
	}
	// The status goes first, since it is what has an uninstall clean up.
	if err := r.report(ctx, c, status, finding); err != nil {
		return 0, err
	}
	unapproved := r.approve(ctx, all)
	more, err := r.mark(ctx, c, all.nodes, plan)
	if more {
		again = time.Millisecond
	}
	// In an audit too, a kubelet that has the plug-in depends on us.
	needed := spec.Mode == v1alpha1.NodesEnforce || slices.ContainsFunc(all.machines, func(m *v1alpha1.Machine) bool { return m.Status.Heartbeat != nil })
	return again, errors.Join(unapproved, err, r.place(ctx, spec, needed && len(status.Exempt) > 0))
}

// view is the cluster as one pass sees it.
type view struct {
	membership.Facts
	nodes    []*corev1.Node
	machines []*v1alpha1.Machine
}

// untilSilence is how soon time alone may change the plan.
func untilSilence(f membership.Facts, plan []membership.Standing) time.Duration {
	soonest := policiesPoll
	consider := func(since time.Time) {
		if left := since.Add(f.Spec.Silence()).Sub(f.Now); left > 0 {
			soonest = min(soonest, left)
		}
	}
	consider(f.BrokersSince)
	for _, s := range plan {
		consider(f.Heard[s.Machine])
	}
	return max(soonest, time.Second)
}

// stop takes all that is ours off the Nodes. c may be nil.
func (r *reconciler) stop(ctx context.Context, c *kube.Cluster) (again time.Duration, _ error) {
	if err := r.unwatch(ctx); err != nil || c == nil {
		return 0, err
	} else if c.Status.Nodes != nil {
		var nodes corev1.NodeList
		if err := r.Live.List(ctx, &nodes); apierrors.IsForbidden(err) && c.DeletionTimestamp == nil {
			return rolesPoll, r.report(ctx, c, c.Status.Nodes, rolesNeeded(c, "Taking our labels and taints off the Nodes"))
		} else if err != nil && !apierrors.IsForbidden(err) { // an uninstall does not wait for the roles
			return 0, err
		}
		for _, node := range kube.Pointers(nodes.Items) {
			for _, undo := range []*change{retaint(node, nil), relabel(node, nil)} {
				if undo == nil {
					continue
				} else if _, err := r.send(ctx, undo); err != nil {
					return 0, err
				}
			}
		}
		if err := r.place(ctx, c.Spec.Nodes, false); err != nil {
			return 0, err
		}
	}
	return 0, r.report(ctx, c, nil)
}

func rolesNeeded(c *kube.Cluster, what string) kube.Finding {
	return kube.Finding{Type: v1alpha1.NodesAttested, Reason: v1alpha1.ReasonRolesNeeded,
		Message: fmt.Sprintf("%s needs roles and admission policies outside this namespace. Run: tec manifests --nodes -n %s | kubectl apply -f -", what, c.Namespace)}
}

func (r *reconciler) sumUp(spec v1alpha1.Nodes, plan []membership.Standing) (*v1alpha1.NodesStatus, kube.Finding) {
	status, named := &v1alpha1.NodesStatus{Approver: r.approver, States: map[v1alpha1.NodeState]int32{}}, map[v1alpha1.NodeState][]string{}
	spared := 0
	for _, s := range plan {
		if s.Exempt {
			status.Exempt = append(status.Exempt, s.Node)
		} else if status.States[s.State]++; !s.Passes() {
			if named[s.State] = append(named[s.State], s.Node); s.Taints == nil {
				spared++
			}
		}
	}
	if len(named) == 0 {
		message := "Every Node that is not exempt passes."
		if len(plan) > 0 && status.Exempt == nil && !r.embedded {
			message += " None is exempt, so after a power cut no kubelet could start the broker. Name a group in spec.nodes.exempt."
		}
		return status, kube.Finding{Type: v1alpha1.NodesAttested, OK: true, Reason: v1alpha1.ReasonAllPass, Message: message}
	}
	message := "Some Nodes do not pass."
	if spec.Mode == v1alpha1.NodesAudit {
		message = "The mode Enforce would refuse some Nodes."
	} else if spared > 0 {
		message = fmt.Sprintf("Some Nodes do not pass. No taint is on %d of them, because of spec.nodes.maxTainted, or because the brokers are or have just been down.", spared)
	}
	for _, state := range v1alpha1.NodeStates {
		if names := named[state]; names != nil {
			message += fmt.Sprintf(" These are %s: %s.", state, text.Some(names, maxNamed))
		}
	}
	return status, kube.Finding{Type: v1alpha1.NodesAttested, Reason: v1alpha1.ReasonSomeFail, Long: true, Message: message + ` "tec nodes" says why.`}
}

// report writes our part of the cluster object's status.
func (r *reconciler) report(ctx context.Context, c *kube.Cluster, nodes *v1alpha1.NodesStatus, findings ...kube.Finding) error {
	have, want := v1alpha1.TrustedExecutionClusterStatus{Nodes: c.Status.Nodes}, v1alpha1.TrustedExecutionClusterStatus{Nodes: nodes}
	if old := kube.FindCondition(c.Status.Conditions, v1alpha1.NodesAttested); old != nil {
		have.Conditions = []metav1.Condition{*old}
	}
	if _, want.Conditions = kube.Conditions(c.Status.Conditions, c.Generation, findings...); equality.Semantic.DeepEqual(have, want) {
		return nil
	} else if err := kube.ApplyStatus(ctx, r.Live, kube.NodesManager, c, want); err != nil {
		return err
	}
	return r.AwaitCached(ctx, c)
}
