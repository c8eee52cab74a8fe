package cli

import (
	"cmp"
	"context"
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
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/report"
	"github.com/tecoperator/tec-operator/internal/text"
)

func approveCommand() *cobra.Command {
	var where clusterFlags
	var img imageApproval
	var window time.Duration
	var named boot.Digest // by --fingerprint or --signer
	var platform, efivars, fromMachine, key, machine, vtpm, fingerprint, ek, signer, booted, join, node string
	cmd := &cobra.Command{
		Use:   "approve (REF | --boot MACHINE | --key NAME | --machine MACHINE | --join MACHINE | --ek EK | --signer DIGEST | --platform NAME | --vtpm MACHINE)",
		Short: "Approve an image, a refused boot, a node, a Secure Boot signer or a platform",
		Long: "With a reference, resolve its tag to a digest, approve that image, and wait until\n" +
			"the operator has measured it.\n\n" +
			"With --boot, add to the boot policy what that Machine's last boot lacks, for every\n" +
			"node. It first shows each addition, and what it gives up.\n\n" +
			"With --key, bind an AttestationKey that waits to its Machine. That gives its TPM\n" +
			"the Machine's disk. After a new mainboard, the Machine will do as NAME: by its\n" +
			"name, or its hostname, serial number or address as they were before.\n\n" +
			"With --machine alone, let a node back that was revoked, or whose AttestationKey was\n" +
			"deleted. With --ek, lift the ban on a TPM, and let its Machines back.\n\n" +
			"With --join, vouch that a Machine's TPM is real, so that it may join the cluster. With\n" +
			"--node too, fix its name there. That adopts a Node which is running already.\n\n" +
			"With --signer, let a Secure Boot signer that a refusal has named vouch for code on any node.\n\n" +
			"With --platform, add a set of Secure Boot keys to the boot policy. From the first\n" +
			"one on, a node on any other platform is refused.\n\n" +
			"With --vtpm, bind a Machine to the vTPM of a confidential VM: the one with that\n" +
			"--fingerprint, or the first to attest within --window. No other key then gets its disk.",
		Example: "  tec approve quay.io/fedora/fedora-coreos:stable\n" +
			"  tec approve --boot MACHINE\n" +
			"  tec approve --key ak-0b6f9d52-8c1e-5a77-9d0e-3f2a1c4b5d6e\n" +
			"  tec approve --key worker-1\n" +
			"  tec approve --join worker-1 --node worker-1\n" +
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
	flags.StringVar(&booted, "boot", "", "the `Machine` whose last boot was refused")
	flags.StringVar(&key, "key", "", "the AttestationKey's `name`, or the Machine whose new TPM waits")
	flags.StringVar(&machine, "machine", "", "the `Machine` to let back; with --key, the one to bind it to (default: the one that the key names)")
	flags.StringVar(&join, "join", "", "the `Machine` that may join the cluster")
	flags.StringVar(&node, "node", "", "with --join, its Node's `name` (default: the one that it asks for, if that is free)")
	flags.StringVar(&ek, "ek", "", "the banned TPM, by its endorsement key's `fingerprint` or by its Machine")
	flags.StringVar(&signer, "signer", "", "the signer's `digest`, as the refusal shows it")
	flags.BoolVar(&img.trustLabel, "trust-label", false, "approve the image even if it cannot vouch for its initramfs")
	flags.StringVar(&platform, "platform", "", "the platform's `name`")
	flags.StringVar(&efivars, "efivars", "", "take its keys from the copy of /sys/firmware/efi/efivars in this `directory`")
	flags.StringVar(&fromMachine, "from-machine", "", "take them from this `Machine`'s last boot, which you vouch for")
	flags.StringVar(&vtpm, "vtpm", "", "the `Machine` to give to a confidential VM's vTPM")
	flags.StringVar(&fingerprint, "fingerprint", "", "with --vtpm, the vTPM's `key`, as the node's refusal shows it")
	flags.DurationVar(&window, "window", 0, "with --vtpm, take the first vTPM that proves an approved boot within this time")
	for flag, kind := range map[string]string{"key": v1alpha1.AttestationKeyKind, "boot": v1alpha1.MachineKind, "join": v1alpha1.MachineKind, "machine": v1alpha1.MachineKind, "from-machine": v1alpha1.MachineKind, "vtpm": v1alpha1.MachineKind} {
		_ = cmd.RegisterFlagCompletionFunc(flag, where.complete(kind))
	}

	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		given := len(args)
		for _, flag := range []string{booted, cmp.Or(key, machine), join, ek, signer, platform, vtpm} {
			if flag != "" {
				given++
			}
		}
		digest, notADigest := boot.ParseDigest(strings.ToLower(cmp.Or(fingerprint, signer)))
		switch {
		case given != 1:
			return errors.New("give one of an image's reference, --boot, --key, --machine, --join, --ek, --signer, --platform and --vtpm")
		case node != "" && join == "":
			return errors.New("--node goes with --join")
		case (platform != "") != (efivars != "" || fromMachine != ""), efivars != "" && fromMachine != "":
			return errors.New("--platform goes with either --efivars or --from-machine")
		case img.timeout <= 0:
			return fmt.Errorf("--timeout must be positive, not %s", img.timeout)
		case len(args) > 0 && flags.Changed("dry-run"):
			return errors.New("--dry-run does not go with an image; \"tec pcrs\" shows what an image would approve")
		case (vtpm != "") != (fingerprint != "" || window != 0), fingerprint != "" && window != 0:
			return errors.New("--vtpm goes with either --fingerprint or --window")
		case fingerprint+signer != "" && notADigest != nil:
			return fmt.Errorf("a --signer or a --fingerprint must be sha256: and 64 hex digits, not %.80q", fingerprint+signer)
		case window < 0 || window > 24*time.Hour:
			return fmt.Errorf("--window must be positive and at most 24h, not %s", window)
		}
		named = digest
		return img.registry.check()
	}
	cmd.RunE = where.work(func(cmd *cobra.Command, c *kube.Client, args []string) (err error) {
		var change *admin.Change
		switch ctx := cmd.Context(); {
		case booted != "":
			change, err = approveBoot(ctx, c, booted)
		case key != "":
			change, err = admin.ApproveKey(ctx, c, key, machine)
		case machine != "":
			change, err = admin.ApproveMachine(ctx, c, machine)
		case join != "":
			change, err = admin.ApproveJoin(ctx, c, join, node)
		case ek != "":
			change, err = admin.LiftBan(ctx, c, ek)
		case signer != "":
			change = admin.ApproveSigner(c, named)
		case efivars != "":
			change, err = admin.PlatformInDir(c, platform, efivars)
		case fromMachine != "":
			change, err = admin.PlatformOfMachine(ctx, c, platform, fromMachine)
		case vtpm != "":
			change, err = admin.ApproveVTPM(ctx, c, vtpm, v1alpha1.Fingerprint("sha256:"+named), window)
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

func approveBoot(ctx context.Context, c *kube.Client, machine string) (*admin.Change, error) {
	refused, err := report.CaseOf(ctx, c, machine, nil)
	if err != nil {
		return nil, err
	}
	s, err := refused.Suggest()
	if err != nil {
		return nil, err
	}
	return admin.Allow(c, "The last boot of "+refused.Machine.Name+" is approved.", s.Added...), nil
}

// imageApproval holds the flags of tec approve REF.
type imageApproval struct {
	registry         registryFlags
	format           *choice
	name             string
	pullSecrets      []string
	wait, trustLabel bool
	timeout          time.Duration
}

// approvedImage is its output.
type approvedImage struct {
	Name      string `json:"name"`
	Image     string `json:"image"`
	Committed bool   `json:"committed"`
	Message   string `json:"message,omitempty"`
	// Alike are the other approved images with the same boot files.
	Alike []string `json:"alike,omitempty"`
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
	img, err := admin.ApproveImage(cmd.Context(), c, reference, a.name, a.pullSecrets, a.trustLabel)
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
	var all v1alpha1.ApprovedImageList
	if err := c.ListHere(cmd.Context(), &all); err != nil {
		return err
	}
	result.Alike = bootpolicy.Alike(img, kube.Pointers(all.Items))
	return printResult(cmd, a.format, result, func(w io.Writer) {
		fmt.Fprintf(w, "%s is %s\n%s\n", result.Name, reference, text.Line(result.Message, maxLine))
		if len(result.Alike) > 0 {
			fmt.Fprintf(w, "It cannot be told apart from %s, which has the same boot files. Revoking one stops no node while another is approved.\n",
				strings.Join(result.Alike, " or "))
		}
	})
}
