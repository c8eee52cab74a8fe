// Package imagesource follows each source's repository. It makes an ApprovedImage for each new image, and
// deletes those that nothing needs any more. It approves nothing itself: each image is verified like any other.
package imagesource

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/image/follow"
	"github.com/tecoperator/tec-operator/internal/image/signature"
	"github.com/tecoperator/tec-operator/internal/kube"
)

const (
	maxRemembered = 256
	pollTimeout   = 10 * time.Minute
	// crdPoll is how often we look for the CRD, which an upgrade may bring after the operator.
	crdPoll = 3 * time.Second
)

// poll is the last one's result.
type poll struct {
	follow.Sight
	err error
}

type reconciler struct {
	registry fleet.Registry
	rules    *fleet.Rules
	polls    *kube.Background[*poll]
}

// Add sets up the controller, once the cluster knows the kind.
func Add(mgr manager.Manager, store *kube.Store, rules *fleet.Rules, registry fleet.Registry) error {
	r := &reconciler{registry, rules, &kube.Background[*poll]{Store: store}}
	all := kube.EnqueueAll[v1alpha1.ImageSourceList](store)
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		for !store.Live.Knows(v1alpha1.ImageSourceKind) {
			if !kube.Sleep(ctx, crdPoll) {
				return nil
			}
		}
		err := builder.ControllerManagedBy(mgr).For(&v1alpha1.ImageSource{}).Watches(&kube.Cluster{}, all).Watches(&v1alpha1.ApprovedImage{}, all).
			WatchesRawSource(r.polls).WithOptions(kube.ControllerOptions(1)).Complete(store.Reconciler(r.reconcile))
		if ctx.Err() != nil {
			return nil //nolint:nilerr // the operator is stopping
		}
		return err
	}))
}

func (r *reconciler) reconcile(ctx context.Context, p *kube.Pass, name string) (time.Duration, error) {
	source := &v1alpha1.ImageSource{}
	if found, err := p.Get(ctx, name, source); err != nil || !found || source.DeletionTimestamp != nil {
		if err == nil {
			r.polls.Forget(name)
		}
		return 0, err
	}
	cluster, err := fleet.Owner(ctx, p)
	if err != nil || (cluster != nil && !fleet.Claimed(cluster)) {
		return 0, err // its finalizer comes before any child, and brings us back
	}
	var signers signature.Signers
	if cluster != nil {
		if err := kube.Edit(ctx, p, source, func(s *v1alpha1.ImageSource) { kube.SetOwner(s, cluster) }); err != nil {
			return 0, err
		}
		signers = signature.For(cluster.Spec.Signatures, source.Spec.Repository)
	}
	images, err := adopt(ctx, p, source)
	if err != nil {
		return 0, err
	}
	want, ready := *source.Status.DeepCopy(), kube.Finding{Type: v1alpha1.Ready}
	if !signers.Named() {
		r.polls.Forget(name)
		ready.Reason, ready.Message = v1alpha1.ReasonNoSignaturePolicy, "No cluster object names this repository in spec.signatures, so nothing is followed."
		return 0, report(ctx, p, source, want, ready)
	}
	last := r.lastPoll(source, signers)
	switch {
	case last == nil:
		return 0, nil
	case last.err != nil:
		ready.Reason, ready.Message = v1alpha1.ReasonPollFailed, "The repository cannot be followed just now: "+last.err.Error()+"."
		return 0, report(ctx, p, source, want, ready)
	}
	if want.LastSeen = &last.Top; last.Next != nil {
		if want.Newest == nil || want.Newest.Digest != last.Next.Digest || !strings.HasPrefix(want.Following, source.Spec.Repository+":") {
			made, err := approve(ctx, p, source, *last.Next, images)
			if err != nil {
				return 0, err
			}
			had := append(slices.DeleteFunc(want.Approved, func(d v1alpha1.Digest) bool { return d == last.Next.Digest }), last.Next.Digest)
			want.Approved, images = had[max(len(had)-maxRemembered, 0):], made
		}
		want.Newest, want.Following = last.Next, source.Spec.Following()
	}
	if ready.Reason, ready.Message = last.Reason, last.Message; last.Reason == "" {
		ready = readiness(want.Newest, find(images, source, want.Newest.Digest))
	}
	spared, err := r.prune(ctx, p, source, want.Approved, images)
	if ready.Message += spared; err != nil {
		return 0, err
	}
	return 0, report(ctx, p, source, want, ready)
}

// lastPoll is nil until the first is over. Each brings us back, which is also when images are pruned.
func (r *reconciler) lastPoll(source *v1alpha1.ImageSource, signers signature.Signers) *poll {
	source = source.DeepCopy()
	inputs := fmt.Sprint(source.UID, source.Generation, source.Status.Following, source.Status.Approved, signers)
	return r.polls.Found(source.Name, inputs, func(ctx context.Context, update kube.Update[*poll]) {
		for again := true; again; again = kube.Sleep(ctx, wait.Jitter(source.Spec.Interval()*9/10, 0.2)) {
			limited, cancel := context.WithTimeout(ctx, pollTimeout)
			var result poll
			if registry, err := r.registry.WithCredentials(limited, r.polls.Store.Live, source.Spec.ImagePullSecrets); err != nil {
				result.err = err
			} else {
				result.Sight, result.err = follow.Poll(limited, registry, source, signers)
			}
			cancel()
			update(func(last **poll) { *last = &result })
		}
	})
}

// readiness is that of the newest image, whose object may be nil.
func readiness(newest *v1alpha1.TaggedImage, img *v1alpha1.ApprovedImage) kube.Finding {
	f, what := kube.Finding{Type: v1alpha1.Ready}, fmt.Sprintf("%s is sha256:%.12s…", newest.Tag, newest.Digest)
	if img == nil {
		f.Reason, f.Message = v1alpha1.ReasonImageRevoked, what+", whose ApprovedImage has been deleted. This source does not make it again, and waits for a newer image."
	} else if img.Approves() {
		f.OK, f.Reason, f.Message = true, v1alpha1.ReasonReady, what+", which is signed, and approved as "+img.Name+"."
	} else {
		c := cmp.Or(meta.FindStatusCondition(img.Status.Conditions, string(v1alpha1.Committed)), &metav1.Condition{Reason: string(v1alpha1.ReasonComputing)})
		f.Reason, f.Message = v1alpha1.Reason(c.Reason), what+", which is signed, but "+img.Name+" is not committed. "+c.Message
	}
	return f
}

func report(ctx context.Context, p *kube.Pass, source *v1alpha1.ImageSource, want v1alpha1.ImageSourceStatus, ready kube.Finding) error {
	have := source.Status
	have.Conditions, want.Conditions = kube.Conditions(source.Status.Conditions, source.Generation, ready)
	return kube.SetStatus(ctx, p, source, have, want)
}
