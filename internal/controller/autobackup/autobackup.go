// Package autobackup stores a backup at spec.recovery.url after each change that a cold start
// would need, and daily. It reads the operator's cache, and never overwrites or deletes a backup.
package autobackup

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/keys/backup/store"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
)

const (
	// A backup waits until nothing has changed for quiet, so that it does not show half of a
	// burst, but for no longer than maxDelay. While nodes keep being deleted it waits for up to
	// maxDeletion, so that the backup before a mass deletion is the last with any node, and has them all.
	quiet       = 3 * time.Second
	maxDelay    = 30 * time.Second
	maxDeletion = 10 * time.Minute
	// poll is for Secrets that are not ours, which no watch shows.
	poll         = 20 * time.Second
	retryAfter   = 15 * time.Second
	resendAfter  = time.Hour
	interval     = 24 * time.Hour
	storeTimeout = 5 * time.Minute
)

// reconciler has one worker. It runs no kube.Pass, which would hold an uninstall up while a store hangs.
type reconciler struct {
	*kube.Store
	// inputs is the digest that was last seen, and changed is since when. due is since when some
	// change has not been stored, and failed is the time of the last failure.
	inputs               string
	changed, due, failed time.Time
	// nodes is their number at that time, and shrinking is true if it had just fallen.
	nodes     int
	shrinking bool
	pace      kube.Pace
	// sent is in the store, but has not been read back or recorded yet. It is sent again only after resendAfter.
	sent *attempt
}

type attempt struct {
	*backup.Backup
	// recorded is the name that the status had then. If that has changed, etcd has been put back.
	name, inputs, recorded string
}

// Add sets up the controller.
func Add(mgr manager.Manager, objects *kube.Store) error {
	r := &reconciler{Store: objects}
	soon := r.pace.Enqueue(objects.Only("backup"))
	b := builder.ControllerManagedBy(mgr).Named("backup")
	if objects.Live.Knows(v1alpha1.ImageSourceKind) { // or else the next poll finds a change
		b = b.Watches(&v1alpha1.ImageSource{}, soon)
	}
	for _, kind := range []client.Object{&kube.Cluster{}, &v1alpha1.ApprovedImage{}, &v1alpha1.Machine{}, &v1alpha1.AttestationKey{}, &corev1.Secret{}} {
		b = b.Watches(kind, soon)
	}
	return b.WithOptions(kube.ControllerOptions(1)).Complete(r)
}

// rest follows a look at so many Machines.
func rest(machines int) time.Duration {
	return min(max(time.Second, time.Duration(machines)*2*time.Millisecond), 10*time.Second)
}

func (r *reconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout+time.Minute)
	defer cancel()
	c, err := fleet.ReadCluster(ctx, r.Cache.List)
	if err != nil || !fleet.TakesMachines(c) || !fleet.UpToDate(c) {
		return reconcile.Result{}, err
	}
	spec := c.Spec.Recovery
	if _, err := backup.ParseRecipients(spec.Recipients); err != nil && len(spec.Recipients) > 0 {
		return reconcile.Result{}, r.report(ctx, c, c.Status.LastBackup, backedUp(v1alpha1.ReasonInvalidRecipient,
			"No backup and no recovery copy can be made: in spec.recovery.recipients, %v.", err))
	} else if spec.URL == "" {
		return reconcile.Result{}, r.report(ctx, c, c.Status.LastBackup)
	}
	again, err := r.backUp(ctx)
	return reconcile.Result{RequeueAfter: again}, err
}

func (r *reconciler) backUp(ctx context.Context) (again time.Duration, _ error) {
	b, err := backup.FromCache(ctx, r.Peek, r.Live)
	if err != nil || !fleet.TakesMachines(b.Cluster) {
		return 0, err
	}
	inputs, c, now := b.InputsDigest(), b.Cluster.DeepCopy(), time.Now()
	r.pace.Rest(rest(len(b.Machines)))
	stored := func() bool {
		last := c.Status.LastBackup
		return last != nil && last.Inputs == inputs && now.Sub(last.Time.Time) < interval && kube.ReasonOf(c.Status.Conditions, v1alpha1.BackedUp) == v1alpha1.ReasonBackupStored
	}
	if inputs != r.inputs {
		nodes := b.Nodes().Len()
		r.inputs, r.changed, r.nodes, r.shrinking = inputs, now, nodes, nodes < r.nodes
	}
	if stored() {
		r.due = time.Time{}
		return poll, nil
	}
	limit := maxDelay
	if r.due = cmp.Or(r.due, now); r.shrinking {
		limit = maxDeletion
	}
	if wait := max(min(quiet-now.Sub(r.changed), limit-now.Sub(r.due)), retryAfter-now.Sub(r.failed)); wait > 0 {
		return max(wait, rest(len(b.Machines))), nil
	}
	// The cache may not show our own last record yet, and each name follows from the one before.
	if err := r.Live.Get(ctx, r.Live.Key(c.Name), c); err != nil {
		return 0, client.IgnoreNotFound(err)
	} else if stored() || c.Generation != b.Cluster.Generation {
		return quiet, nil
	}
	if err := r.publish(ctx, b, inputs, cmp.Or(c.Status.LastBackup, &v1alpha1.StoredBackup{}).Name); err != nil {
		r.failed = time.Now()
		log.FromContext(ctx).Error(err, "cannot back up; will try again")
		return retryAfter, r.report(ctx, c, c.Status.LastBackup, backedUp(v1alpha1.ReasonBackupFailed, "Trying again: %s: %v", c.Spec.Recovery.URL, err))
	} else if err := r.record(ctx, c, r.sent); err != nil {
		return 0, err
	}
	log.FromContext(ctx).Info("backed up", "name", r.sent.name, "machines", len(r.sent.Machines))
	r.due, r.sent = time.Time{}, nil
	return poll, nil
}

// publish leaves r.sent in the store, read back, with these inputs.
func (r *reconciler) publish(ctx context.Context, b *backup.Backup, inputs, recorded string) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	spec := b.Cluster.Spec.Recovery
	access := store.Access{Endpoint: string(spec.Endpoint), Region: spec.Region}
	if secret := b.Secret(spec.CredentialsSecret); secret != nil {
		access.Credential = func(name string) string { return string(secret.Data[name]) }
	} else if strings.HasPrefix(spec.URL, "s3:") {
		return fmt.Errorf("there is no Secret %s", spec.CredentialsSecret)
	}
	to, err := store.Open(spec.URL, access)
	if err != nil {
		return err
	}
	defer to.Close()
	after := recorded
	if r.sent != nil && r.sent.inputs == inputs && time.Since(r.sent.Time) < resendAfter {
		return r.sent.ReadBack(ctx, to, r.sent.name)
	} else if r.sent != nil && r.sent.recorded == recorded {
		after = r.sent.name
	}
	b.Recipients = spec.Recipients
	name, err := b.Publish(ctx, to, after)
	if name != "" {
		r.sent = &attempt{b, name, inputs, recorded}
	}
	return err
}

func (r *reconciler) record(ctx context.Context, c *kube.Cluster, sent *attempt) error {
	record := &v1alpha1.StoredBackup{Time: metav1.NewTime(sent.Time), Name: sent.name, Inputs: sent.inputs, Fleet: backup.FleetDigest(sent.Objects)}
	f := backedUp(v1alpha1.ReasonBackupStored, "The last backup is %s, in %s.", sent.name, c.Spec.Recovery.URL)
	if missing := sent.Missing(); len(missing) > 0 {
		record.Fleet, f.Message = "", f.Message+" It lacks the lost keys of "+text.Some(missing, 3)+", which earlier ones may have."
	}
	if err := sent.MarkStaged(ctx, r.Live); err != nil {
		return err
	}
	return r.report(ctx, c, record, f)
}

func backedUp(reason v1alpha1.Reason, format string, args ...any) kube.Finding {
	return kube.Finding{Type: v1alpha1.BackedUp, OK: reason == v1alpha1.ReasonBackupStored, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// report writes our part of the status. With no finding, it removes the condition.
func (r *reconciler) report(ctx context.Context, c *kube.Cluster, last *v1alpha1.StoredBackup, findings ...kube.Finding) error {
	have, want := kube.Conditions(c.Status.Conditions, c.Generation, findings...)
	stale := len(findings) == 0 && kube.FindCondition(c.Status.Conditions, v1alpha1.BackedUp) != nil
	if !stale && last == c.Status.LastBackup && equality.Semantic.DeepEqual(have, want) {
		return nil
	}
	// With no precondition: a backup that is stored must go on record whatever else has changed.
	target := &kube.Cluster{ObjectMeta: metav1.ObjectMeta{Name: c.Name, Namespace: c.Namespace}}
	return client.IgnoreNotFound(kube.ApplyStatus(ctx, r.Live, kube.BackupManager, target, v1alpha1.TrustedExecutionClusterStatus{Conditions: want, LastBackup: last}))
}
