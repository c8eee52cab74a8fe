package report

import (
	"context"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/image/signature"
	"github.com/tecoperator/tec-operator/internal/kube"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/policy/release"
)

// Preview is what a change of the boot policy or the signature policy would do to the fleet.
type Preview struct {
	// Stranded would be refused at their next boot, and are not now. Admitted are the reverse.
	Stranded []Finding `json:"stranded"`
	Admitted []Finding `json:"admitted"`
	// Withdrawn are the images that would fail the signature policy. Unchecked stay, for want of their registry's answer.
	Withdrawn []Finding `json:"withdrawn,omitempty"`
	Unchecked []Finding `json:"unchecked,omitempty"`
	// Unchanged counts the rest, but for the Unknown, which have no boot on record.
	Unchanged int `json:"unchanged"`
	Unknown   int `json:"unknown"`
}

// Proposal is another cluster object, and how to ask for signatures as the operator would.
type Proposal struct {
	*kube.Cluster
	Registry image.Registry
}

// PreviewPolicy judges each Machine's last boot by the spec of another cluster object.
func PreviewPolicy(ctx context.Context, c *kube.Client, proposed Proposal) (Preview, error) {
	p := Preview{Stranded: []Finding{}, Admitted: []Finding{}}
	if _, err := fleet.FindCluster(ctx, c); err != nil {
		return p, err
	}
	all, err := fleet.Read(ctx, c.Stream)
	if err != nil || all.Cluster == nil {
		return p, err
	}
	now, then := rulesOf(all.Cluster, all.Images), rulesOf(withPolicyOf(all.Cluster, proposed.Cluster), p.signed(ctx, all.Images, proposed))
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

// signed gives the images as they would be under the proposed signature policy.
func (p *Preview) signed(ctx context.Context, images []*v1alpha1.ApprovedImage, proposed Proposal) (then []*v1alpha1.ApprovedImage) {
	for _, img := range images {
		signers, after := signature.For(proposed.Spec.Signatures, img.Spec.Image), *img
		var l signature.Lookup
		after.Status.Signature = signers.Judge(img, func() *signature.Lookup { l = signers.Look(ctx, proposed.Registry, img.Spec.Image); return &l })
		if then = append(then, &after); img.Approves() && !after.Approves() {
			p.Withdrawn = append(p.Withdrawn, Finding{Name: img.Name, Outcome: Outcome{string(v1alpha1.ReasonNotSigned), img.Name + " fails the policy: " + after.Status.Signature.Problem + "."}})
		} else if img.Approves() && l.Err != nil {
			p.Unchecked = append(p.Unchecked, Finding{Name: img.Name, Outcome: Outcome{string(v1alpha1.ReasonPollFailed), l.Err.Error()}})
		}
	}
	return then
}

// withPolicyOf is a cluster object with another's spec, and its own bans in the status.
func withPolicyOf(cluster, other *kube.Cluster) *kube.Cluster {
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
