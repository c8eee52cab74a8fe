package approvedimage

import (
	"context"
	"fmt"
	"math"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/image/signature"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// unvetted is true of an image that was committed while there was no cluster object, and meets a policy now.
// It is refused until it is verified, and that is written before it is adopted.
func unvetted(img *v1alpha1.ApprovedImage, cluster *kube.Cluster) bool {
	return len(cluster.Spec.Signatures.Repositories) > 0 && img.Approves() && img.Status.Signature == nil && !sourced(img) && !kube.OwnedBy(img, cluster.UID)
}

func sourced(img *v1alpha1.ApprovedImage) bool {
	return kube.IsKind(metav1.GetControllerOf(img), v1alpha1.ImageSourceKind)
}

// signed gives the image's status.signature as it should be now. pending is true until the registry has been asked,
// if it must be. It never waits for that. cluster may be nil.
func (r *reconciler) signed(img *v1alpha1.ApprovedImage, cluster *kube.Cluster) (_ *v1alpha1.ImageSignature, pending bool) {
	if cluster == nil { // as in a restore, which brings the policy last
		r.verifier.Forget(img.Name)
		return img.Status.Signature, false
	}
	signers, spec := signature.For(cluster.Spec.Signatures, img.Spec.Image), img.Spec
	if unvetted(img, cluster) {
		return signers.Arriving(nil), false
	}
	asked := false
	defer func() {
		if !asked {
			r.verifier.Forget(img.Name)
		}
	}()
	found := signers.Judge(img, func() *signature.Lookup {
		asked = true
		latest := r.verifier.Found(img.Name, fmt.Sprint(img.UID, img.Generation, signers), func(ctx context.Context, update kube.Update[*signature.Lookup]) {
			// A signature may be pushed after its image, so a refusal is not final.
			backoff := wait.Backoff{Duration: 500 * time.Millisecond, Factor: 1.5, Jitter: 0.2, Cap: 5 * time.Minute, Steps: math.MaxInt}
			for again := true; again; {
				var l signature.Lookup
				if registry, err := r.WithCredentials(ctx, r.verifier.Store.Live, spec.ImagePullSecrets); err != nil {
					l.Err = err
				} else {
					l = signers.Look(ctx, registry, spec.Image)
				}
				update(func(latest **signature.Lookup) { *latest = &l })
				again = l.Found.Signer == "" && kube.Sleep(ctx, backoff.Step())
			}
		})
		pending = latest == nil
		return latest
	})
	return found, pending
}
