package fleet

import (
	"context"
	"errors"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// UpToDate reports whether objects may leave format 1: the CRDs have their new fields, and no
// pod is left that reads the annotations. c may be nil.
func UpToDate(c *kube.Cluster) bool {
	return c != nil && kube.ReasonOf(c.Status.Conditions, v1alpha1.UpToDate) == v1alpha1.ReasonUpToDate
}

// Migrate takes a Machine or an AttestationKey out of format 1, once that is safe: it copies the
// annotations to the field, reads that back, and only then removes them. Each write holds only if
// the object is as it was read, so nothing that a server has just recorded is lost.
func Migrate[T any, P interface {
	kube.Object[T]
	Migrated() bool
	Migrate()
	EndFormat1()
}](ctx context.Context, p *kube.Pass, obj P) error {
	if !obj.Migrated() {
		if cluster, err := ReadCluster(ctx, p.ListCached); err != nil || !UpToDate(cluster) {
			return err
		} else if err := kube.Edit(ctx, p, obj, P.Migrate); err != nil {
			return err
		}
		var stored P = new(T)
		if found, err := p.Get(ctx, obj.GetName(), stored); err != nil || !found {
			return err
		} else if *obj = *stored; !obj.Migrated() {
			return errors.New("the migration was dropped: " + OldCRDs)
		}
	}
	return kube.Edit(ctx, p, obj, P.EndFormat1)
}

// OldCRDs says what to do when the API server drops a field.
const OldCRDs = "the cluster's CRDs are older than this release; run: tec manifests --crds | kubectl apply --server-side --force-conflicts -f -"
