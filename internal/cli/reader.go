package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/keys/backup/store"
)

const locations = "A backup is a file, or the s3:// or file:// URL of the automatic backups. For a bucket, set\n" +
	"AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."

// readerFlags say how to open backups.
type readerFlags struct {
	identity, endpoint string
	signers            []string
	anySigner          bool
}

func (f *readerFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&f.identity, "identity", "i", "", "the age identity `file` that opens the backup")
	flags.StringArrayVar(&f.signers, "signer", nil, "take only backups signed by this `key`, or by one that a \"# signer:\" line of the identity file names")
	flags.BoolVar(&f.anySigner, "any-signer", false, "take a backup whoever signed it, or if nobody did")
	flags.StringVar(&f.endpoint, "endpoint", "", "the S3 server's `URL` (default: $AWS_ENDPOINT_URL)")
	cmd.MarkFlagsMutuallyExclusive("signer", "any-signer")
}

// check is for a command that has a backup if it has an argument.
func (f *readerFlags) check(args []string) error {
	for _, typed := range f.signers {
		if _, err := backup.ParseSigner(typed); err != nil {
			return fmt.Errorf("--signer: %w", err)
		}
	}
	if len(args) > 0 && f.identity == "" {
		return errors.New("a backup needs --identity")
	}
	return nil
}

func (f *readerFlags) reader(cmd *cobra.Command) (backup.Reader, error) {
	r, err := backup.NewReader(f.identity)
	for _, typed := range f.signers {
		signer, _ := backup.ParseSigner(typed) // check has seen to it
		r.Signers = append(r.Signers, signer)
	}
	if f.anySigner {
		r.Signers = nil
	}
	r.Access = store.Access{
		Endpoint: cmp.Or(f.endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL")),
		Region:   cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")), Credential: os.Getenv,
	}
	r.Warn = func(message string) { note(cmd, "%s", message) }
	return r, err
}
