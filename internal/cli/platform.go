package cli

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/kube"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
)

// approvePlatform pins the keys in a directory, or those of a Machine's last boot.
func approvePlatform(cmd *cobra.Command, c *kube.Client, name, efivars, machine string) (err error) {
	var platform v1alpha1.Platform
	if efivars != "" {
		platform, err = platformInDir(name, efivars)
	} else {
		platform, err = platformOfMachine(cmd, c, name, machine)
	}
	if err == nil {
		err = editCluster(cmd.Context(), c, func(spec *v1alpha1.TrustedExecutionClusterSpec) error { return pinPlatform(&spec.BootPolicy, platform) })
	}
	if err == nil {
		say(cmd, "The platform %q is approved.", name)
	}
	return err
}

func platformInDir(name, dir string) (v1alpha1.Platform, error) {
	variables, err := image.ReadEFIVars(dir)
	if err != nil {
		return v1alpha1.Platform{}, err
	}
	pinned, err := variables.Firmware.Pin()
	if err != nil {
		return v1alpha1.Platform{}, fmt.Errorf("%s: %w", dir, err)
	}
	return v1alpha1.Platform{Name: name, Variables: pinned}, nil
}

func platformOfMachine(cmd *cobra.Command, c *kube.Client, name, machine string) (v1alpha1.Platform, error) {
	m, err := findMachine(cmd.Context(), c, machine)
	if err != nil {
		return v1alpha1.Platform{}, err
	}
	booted, err := lastBoot(m)
	if err != nil {
		return v1alpha1.Platform{}, err
	}
	platform, err := bootpolicy.PlatformOf(name, booted)
	if err != nil {
		return platform, fmt.Errorf("%s cannot stand for a platform: %w", m.Name, err)
	}
	if !booted.EventLog {
		note(cmd, "%s sent no event log, so its bare PCR 7 is pinned, on your word that Secure Boot was on; a new shim may change that value", m.Name)
	}
	return platform, nil
}

func pinPlatform(spec *v1alpha1.BootPolicy, platform v1alpha1.Platform) error {
	switch i := slices.IndexFunc(spec.Platforms, func(p v1alpha1.Platform) bool { return p.Name == platform.Name }); {
	case i < 0:
		spec.Platforms = append(spec.Platforms, platform)
	case !reflect.DeepEqual(spec.Platforms[i], platform):
		return fmt.Errorf("the platform %q is already pinned to other keys, which nodes may still have; choose another name", platform.Name)
	}
	return nil
}
