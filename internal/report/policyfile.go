package report

import (
	"fmt"
	"slices"

	"sigs.k8s.io/yaml"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
)

const maxManifest = 4 << 20

// ReadBootPolicy takes it from a cluster object's manifest. No file gives the defaults.
func ReadBootPolicy(file string) (v1alpha1.BootPolicy, error) {
	if file == "" {
		return v1alpha1.BootPolicy{}, nil
	}
	content, err := text.ReadFile(file, maxManifest)
	if err != nil {
		return v1alpha1.BootPolicy{}, err
	}
	// Strict, since a misspelt field would quietly mean less checking.
	var cluster kube.Cluster
	if err := yaml.UnmarshalStrict(content, &cluster); err != nil {
		return v1alpha1.BootPolicy{}, fmt.Errorf("%s is not the manifest of a %s: %w", file, v1alpha1.ClusterKind, err)
	} else if cluster.Kind != v1alpha1.ClusterKind {
		return v1alpha1.BootPolicy{}, fmt.Errorf("%s has the kind %q; it needs %s", file, cluster.Kind, v1alpha1.ClusterKind)
	}
	spec := cluster.Spec.BootPolicy
	typed := slices.Concat(spec.FirmwareApplications, spec.UKIExtensions, spec.GRUBFiles, spec.PCR14)
	for _, p := range spec.Platforms {
		if typed = append(typed, p.PCR7...); p.Variables != nil {
			typed = append(append(typed, p.Variables.PK, p.Variables.KEK, p.Variables.DB, p.Variables.DBX), p.Variables.Authorities...)
		}
	}
	for _, digest := range typed {
		if _, err := boot.ParseDigest(string(digest)); err != nil {
			return v1alpha1.BootPolicy{}, fmt.Errorf("%s: %w", file, err)
		}
	}
	return spec, nil
}
