package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/report"
	"github.com/tecoperator/tec-operator/internal/text"
)

func explainCommand() *cobra.Command {
	var where clusterFlags
	var source imageFlags
	var logFile, policyFile string
	cmd := &cobra.Command{
		Use:   "explain (MACHINE | --policy FILE | --eventlog FILE (--image REF | --rootfs DIR))",
		Short: "Show a boot beside what was expected, event by event",
		Long: "Judge a Machine's last boot by the images and the boot policy that hold now, or\n" +
			"an event log against one image, with no cluster. It exits 0 if the boot is\n" +
			"approved, and 1 if not. An event log alone proves nothing: no quote vouches for it.\n\n" +
			"With --policy alone, judge every Machine by that manifest before you apply it. It\n" +
			"exits 1 if the change would strand any, or if a signature that it needs cannot be read.\n\n" +
			"With --suggest, print the boot policy with the least added that admits the boot, and\n" +
			"what each addition gives up. It exits 1, and prints none, if no addition is enough.",
		Example: "  tec explain machine-7f6eca33-1a12-4efe-862b-268207a25b59\n" +
			"  tec explain --eventlog binary_bios_measurements --rootfs ./rootfs\n" +
			"  tec explain --eventlog binary_bios_measurements --rootfs ./rootfs --suggest > policy.yaml",
		Args: cobra.MaximumNArgs(1),
	}
	where.add(cmd)
	cmd.ValidArgsFunction = where.complete(v1alpha1.MachineKind)
	source.add(cmd)
	format := addOutput(cmd)
	cmd.Flags().StringVar(&logFile, "eventlog", "", "a `file` copied from /sys/kernel/security/tpm0/binary_bios_measurements")
	cmd.Flags().StringVar(&policyFile, "policy", "", "judge by the TrustedExecutionCluster's manifest in this `file`")
	trustLabel := cmd.Flags().Bool("trust-label", false, "with --eventlog, judge as if the image had spec.trustLabel")
	suggest := cmd.Flags().Bool("suggest", false, "print only the manifest that would admit the boot")
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) == 1 && logFile != "", len(args) == 0 && logFile == "" && (policyFile == "" || *suggest):
			return errors.New("give either a Machine or --eventlog, or --policy alone")
		case *suggest && cmd.Flags().Changed("output"):
			return errors.New("--suggest prints a manifest, so --output does not go with it")
		case logFile != "":
			return source.check()
		case source.name() != "":
			return errors.New("--image and --rootfs go with --eventlog")
		}
		return source.registryFlags.check()
	}
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		proposed, err := report.ReadCluster(policyFile)
		if err != nil {
			return err
		}
		var proposal *report.Proposal
		if policyFile != "" {
			proposal = &report.Proposal{Cluster: proposed}
			if proposal.Registry, err = source.load(); err != nil {
				return err
			}
		}
		var judged report.Case
		var c *kube.Client
		if logFile != "" {
			judged, err = caseOfLog(cmd, logFile, proposed, &source, *trustLabel)
		} else if c, err = where.client(); err == nil && len(args) == 0 {
			return preview(cmd, c, format, *proposal)
		} else if err == nil {
			judged, err = report.CaseOf(cmd.Context(), c, args[0], proposal)
		}
		if err != nil {
			return err
		} else if *suggest {
			return printSuggestion(cmd, judged)
		}
		e := judged.Explain()
		return orRefused(printResult(cmd, format, e, func(w io.Writer) { printExplanation(w, e) }), !e.Allowed)
	})
	return cmd
}

func caseOfLog(cmd *cobra.Command, logFile string, cluster *kube.Cluster, source *imageFlags, trustLabel bool) (c report.Case, err error) {
	c.Cluster = cluster
	if c.Booted, err = report.ReadLog(logFile); err != nil {
		return c, err
	}
	measured, err := source.measure(cmd)
	if err == nil {
		c.Images = []bootpolicy.Image{{Name: source.name(), Measurements: measured.Measurements, TrustLabel: trustLabel}}
	}
	return c, err
}

func preview(cmd *cobra.Command, c *kube.Client, format *choice, proposed report.Proposal) error {
	const shown = 20
	p, err := report.PreviewPolicy(cmd.Context(), c, proposed)
	if err != nil {
		return err
	}
	err = printResult(cmd, format, p, func(w io.Writer) {
		fmt.Fprintf(w, "This policy would strand %s and admit %d. For %d nothing changes, and %d have no boot on record.\n",
			text.Count(len(p.Stranded), "node"), len(p.Admitted), p.Unchanged, p.Unknown)
		printFindings(w, "Images that would be withdrawn", p.Withdrawn, shown)
		printFindings(w, "Images whose signatures cannot be read from here, and which may be withdrawn too", p.Unchecked, shown)
		printFindings(w, "Would be refused at their next boot", p.Stranded, shown)
		printFindings(w, "Would no longer be refused for", p.Admitted, shown)
	})
	return orRefused(err, len(p.Stranded)+len(p.Unchecked) > 0)
}

func printSuggestion(cmd *cobra.Command, judged report.Case) error {
	s, err := judged.Suggest()
	if err != nil {
		return err
	}
	manifest, err := s.Manifest()
	if err != nil {
		return err
	}
	if len(s.Added) == 0 {
		note(cmd, "the boot is approved as it is, so nothing is added")
	}
	if s.Explanation.Unjudged != "" {
		note(cmd, "%s", s.Explanation.Unjudged)
	}
	_, err = cmd.OutOrStdout().Write(manifest)
	return err
}

func printExplanation(w io.Writer, e report.Explanation) {
	line := func(label, value string) { fmt.Fprintln(w, label+text.Line(value, 5000)) }
	if e.Allowed {
		line("", e.Message)
	}
	for _, d := range e.Differences {
		line("Refused ("+string(d.Reason)+"): ", d.Message)
	}
	if last := e.LastOutcome; last != nil && last.Reason != string(cmp.Or(e.Reason, v1alpha1.ReasonKeyReleased)) {
		line("When it last asked: ", last.Reason+": "+last.Message)
	}
	if e.Image != "" && !e.Allowed {
		line("Nearest image: ", e.Image)
	}
	if e.CommandLine != "" {
		line("Command line: ", e.CommandLine)
	}
	if e.Unjudged != "" {
		line("", e.Unjudged)
	}
	if !e.EventLog {
		line("", "The node sent no event log, so only whole registers can be compared.")
	}
	short := func(d v1alpha1.Digest) string { return cmp.Or(string(d[:min(len(d), 16)]), "-") }
	for _, pcr := range e.PCRs {
		fmt.Fprintf(w, "\nPCR %d  %s\n", pcr.PCR, pcr.Value)
		table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
		for i, row := range pcr.Events {
			if i == 0 {
				fmt.Fprintf(table, "  %-16s\t%-16s\t%-10s\t%s\n", "SEEN", "EXPECTED", "RESULT", "EVENT")
			}
			fmt.Fprintf(table, "  %s\t%s\t%s\t%s\n", short(row.Seen), short(row.Expected), row.Result, cmp.Or(text.Line(row.What, 200), "-"))
		}
		_ = table.Flush() // as with the lines above, a closed pipe is no concern of ours
	}
}
