package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/text"
)

// What fits on one screen, however large the fleet.
const (
	shownImages = 10
	shownNames  = 3
)

func (s status) print(w io.Writer) {
	line := func(format string, args ...any) { fmt.Fprintln(w, "  "+text.Line(fmt.Sprintf(format, args...), 600)) }
	health := "healthy"
	if len(s.Problems) > 0 {
		health = count(len(s.Problems), "problem")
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
	fmt.Fprintf(w, "Nodes: %d attested, %d refused, %d pending, %d not seen\n", s.Nodes[fleet.Attested], s.Nodes[fleet.Refused], s.Nodes[fleet.Pending], s.Nodes[fleet.Unseen])
	s.Backup.print(w)

	s.printImages(w)
	for _, section := range []struct {
		title    string
		findings []finding
	}{
		{"Refused (\"tec explain MACHINE\" shows more)", s.Refused}, {"Without a disk key", s.Keyless},
		{"Attestation keys that wait", s.WaitingKeys}, {"New key not confirmed", s.Rotating},
	} {
		if len(section.findings) > 0 {
			fmt.Fprintf(w, "\n%s:\n", section.title)
		}
		for _, group := range byReason(section.findings) {
			var names []string
			for _, f := range group[:min(len(group), shownNames)] {
				names = append(names, f.Name)
			}
			if len(group) > shownNames {
				names = append(names, fmt.Sprintf("and %d more", len(group)-shownNames))
			}
			line("%s: %s", group[0].Reason, strings.Join(names, ", "))
			fmt.Fprint(w, "  ")
			line("%s", group[0].Message)
		}
	}
	if len(s.NotHardened) > 0 {
		fmt.Fprintln(w, "\nNot hardened:")
	}
	for _, gap := range s.NotHardened {
		line("- %s", gap)
	}
}

// printImages puts those that need attention first, and then those most in use.
func (s status) printImages(w io.Writer) {
	images := slices.SortedStableFunc(slices.Values(s.Images), func(a, b imageStatus) int {
		return cmp.Or(cmp.Compare(slices.Index(fleet.ImageStates, b.State), slices.Index(fleet.ImageStates, a.State)), cmp.Compare(b.Nodes, a.Nodes))
	})
	if len(images) == 0 {
		return
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nIMAGE\tSTATE\tNODES\tDETAIL")
	for _, img := range images[:min(len(images), shownImages)] {
		detail := img.Message
		if repository, digest, _ := strings.Cut(img.Image, "@"); img.State == fleet.Committed {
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
func byReason(findings []finding) (groups [][]finding) {
	for _, f := range findings {
		if i := slices.IndexFunc(groups, func(g []finding) bool { return g[0].Reason == f.Reason }); i >= 0 {
			groups[i] = append(groups[i], f)
		} else {
			groups = append(groups, []finding{f})
		}
	}
	slices.SortStableFunc(groups, func(a, b []finding) int { return cmp.Compare(len(b), len(a)) })
	return groups
}
