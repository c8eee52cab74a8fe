package fleet

import (
	"context"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

type bans struct {
	EKs []v1alpha1.Fingerprint `json:"bannedEKs"`
}

// SetBans adds to the cluster object's status.bannedEKs, and takes from it.
func SetBans(ctx context.Context, c *kube.Client, add, lift []v1alpha1.Fingerprint) error {
	backoff := retry.DefaultRetry
	backoff.Steps = 30 // the operator writes a new object's status several times
	return retry.RetryOnConflict(backoff, func() error {
		cluster, err := FindCluster(ctx, c)
		if err != nil {
			return err
		}
		have := sets.New(cluster.Status.BannedEKs...)
		if want := have.Clone().Insert(add...).Delete(lift...); !want.Equal(have) {
			return kube.ApplyStatus(ctx, c, kube.BanManager, cluster, bans{sets.List(want)})
		}
		return nil
	})
}
