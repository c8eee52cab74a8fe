package cluster

import (
	"cmp"
	"context"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/manifests"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// How long the answer counts: that the guard is in force, and that it is not.
const (
	guardedFor   = 10 * time.Minute
	unguardedFor = time.Minute
)

// guardProbe finds out whether the guard is in force. The operator may read the guard's own policies by
// name and watch none, so it asks from time to time.
type guardProbe struct {
	client client.Reader
	// guarded is the last answer, for the cluster object as it was then.
	guarded bool
	until   time.Time
	asked   metav1.ObjectMeta
}

// inForce also says how soon to ask again.
func (g *guardProbe) inForce(ctx context.Context, c *kube.Cluster) (bool, time.Duration) {
	if left := time.Until(g.until); left > 0 && g.asked.UID == c.UID && g.asked.Generation == c.Generation {
		return g.guarded, left
	}
	// kustomize moves the guard to another namespace, but leaves its names.
	guarded, err := g.find(ctx, c, c.Namespace)
	if err == nil && !guarded {
		guarded, err = g.find(ctx, c, v1alpha1.DefaultNamespace)
	}
	lasts := unguardedFor
	if err != nil {
		return g.guarded, lasts
	} else if g.guarded = guarded; guarded {
		lasts = guardedFor
	}
	g.until, g.asked = time.Now().Add(lasts), metav1.ObjectMeta{UID: c.UID, Generation: c.Generation}
	return g.guarded, lasts
}

func (g *guardProbe) find(ctx context.Context, c *kube.Cluster, namedFor string) (bool, error) {
	for _, name := range manifests.GuardNames(namedFor) {
		key, binding := client.ObjectKey{Name: name}, &admissionv1.ValidatingAdmissionPolicyBinding{}
		err := cmp.Or(g.client.Get(ctx, key, binding), g.client.Get(ctx, key, &admissionv1.ValidatingAdmissionPolicy{}))
		if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || meta.IsNoMatchError(err) { // the right to read it comes with it
			return false, nil
		} else if ref := binding.Spec.ParamRef; err != nil || (ref != nil && ref.Namespace != c.Namespace) {
			return false, err
		}
	}
	return true, nil
}
