package cli

import (
	"cmp"
	"errors"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/internal/audit"
	"github.com/tecoperator/tec-operator/internal/collateral"
	"github.com/tecoperator/tec-operator/internal/report"
	"github.com/tecoperator/tec-operator/internal/text"
)

// addAudit returns a function that opens the audit stream, for as long as the program runs.
func addAudit(cmd *cobra.Command) func(*slog.Logger) (*audit.Stream, error) {
	file := cmd.Flags().String("audit-file", "", "append audit records to this `file` (default: standard output)")
	return func(log *slog.Logger) (*audit.Stream, error) {
		if *file == "" {
			return audit.NewStream(cmd.OutOrStdout(), log), nil
		}
		out, err := os.OpenFile(*file, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		return audit.NewStream(out, log), err
	}
}

func auditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit FILE...",
		Short: "Verify the releases in audit streams, with no cluster",
		Long: "List each release of a disk key, and verify its quote and its boot again. Give the\n" +
			"streams of all broker replicas; - is standard input. It exits 1 if a release does\n" +
			"not verify, or if there is none.",
		Example: "  kubectl logs -l app=kbs --tail=-1 | tec audit -\n  tec audit broker-*.log --machine worker-7",
		Args:    cobra.MinimumNArgs(1),
	}
	format := addOutput(cmd)
	machine := cmd.Flags().String("machine", "", "only this `Machine`'s, by its name, hostname, serial number or address")
	cmd.RunE = work(func(cmd *cobra.Command, files []string) error {
		var streams []io.Reader
		for _, name := range files {
			in := cmd.InOrStdin()
			if name != "-" {
				file, err := os.Open(name)
				if err != nil {
					return err
				}
				defer file.Close()
				in = file
			}
			streams = append(streams, text.Decoding(in), strings.NewReader("\n"))
		}
		all, unread := report.VerifyReleases(io.MultiReader(streams...), *machine, collateral.RealVendors().Roots)
		if len(all) == 0 {
			return cmp.Or(unread, errors.New("no such release is in these files"))
		}
		err := cmp.Or(printResult(cmd, format, all, func(io.Writer) { printReleases(cmd, all) }), unread)
		return orRefused(err, slices.ContainsFunc(all, func(r report.Release) bool { return r.Problem != "" }))
	})
	return cmd
}

func printReleases(cmd *cobra.Command, all []report.Release) {
	for _, r := range all {
		result := "verified"
		if r.Problem != "" {
			result = "NOT VERIFIED: " + r.Problem
		} else if r.Beyond != nil {
			result += ", with " + strings.Join(r.Beyond, ", ")
		}
		say(cmd, "%s %s got key %d as %s: %s", r.Time.Format(time.RFC3339), strings.TrimSpace(r.Machine+" "+r.Hostname), r.KeyGeneration, r.Image, result)
	}
}
