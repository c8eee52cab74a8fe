package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/admin"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
)

func approveCommand() *cobra.Command {
	var where clusterFlags
	var img imageApproval
	var window time.Duration
	var platform, efivars, fromMachine, key, machine, vtpm, fingerprint string
	cmd := &cobra.Command{
		Use:   "approve (REF | --key NAME | --platform NAME | --vtpm MACHINE)",
		Short: "Approve an image, a node's attestation key or a platform",
		Long: "With a reference, resolve its tag to a digest, approve that image, and wait until\n" +
			"the operator has measured it.\n\n" +
			"With --key, bind an AttestationKey that waits to its Machine. That gives its TPM\n" +
			"the Machine's disk.\n\n" +
			"With --platform, add a set of Secure Boot keys to the boot policy. From the first\n" +
			"one on, a node on any other platform is refused.\n\n" +
			"With --vtpm, bind a Machine to the vTPM of a confidential VM: the one with that\n" +
			"--fingerprint, or the first to attest within --window. No other key then gets its disk.",
		Example: "  tec approve quay.io/fedora/fedora-coreos:stable\n" +
			"  tec approve --key ak-0b6f9d52-8c1e-5a77-9d0e-3f2a1c4b5d6e\n" +
			"  tec approve --platform rack-a --efivars ./efivars\n" +
			"  tec approve --platform rack-a-new-dbx --from-machine MACHINE\n" +
			"  tec approve --vtpm MACHINE --window 15m",
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
	}
	where.add(cmd)
	img.registry.add(cmd)
	img.registry.registry.Keychain = authn.DefaultKeychain
	img.format = addOutput(cmd)
	addAsking(cmd)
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
	flags.StringVar(&vtpm, "vtpm", "", "the `Machine` to give to a confidential VM's vTPM")
	flags.StringVar(&fingerprint, "fingerprint", "", "with --vtpm, the vTPM's `key`, as the node's refusal shows it")
	flags.DurationVar(&window, "window", 0, "with --vtpm, take the first vTPM that proves an approved boot within this time")
	for flag, kind := range map[string]string{"key": v1alpha1.AttestationKeyKind, "machine": v1alpha1.MachineKind, "from-machine": v1alpha1.MachineKind, "vtpm": v1alpha1.MachineKind} {
		_ = cmd.RegisterFlagCompletionFunc(flag, where.complete(kind))
	}

	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		given := len(args)
		for _, flag := range []string{key, platform, vtpm} {
			if flag != "" {
				given++
			}
		}
		digest, notADigest := boot.ParseDigest(strings.ToLower(fingerprint))
		switch {
		case given != 1:
			return errors.New("give one of an image's reference, --key, --platform and --vtpm")
		case (platform != "") != (efivars != "" || fromMachine != ""), efivars != "" && fromMachine != "":
			return errors.New("--platform goes with either --efivars or --from-machine")
		case machine != "" && key == "":
			return errors.New("--machine goes with --key")
		case img.timeout <= 0:
			return fmt.Errorf("--timeout must be positive, not %s", img.timeout)
		case len(args) > 0 && flags.Changed("dry-run"):
			return errors.New("--dry-run goes with --key, --platform or --vtpm; \"tec pcrs\" shows what an image would approve")
		case (vtpm != "") != (fingerprint != "" || window != 0), fingerprint != "" && window != 0:
			return errors.New("--vtpm goes with either --fingerprint or --window")
		case fingerprint != "" && notADigest != nil:
			return fmt.Errorf("--fingerprint must be sha256: and 64 hex digits, not %.80q", fingerprint)
		case window < 0 || window > 24*time.Hour:
			return fmt.Errorf("--window must be positive and at most 24h, not %s", window)
		}
		fingerprint = "sha256:" + string(digest)
		return img.registry.check()
	}
	cmd.RunE = where.work(func(cmd *cobra.Command, c *kube.Client, args []string) (err error) {
		var change *admin.Change
		switch ctx := cmd.Context(); {
		case key != "":
			change, err = admin.ApproveKey(ctx, c, key, machine)
		case efivars != "":
			change, err = admin.PlatformInDir(c, platform, efivars)
		case fromMachine != "":
			change, err = admin.PlatformOfMachine(ctx, c, platform, fromMachine)
		case vtpm != "":
			change, err = admin.ApproveVTPM(ctx, c, vtpm, v1alpha1.Fingerprint(fingerprint), window)
		default:
			return img.approve(cmd, c, args[0])
		}
		if err != nil {
			return err
		}
		return carryOut(cmd, change)
	})
	return cmd
}

// imageApproval holds the flags of tec approve REF.
type imageApproval struct {
	registry    registryFlags
	format      *choice
	name        string
	pullSecrets []string
	wait        bool
	timeout     time.Duration
}

// approvedImage is its output.
type approvedImage struct {
	Name      string `json:"name"`
	Image     string `json:"image"`
	Committed bool   `json:"committed"`
	Message   string `json:"message,omitempty"`
}

func (a *imageApproval) approve(cmd *cobra.Command, c *kube.Client, typed string) error {
	registry, err := a.registry.load()
	if err != nil {
		return err
	}
	reference, err := registry.Resolve(cmd.Context(), typed)
	if err != nil {
		return fmt.Errorf("%s: %w", typed, err)
	}
	img, err := admin.ApproveImage(cmd.Context(), c, reference, a.name, a.pullSecrets)
	if err == nil && a.wait {
		err = admin.AwaitImage(cmd.Context(), c, img, a.timeout, func(news string) { note(cmd, "%s", news) })
	}
	if err != nil {
		return err
	}
	result := approvedImage{Name: img.Name, Image: reference, Committed: img.Approves(), Message: "It is being measured."}
	if condition := kube.FindCondition(img.Status.Conditions, v1alpha1.Committed); condition != nil {
		result.Message = condition.Message
	}
	return printResult(cmd, a.format, result, func(w io.Writer) {
		fmt.Fprintf(w, "%s is %s\n%s\n", result.Name, reference, text.Line(result.Message, maxLine))
	})
}
