package report

import (
	"context"
	"fmt"
	"slices"

	"sigs.k8s.io/yaml"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// Explanation is the output of tec explain.
type Explanation struct {
	Machine string `json:"machine,omitempty"`
	// LastOutcome is what the broker said then. The rest is judged now.
	LastOutcome *Outcome `json:"lastOutcome,omitempty"`
	bootpolicy.Explanation
}

// ReadLog gives the boot that an event log claims. No quote vouches for it, so it can only be explained.
func ReadLog(file string) (*v1alpha1.BootRecord, error) {
	raw, err := text.ReadBinary(file, kbs.MaxEventLog)
	if err != nil {
		return nil, err
	} else if len(raw) == 0 {
		return nil, fmt.Errorf("%s is empty; with Secure Boot off, some versions of GRUB leave the kernel no event log", file)
	}
	parsed, err := evidence.ParseLog(raw)
	if err != nil {
		return nil, fmt.Errorf("%s is not a usable event log: %w", file, err)
	}
	return evidence.Record(parsed, raw), nil
}

func (e *Explanation) holdTo(m *v1alpha1.Machine, spec v1alpha1.TrustedExecutionClusterSpec) {
	if refused := release.CheckHistory(m, spec.OfNewMachines(), e.Traits); e.Allowed && refused != nil {
		e.Allowed, e.Reason, e.Message = false, refused.Reason, refused.Message
	}
}

// ExplainLog judges a boot from ReadLog as a new Machine's first.
func ExplainLog(booted *v1alpha1.BootRecord, image bootpolicy.Image, spec v1alpha1.TrustedExecutionClusterSpec) (e Explanation) {
	e.Explanation = bootpolicy.New([]bootpolicy.Image{image}, spec.BootPolicy).Explain(booted)
	if e.Allowed && !e.Traits.UKI && len(spec.BootPolicy.GRUBFiles) == 0 {
		e.Unjudged = "The files that GRUB read before the kernel are not judged, since a log lacks their content. On a node, all but one must be text or fonts."
	}
	e.Traits.UnknownFiles = nil
	e.holdTo(&v1alpha1.Machine{Spec: v1alpha1.MachineSpec{State: &v1alpha1.MachineState{New: true}}}, spec)
	return e
}

// ExplainMachine judges a Machine's last boot as the broker would now.
func ExplainMachine(ctx context.Context, c *kube.Client, name string) (e Explanation, _ error) {
	m, booted, err := fleet.FindLastBoot(ctx, c, name)
	if err != nil {
		return e, err
	}
	cluster, err := fleet.FindCluster(ctx, c)
	if err != nil {
		return e, err
	}
	var images v1alpha1.ApprovedImageList
	if err := c.ListHere(ctx, &images); err != nil {
		return e, err
	}
	e.Machine, e.Explanation = m.Name, bootpolicy.Of(kube.Pointers(images.Items), cluster.Spec.BootPolicy).Explain(booted)
	e.holdTo(m, cluster.Spec)
	if last := kube.FindCondition(m.Status.Conditions, v1alpha1.Attested); last != nil {
		e.LastOutcome = &Outcome{last.Reason, last.Message}
	}
	return e, nil
}

const maxManifest = 4 << 20

// ReadSpec reads a cluster object's manifest. No file gives the defaults.
func ReadSpec(file string) (none v1alpha1.TrustedExecutionClusterSpec, _ error) {
	if file == "" {
		return none, nil
	}
	content, err := text.ReadFile(file, maxManifest)
	if err != nil {
		return none, err
	}
	// Strict, since a misspelt field would quietly mean less checking.
	var cluster kube.Cluster
	if err := yaml.UnmarshalStrict(content, &cluster); err != nil {
		return none, fmt.Errorf("%s is not the manifest of a %s: %w", file, v1alpha1.ClusterKind, err)
	} else if cluster.Kind != v1alpha1.ClusterKind {
		return none, fmt.Errorf("%s has the kind %q; it needs %s", file, cluster.Kind, v1alpha1.ClusterKind)
	}
	spec := cluster.Spec.BootPolicy
	typed := slices.Concat(spec.FirmwareApplications, spec.UKIExtensions, spec.GRUBFiles, spec.PCR14, spec.Signers)
	for _, p := range spec.Platforms {
		if typed = append(typed, p.PCR7...); p.Variables != nil {
			typed = append(append(typed, p.Variables.PK, p.Variables.KEK, p.Variables.DB, p.Variables.DBX), p.Variables.Authorities...)
		}
	}
	for _, digest := range typed {
		if _, err := boot.ParseDigest(string(digest)); err != nil {
			return none, fmt.Errorf("%s: %w", file, err)
		}
	}
	return cluster.Spec, nil
}
