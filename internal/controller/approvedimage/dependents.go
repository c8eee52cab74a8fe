package approvedimage

import (
	"context"
	"fmt"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
)

const namedDependents = 5

// warnOfDependents says which nodes an image's deletion has stranded. It never
// holds the deletion up.
func warnOfDependents(ctx context.Context, p *kube.Pass, img *v1alpha1.ApprovedImage) error {
	live, err := p.Live()
	if err != nil {
		return err
	}
	cluster, err := p.Cluster(ctx)
	if err != nil || cluster == nil {
		return err
	}
	var images v1alpha1.ApprovedImageList
	var machines v1alpha1.MachineList
	if err := p.List(ctx, &images); err != nil {
		return err
	} else if err := p.ListCached(ctx, &machines); err != nil {
		return err
	}
	names := fleet.Dependents([]string{img.Name}, images.Items, cluster.Spec.BootPolicy, machines.Items)
	if len(names) == 0 {
		return nil
	}
	listed := strings.Join(names[:min(len(names), namedDependents)], ", ")
	if len(names) > namedDependents {
		listed += fmt.Sprintf(" and %d more", len(names)-namedDependents)
	}
	message := fmt.Sprintf("The last boot of %s depends on %s, and no other approved image covers it. "+
		"Approve it again before such a node reboots, unless the node has been updated since.", listed, img.Name)
	log.FromContext(ctx).Info(message)
	if err := live.Warn(ctx, img, v1alpha1.ReasonNodesDependOnIt, message); err != nil {
		log.FromContext(ctx).Error(err, "cannot record an event")
	}
	return nil
}
