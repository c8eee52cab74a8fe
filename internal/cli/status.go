package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/report"
	"github.com/tecoperator/tec-operator/internal/text"
)

// What fits on one screen, however large the fleet.
const (
	shownImages = 10
	shownNames  = 3
)

func statusCommand() *cobra.Command {
	var where clusterFlags
	var bundle string
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the fleet on one screen",
		Long: "Show the installation's health, the images with their node counts, the nodes\n" +
			"that were refused or would be, and what is not hardened. -o json lists every node\n" +
			"that the screen leaves out. It exits 1 if it lists a problem.",
		Example: "  tec status\n  tec status --bundle support.tar.gz",
		Args:    cobra.NoArgs,
	}
	where.add(cmd)
	format := addOutput(cmd)
	cmd.Flags().StringVar(&bundle, "bundle", "", "also write objects, events and logs, with no secret in them, to this tar.gz `file`")
	cmd.RunE = where.work(func(cmd *cobra.Command, c *kube.Client, _ []string) error {
		s, err := report.ReadStatus(cmd.Context(), c)
		if err == nil {
			err = printResult(cmd, format, s, func(w io.Writer) { printStatus(w, s) })
		}
		if bundle == "" {
			return orRefused(err, len(s.Problems) > 0)
		}
		unread, failed := report.WriteBundle(cmd.Context(), c, bundle, s) // it is wanted most when something is broken
		if failed == nil {
			note(cmd, "wrote %s; %s could not be read. It has names and addresses, and no key", bundle, text.Count(unread, "part"))
		}
		return errors.Join(err, failed)
	})
	return cmd
}

func printStatus(w io.Writer, s report.Status) {
	line := func(format string, args ...any) { fmt.Fprintln(w, "  "+text.Line(fmt.Sprintf(format, args...), 600)) }
	health := "healthy"
	if len(s.Problems) > 0 {
		health = text.Count(len(s.Problems), "problem")
	} else if s.Unknown > 0 {
		health = "no problem found, but " + text.Count(s.Unknown, "node") + " cannot be judged, with no boot on record"
	}
	fmt.Fprintf(w, "%s in %s: %s\n", cmp.Or(s.Cluster, "Nothing"), s.Namespace, health)
	for _, problem := range s.Problems {
		line("%s", problem)
	}
	var parts []string
	for _, d := range s.Workloads {
		parts = append(parts, fmt.Sprintf("%s %d/%d", d.Name, d.Ready, d.Replicas))
	}
	if len(parts) > 0 {
		fmt.Fprintln(w, "Pods: ", strings.Join(parts, ", "))
	}
	fmt.Fprintf(w, "Nodes: %d attested, %d refused, %d pending, %d not seen\n", s.Nodes[report.Attested], s.Nodes[report.Refused], s.Nodes[report.Pending], s.Nodes[report.Unseen])
	if s.NotEnrolling != "" {
		fmt.Fprintln(w, "Enrolment:", text.Line(s.NotEnrolling, maxLine))
	}
	printBackup(w, s.Backup)
	printRetained(w, s)
	printStandbys(w, s.Standbys)

	printImages(w, s)
	printFindings(w, `Refused ("tec explain MACHINE" shows more)`, s.Refused, shownNames)
	printFindings(w, "Would be refused at their next boot", s.Stranded, shownNames)
	printFindings(w, "Without a disk key", s.Keyless, shownNames)
	printFindings(w, "Attestation keys that wait", s.WaitingKeys, shownNames)
	printFindings(w, "New key not confirmed", s.Rotating, shownNames)
	if len(s.NotHardened) > 0 {
		fmt.Fprintln(w, "\nNot hardened:")
	}
	for _, gap := range s.NotHardened {
		line("- %s", gap)
	}
}

// printFindings groups them by reason, and shows the first one's message.
func printFindings(w io.Writer, title string, findings []report.Finding, most int) {
	if len(findings) > 0 {
		fmt.Fprintf(w, "\n%s:\n", title)
	}
	for _, group := range byReason(findings) {
		var names []string
		for _, f := range group {
			if names = append(names, f.Name); f.Hostname != "" {
				names[len(names)-1] += " (" + f.Hostname + ")"
			}
		}
		fmt.Fprintf(w, "  %s: %s\n    %s\n", text.Line(group[0].Reason, 100), text.Line(text.Some(names, most), maxLine), text.Line(group[0].Message, maxLine))
	}
}

func printStandbys(w io.Writer, all []report.Standby) {
	for _, s := range all {
		state := "cannot be asked from here: " + s.Unreachable
		if s.Snapshot != nil {
			state = fmt.Sprintf("has %s, as of %s ago", text.Count(s.Snapshot.Machines, "Machine"), time.Duration(s.Snapshot.AgeSeconds)*time.Second)
			if !s.Snapshot.Following {
				state += ", and is not following: " + s.Snapshot.Why
			}
		}
		fmt.Fprintln(w, "Standby:", text.Line(s.URL+" "+state, 600))
		fmt.Fprintf(w, "  known to %s; %d have not said\n", text.Count(s.KnownTo, "node"), s.Unsaid)
		if len(s.UnknownTo) > 0 {
			fmt.Fprintf(w, "  not known to %s, until \"tec rotate\"\n", text.Line(text.Some(s.UnknownTo, shownNames), 600))
		}
	}
}

// printImages puts those that need attention first, and then those most in use.
func printImages(w io.Writer, s report.Status) {
	images := slices.SortedStableFunc(slices.Values(s.Images), func(a, b report.Image) int {
		return cmp.Or(cmp.Compare(slices.Index(report.ImageStates, b.State), slices.Index(report.ImageStates, a.State)), cmp.Compare(b.Nodes, a.Nodes))
	})
	if len(images) == 0 {
		return
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nIMAGE\tSTATE\tNODES\tDETAIL")
	for _, img := range images[:min(len(images), shownImages)] {
		detail := img.Message
		if repository, digest, _ := strings.Cut(img.Image, "@"); img.State == report.Committed {
			detail = fmt.Sprintf("%s@%.19s", repository, digest)
			if strings.Contains(img.Message, "Unproven:") {
				detail += " (partly unproven)"
			}
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\n", img.Name, img.State, img.Nodes, text.Line(detail, 300))
	}
	_ = table.Flush() // a closed pipe is no concern of ours
	if len(images) > shownImages {
		fmt.Fprintf(w, "and %d more\n", len(images)-shownImages)
	}
}

// byReason groups findings, the largest group first.
func byReason(findings []report.Finding) (groups [][]report.Finding) {
	for _, f := range findings {
		if i := slices.IndexFunc(groups, func(g []report.Finding) bool { return g[0].Reason == f.Reason }); i >= 0 {
			groups[i] = append(groups[i], f)
		} else {
			groups = append(groups, []report.Finding{f})
		}
	}
	slices.SortStableFunc(groups, func(a, b []report.Finding) int { return cmp.Compare(len(b), len(a)) })
	return groups
}

func printBackup(w io.Writer, b report.Backup) {
	switch last := text.Line(b.Last, 40); {
	case b.Needed && last == "":
		fmt.Fprintln(w, "Backup: needed; none has been taken")
	case b.Needed:
		fmt.Fprintln(w, "Backup: needed; the keys, images or policy have changed since", last)
	case last != "":
		fmt.Fprintln(w, "Backup: has every key, from", last)
	}
}

func printRetained(w io.Writer, s report.Status) {
	if s.RetainedKeys > 0 {
		fmt.Fprintf(w, "Retained: %s\n", text.Count(int(s.RetainedKeys), "key"))
	}
	for _, r := range s.Retained[:min(len(s.Retained), shownNames)] {
		what := "the Secret " + r.Secret
		if r.Deleted {
			what = r.Machine + `, which "tec restore --machine" brings back`
		}
		fmt.Fprintf(w, "  until %s: %s\n", r.Until.Format(time.DateOnly), text.Line(what, 400))
	}
}
