package approvedimage

import (
	"context"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/text"
)

const namedDependents = 5

// warnOfDependents says which nodes an image's deletion has stranded. It never
// holds the deletion up.
func warnOfDependents(ctx context.Context, p *kube.Pass, img *v1alpha1.ApprovedImage) error {
	if _, err := p.Live(); err != nil {
		return err // so that the fleet is judged once
	}
	all, err := fleet.Read(ctx, p.Peek)
	if err != nil || all.Cluster == nil || all.Cluster.DeletionTimestamp != nil {
		return err
	}
	var images v1alpha1.ApprovedImageList
	if err := p.List(ctx, &images); err != nil {
		return err
	}
	names := release.Dependents([]string{img.Name}, kube.Pointers(images.Items), all.Cluster.Spec.BootPolicy, all.Machines)
	if len(names) == 0 {
		return nil
	}
	message := fmt.Sprintf("The last boot of %s depends on %s, and no other approved image covers it. "+
		"Approve it again before such a node reboots, unless the node has been updated since.", text.Some(names, namedDependents), img.Name)
	log.FromContext(ctx).Info(message)
	return p.Warn(ctx, img, v1alpha1.ReasonNodesDependOnIt, message)
}
