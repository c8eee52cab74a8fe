package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/image/signature"
	"github.com/tecoperator/tec-operator/internal/report"
	"github.com/tecoperator/tec-operator/internal/text"
)

const maxKeyFile = 1 << 20

// verified is the output of tec verify.
type verified struct {
	Image string `json:"image"`
	v1alpha1.ImageSignature
}

func verifyCommand() *cobra.Command {
	var flags registryFlags
	cmd := &cobra.Command{
		Use:   "verify (--key FILE | --policy FILE) REF",
		Short: "Check an image's signature, with no cluster",
		Long: "Check that an image has a cosign signature by one of the keys, or that it meets the signature\n" +
			"policy in a cluster object's manifest, as the operator would. It exits 0 if so, and 1 if not.",
		Example: "  tec verify --key cosign.pub registry.example.com/os:1.2.0\n  tec verify --policy cluster.yaml registry.example.com/os:stable",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(*cobra.Command, []string) error { return flags.check() },
	}
	flags.add(cmd)
	flags.registry.Keychain = authn.DefaultKeychain
	format := addOutput(cmd)
	keyFiles := cmd.Flags().StringArray("key", nil, "a `file` with a public key, such as cosign.pub; repeat it for more")
	policyFile := cmd.Flags().String("policy", "", "a `file` with the TrustedExecutionCluster's manifest")
	cmd.MarkFlagsOneRequired("key", "policy")
	cmd.MarkFlagsMutuallyExclusive("key", "policy")
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		signers, err := readSigners(*keyFiles, *policyFile, args[0])
		if err != nil {
			return err
		}
		registry, err := flags.load()
		if err != nil {
			return err
		}
		reference, err := registry.Resolve(cmd.Context(), args[0])
		if err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
		found := verified{reference, *signers.Judge(&v1alpha1.ApprovedImage{}, func() *signature.Lookup { return new(signers.Look(cmd.Context(), registry, reference)) })}
		err = printResult(cmd, format, found, func(io.Writer) {
			if found.Refuses() {
				say(cmd, "%s is refused: %s.", reference, found.Problem)
			} else {
				say(cmd, "%s is signed by %s, in the form %s.", reference, strings.TrimSuffix(found.Signer+" of "+found.Issuer, " of "), found.Form)
			}
		})
		return orRefused(err, found.Refuses())
	})
	return cmd
}

func readSigners(keyFiles []string, policyFile, reference string) (signature.Signers, error) {
	signers := signature.Signers{Required: true}
	for _, file := range keyFiles {
		content, err := text.ReadFile(file, maxKeyFile)
		if err != nil {
			return signers, err
		} else if _, err := signature.ParseKeys(content); err != nil {
			return signers, fmt.Errorf("%s %w", file, err)
		}
		signers.Keys = append(signers.Keys, string(content))
	}
	if len(keyFiles) > 0 {
		return signers, nil
	}
	cluster, err := report.ReadCluster(policyFile)
	if err != nil {
		return signers, err
	} else if faults := signature.Faults(cluster.Spec.Signatures); faults != nil {
		return signers, fmt.Errorf("in %s, %s", policyFile, strings.Join(faults, "; "))
	} else if signers = signature.For(cluster.Spec.Signatures, reference); !signers.Required {
		return signers, fmt.Errorf("%s has no spec.signatures.repositories", policyFile)
	}
	return signers, nil
}
