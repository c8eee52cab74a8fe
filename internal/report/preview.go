package report

import (
	"context"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/policy/release"
)

// Preview is what a change of the boot policy would do to the fleet.
type Preview struct {
	// Stranded would be refused at their next boot, and are not now. Admitted are the reverse.
	Stranded []Finding `json:"stranded"`
	Admitted []Finding `json:"admitted"`
	// Unchanged counts the rest, but for the Unknown, which have no boot on record.
	Unchanged int `json:"unchanged"`
	Unknown   int `json:"unknown"`
}

// PreviewPolicy judges each Machine's last boot by the spec of another cluster object.
func PreviewPolicy(ctx context.Context, c *kube.Client, proposed *kube.Cluster) (Preview, error) {
	p := Preview{Stranded: []Finding{}, Admitted: []Finding{}}
	if _, err := fleet.FindCluster(ctx, c); err != nil {
		return p, err
	}
	all, err := fleet.Read(ctx, c.Stream)
	if err != nil || all.Cluster == nil {
		return p, err
	}
	now, then := rulesOf(all.Cluster, all.Images), rulesOf(WithPolicyOf(all.Cluster, proposed), all.Images)
	for _, m := range all.Machines {
		switch before, after := fleet.Ready(m, fleet.KeyOf(m), now), fleet.Ready(m, fleet.KeyOf(m), then); {
		case after.Unknown:
			p.Unknown++
		case before.OK == after.OK:
			p.Unchanged++
		case before.OK:
			p.Stranded = append(p.Stranded, machineFinding(m, after))
		default:
			p.Admitted = append(p.Admitted, machineFinding(m, before))
		}
	}
	return p, nil
}

// WithPolicyOf is a cluster object with another's spec, and its own bans in the status.
func WithPolicyOf(cluster, other *kube.Cluster) *kube.Cluster {
	changed := cluster.DeepCopy()
	changed.Spec = other.Spec
	return changed
}

func rulesOf(cluster *kube.Cluster, images []*v1alpha1.ApprovedImage) *release.Rules {
	if cluster == nil {
		return nil
	}
	return release.RulesOf(cluster, bootpolicy.ImagesOf(images))
}

func machineFinding(m *v1alpha1.Machine, f kube.Finding) Finding {
	return Finding{m.Name, m.Status.Host.Claims.Hostname, Outcome{string(f.Reason), f.Message}}
}
