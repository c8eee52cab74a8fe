package admin

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/kube"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
)

// PlatformInDir pins the Secure Boot keys in a copy of a machine's EFI variables.
func PlatformInDir(c *kube.Client, name, dir string) (*Change, error) {
	variables, err := image.ReadEFIVars(dir)
	if err != nil {
		return nil, err
	}
	pinned, err := variables.Firmware.Pin()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	return pinPlatform(c, v1alpha1.Platform{Name: name, Variables: pinned}), nil
}

// PlatformOfMachine pins those of a Machine's last boot.
func PlatformOfMachine(ctx context.Context, c *kube.Client, name, machine string) (*Change, error) {
	m, booted, err := fleet.FindLastBoot(ctx, c, machine)
	if err != nil {
		return nil, err
	}
	platform, err := bootpolicy.PlatformOf(name, booted)
	if err != nil {
		return nil, fmt.Errorf("%s cannot stand for a platform: %w", m.Name, err)
	}
	change := pinPlatform(c, platform)
	if !booted.EventLog {
		change.Note = m.Name + " sent no event log, so its bare PCR 7 is pinned, on your word that Secure Boot was on; a new shim may change that value"
	}
	return change, nil
}

func pinPlatform(c *kube.Client, platform v1alpha1.Platform) *Change {
	return &Change{Result: fmt.Sprintf("The platform %q is approved.", platform.Name), Apply: editCluster(c, func(spec *v1alpha1.TrustedExecutionClusterSpec) error {
		switch i := slices.IndexFunc(spec.BootPolicy.Platforms, func(p v1alpha1.Platform) bool { return p.Name == platform.Name }); {
		case i < 0:
			spec.BootPolicy.Platforms = append(spec.BootPolicy.Platforms, platform)
		case !reflect.DeepEqual(spec.BootPolicy.Platforms[i], platform):
			return fmt.Errorf("the platform %q is already pinned to other keys, which nodes may still have; choose another name", platform.Name)
		}
		return nil
	})}
}

// ApproveSigner accepts a Secure Boot signer for the whole fleet.
func ApproveSigner(c *kube.Client, key v1alpha1.Digest) *Change {
	return Allow(c, fmt.Sprintf("The signer sha256:%s is approved.", key), bootpolicy.Signers.Allow(key)...)
}

// Allow adds entries to the boot policy's lists.
func Allow(c *kube.Client, result string, allowances ...bootpolicy.Allowance) *Change {
	change := &Change{Result: result, Apply: editCluster(c, func(spec *v1alpha1.TrustedExecutionClusterSpec) error {
		for _, a := range allowances {
			a.AddTo(&spec.BootPolicy)
		}
		return nil
	})}
	for _, a := range allowances {
		change.Details = append(change.Details, fmt.Sprintf("spec.bootPolicy.%s gains %s. %s", a.List, a.Value, a.Risk))
		change.Question = "Allow that for every node?"
	}
	return change
}
