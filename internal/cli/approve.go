package cli

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

func approveCommand() *cobra.Command {
	var where clusterFlags
	var img imageApproval
	var vtpm vtpmApproval
	var platform, efivars, fromMachine, key, machine string
	cmd := &cobra.Command{
		Use:   "approve (REF | --key NAME | --platform NAME | --vtpm MACHINE)",
		Short: "Approve an image, a node's attestation key or a platform",
		Long: "With a reference, resolve its tag to a digest, approve that image, and wait until\n" +
			"the operator has measured it.\n\n" +
			"With --key, bind an AttestationKey that waits to its Machine. That gives its TPM\n" +
			"the Machine's disk.\n\n" +
			"With --platform, add a set of Secure Boot keys to the boot policy. From the first\n" +
			"one on, a node on any other platform is refused.",
		Example: "  tec approve quay.io/fedora/fedora-coreos:stable\n" +
			"  tec approve --key ak-0b6f9d52-8c1e-5a77-9d0e-3f2a1c4b5d6e\n" +
			"  tec approve --platform rack-a --efivars ./efivars\n" +
			"  tec approve --platform rack-a-new-dbx --from-machine MACHINE",
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
	}
	where.add(cmd)
	img.registry.add(cmd)
	img.registry.registry.Keychain = authn.DefaultKeychain
	img.format = addOutput(cmd)
	addYes(cmd)
	vtpm.add(cmd, &where)
	flags := cmd.Flags()
	flags.StringVar(&img.name, "name", "", "the ApprovedImage's `name` (default: from the repository and the digest)")
	flags.StringSliceVar(&img.pullSecrets, "pull-secret", nil, "a `Secret` in the namespace with credentials for the image's registry")
	flags.BoolVar(&img.wait, "wait", true, "wait until the image is measured")
	flags.DurationVar(&img.timeout, "timeout", 30*time.Minute, "how long to wait")
	flags.StringVar(&key, "key", "", "the AttestationKey's `name`")
	flags.StringVar(&machine, "machine", "", "with --key, the `Machine` (default: the one that the key names)")
	flags.StringVar(&platform, "platform", "", "the platform's `name`")
	flags.StringVar(&efivars, "efivars", "", "take its keys from the copy of /sys/firmware/efi/efivars in this `directory`")
	flags.StringVar(&fromMachine, "from-machine", "", "take them from this `Machine`'s last boot, which you vouch for")
	for flag, kind := range map[string]string{"key": v1alpha1.AttestationKeyKind, "machine": v1alpha1.MachineKind, "from-machine": v1alpha1.MachineKind} {
		_ = cmd.RegisterFlagCompletionFunc(flag, where.complete(kind))
	}

	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		given := len(args)
		for _, flag := range []string{key, platform, vtpm.machine} {
			if flag != "" {
				given++
			}
		}
		switch {
		case given != 1:
			return errors.New("give one of an image's reference, --key, --platform and --vtpm")
		case (platform != "") != (efivars != "" || fromMachine != ""), efivars != "" && fromMachine != "":
			return errors.New("--platform goes with either --efivars or --from-machine")
		case machine != "" && key == "":
			return errors.New("--machine goes with --key")
		case img.timeout <= 0:
			return fmt.Errorf("--timeout must be positive, not %s", img.timeout)
		}
		return cmp.Or(vtpm.check(), img.registry.check())
	}
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		c, err := where.client()
		switch {
		case err != nil:
			return err
		case key != "":
			return approveKey(cmd, c, key, machine)
		case vtpm.machine != "":
			return vtpm.approve(cmd, c)
		case platform != "":
			return approvePlatform(cmd, c, platform, efivars, fromMachine)
		}
		return img.approve(cmd, c, args[0])
	})
	return cmd
}
