package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/trustee"
)

const uninstallPoll = 250 * time.Millisecond

type object = metav1.PartialObjectMetadata

var (
	adoptedKinds = []schema.GroupVersionKind{
		v1alpha1.GroupVersion.WithKind(v1alpha1.ImageSourceKind),
		v1alpha1.GroupVersion.WithKind(v1alpha1.ApprovedImageKind),
		v1alpha1.GroupVersion.WithKind(v1alpha1.MachineKind),
		v1alpha1.GroupVersion.WithKind(v1alpha1.AttestationKeyKind),
	}
	secretKind = corev1.SchemeGroupVersion.WithKind("Secret")
	childKinds = append(slices.Clip(adoptedKinds), secretKind,
		corev1.SchemeGroupVersion.WithKind("ConfigMap"),
		corev1.SchemeGroupVersion.WithKind("Service"),
		appsv1.SchemeGroupVersion.WithKind("Deployment"))
)

// cascade is what we can tell of how the cluster object was deleted.
type cascade int

const (
	// orphaning leaves everything.
	orphaning cascade = iota
	// deleting, in the background or the foreground, takes everything.
	deleting
	// unknown is when no child is left to tell, or none was ever made. It takes
	// everything but the Machines that have a key.
	unknown
)

// deletion names one by its time too, since an etcd that is put back lets an object be deleted again in another way.
func deletion(c client.Object) string { return fmt.Sprint(c.GetUID(), c.GetDeletionTimestamp().Unix()) }

func (r *reconciler) noteOrphaning(c client.Object) bool {
	if c.GetDeletionTimestamp() != nil && controllerutil.ContainsFinalizer(c, metav1.FinalizerOrphanDependents) {
		r.orphaning.Store(deletion(c), true)
	}
	return true
}

// uninstall does not leave it to the garbage collector, which would spare an image
// that is not yet adopted or has a second owner. Our finalizer holds the cluster
// object while we list the API server, so the list has every earlier create in it.
func (r *reconciler) uninstall(ctx context.Context, p *kube.Pass, c *kube.Cluster) (time.Duration, error) {
	live, err := p.Live()
	if err != nil {
		return 0, err
	}
	if r.noteOrphaning(c); c.Status.Nodes != nil {
		return uninstallPoll, nil // our labels and taints go first
	}
	// The reason Uninstalling records that the sweep is done. It runs once, so that
	// images created while we wait survive.
	if kube.ReasonOf(c.Status.Conditions, v1alpha1.Installed) != v1alpha1.ReasonUninstalling {
		if controllerutil.ContainsFinalizer(c, metav1.FinalizerOrphanDependents) {
			return uninstallPoll, nil // the collector goes first
		}
		p.Barrier() // nothing is adopted from here on
		objects, err := listAll(ctx, live, childKinds...)
		if err != nil {
			return 0, err
		}
		how := r.cascade(c, objects)
		if how == orphaning {
			log.FromContext(ctx).Info("the cluster object was deleted with --cascade=orphan; leaving everything")
			return 0, r.orphan(ctx, p, c, objects)
		}
		if err := sweep(ctx, p, c, objects, how); err != nil {
			return 0, err
		}
		if err := setStatus(ctx, p, c, c.Status, installed(v1alpha1.ReasonUninstalling, "Waiting for what it owned to go.")); err != nil {
			return 0, err
		}
	}

	// The operator is often removed next, so wait until nothing needs it.
	objects, err := listAll(ctx, live, append(slices.Clip(adoptedKinds), secretKind)...)
	if err != nil {
		return 0, err
	}
	if slices.ContainsFunc(objects, awaitsOurFinalizer) {
		return uninstallPoll, nil
	} else if err := eraseRetained(ctx, live, c, objects); err != nil {
		return 0, err
	}
	return 0, releaseFinalizer(ctx, p, c)
}

// eraseRetained ends an uninstall that was confirmed, or that had no key to lose. After any other,
// as by "kubectl delete tec --all" where there is no guard, the keys stay retained.
func eraseRetained(ctx context.Context, live *kube.Client, c *kube.Cluster, objects []*object) error {
	hasKeys := slices.ContainsFunc(objects, func(o *object) bool { return kube.RoleOf(o) == v1alpha1.RoleRetainedKey })
	if hasKeys && c.Annotations[v1alpha1.ConfirmDeleteAnnotation] != "true" {
		return nil
	}
	for _, o := range objects {
		if keys.IsRetained(o) {
			if err := keys.Delete(ctx, live, o); err != nil {
				return err
			}
		}
	}
	return nil
}

func lasting(o *object) bool {
	return kube.RoleOf(o) == v1alpha1.RoleCA || kube.RoleOf(o) == v1alpha1.RoleBackupSigner
}

// cascade works out how the cluster object was deleted. The orphan finalizer may be gone by now, but a child
// with our cluster-uid label and no owner can only have been orphaned. One with another owner proves nothing:
// a foreground delete strips our reference from those too.
func (r *reconciler) cascade(c *kube.Cluster, objects []*object) cascade {
	_, seen := r.orphaning.Load(deletion(c))
	if seen || slices.ContainsFunc(objects, func(o *object) bool { return marked(o, c) && len(o.OwnerReferences) == 0 }) {
		return orphaning
	}
	// Until the object is established, a child may have been made after the
	// collector had passed, and its reference proves nothing.
	if controllerutil.ContainsFinalizer(c, metav1.FinalizerDeleteDependents) ||
		(c.Status.Established && slices.ContainsFunc(objects, func(o *object) bool { return kube.OwnedBy(o, c.UID) })) {
		return deleting
	}
	return unknown
}

func marked(o *object, c *kube.Cluster) bool {
	return v1alpha1.AdoptedBy(o) == c.UID && (o.Labels[v1alpha1.ClusterUIDLabel] != "" || !fleet.UpToDate(c))
}

// orphan strips the references that were written too late for the collector to see.
func (r *reconciler) orphan(ctx context.Context, p *kube.Pass, c *kube.Cluster, objects []*object) error {
	for _, o := range objects {
		err := kube.Edit(ctx, p, o, func(o *object) {
			kube.DropOwners(o, func(ref metav1.OwnerReference) bool { return ref.UID == c.UID })
		})
		if err != nil {
			return err
		}
	}
	noted := deletion(c)
	if err := releaseFinalizer(ctx, p, c); err != nil {
		return err
	}
	r.orphaning.Delete(noted)
	return nil
}

// sweep deletes the adopted kinds first. If it is cut short, the other children
// are still there to say how the cluster object was deleted.
func sweep(ctx context.Context, p *kube.Pass, c *kube.Cluster, objects []*object, how cascade) error {
	live, err := p.Live()
	if err != nil {
		return err
	}
	remove := func(objects []*object, goes func(*object) bool) error {
		for _, o := range objects {
			if o.DeletionTimestamp != nil || !goes(o) {
				continue
			}
			var err error
			if lasting(o) {
				err = keys.Delete(ctx, live, o)
			} else {
				err = p.Delete(ctx, o.DeepCopy())
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	err = remove(objects, func(o *object) bool {
		if !slices.Contains(adoptedKinds, o.GroupVersionKind()) {
			return false
		}
		hasKey := controllerutil.ContainsFinalizer(o, v1alpha1.MachineFinalizer) || kube.IsKind(metav1.GetControllerOf(o), v1alpha1.MachineKind)
		return how == deleting || !hasKey
	})
	if err != nil {
		return err
	}

	p.Barrier() // no key that we deleted gets a Secret from here on
	objects, err = listAll(ctx, live, childKinds[len(adoptedKinds):]...)
	if err != nil {
		return err
	}
	return remove(objects, func(o *object) bool {
		ofKey := kube.RoleOf(o) == v1alpha1.RoleAttestationKey
		// The admin key is needed until each Trustee is empty, so it is left to the collector.
		adminKey := o.GroupVersionKind() == secretKind && o.Name == trustee.AuthSecret && kube.OwnedBy(o, c.UID)
		// Where the keys are spared, so are the CA and the signer.
		spared := how != deleting && lasting(o)
		return ofKey || (marked(o, c) && !adminKey && !spared)
	})
}

func awaitsOurFinalizer(o *object) bool {
	return o.DeletionTimestamp != nil && slices.ContainsFunc(o.Finalizers, func(f string) bool {
		return f == v1alpha1.RetainFinalizer || f == v1alpha1.MachineFinalizer || f == v1alpha1.ApprovedImageFinalizer || f == v1alpha1.AttestationKeySecretFinalizer
	})
}

// listAll reads metadata alone, so no key comes with it.
func listAll(ctx context.Context, c *kube.Client, kinds ...schema.GroupVersionKind) ([]*object, error) {
	var all []*object
	for _, kind := range kinds {
		var list metav1.PartialObjectMetadataList
		list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		if err := c.ListHere(ctx, &list); err != nil && !meta.IsNoMatchError(err) { // an upgrade may not have brought every CRD yet
			return nil, fmt.Errorf("listing each %s: %w", kind.Kind, err)
		}
		for i := range list.Items {
			list.Items[i].SetGroupVersionKind(kind)
			all = append(all, &list.Items[i])
		}
	}
	return all, nil
}
