package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/membership"
	"github.com/tecoperator/tec-operator/internal/report"
)

func nodesCommand() *cobra.Command {
	var where clusterFlags
	cmd := &cobra.Command{
		Use:   "nodes",
		Short: "Say which Nodes pass, and why the others do not",
		Long: "List each Node with its state and its Machine, and then each Machine that attests and is no\n" +
			"Node. It exits 1 if the mode Enforce refuses, or would refuse, any Node.",
		Args: cobra.NoArgs,
	}
	where.add(cmd)
	format := addOutput(cmd)
	cmd.RunE = where.work(func(cmd *cobra.Command, c *kube.Client, _ []string) error {
		all, err := report.ReadNodes(cmd.Context(), c)
		if err != nil {
			return err
		}
		failing := slices.ContainsFunc(all, func(s membership.Standing) bool { return s.Node != "" && !s.Exempt && !s.Passes() })
		return orRefused(printResult(cmd, format, all, func(w io.Writer) { printNodes(w, all) }), failing)
	})
	return cmd
}

func printNodes(w io.Writer, all []membership.Standing) {
	var refused []report.Finding
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tSTATE\tMACHINE")
	for _, s := range all {
		state := string(s.State)
		if s.Exempt {
			state = "exempt"
		} else if s.Taints != nil {
			state += ", tainted"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", cmp.Or(s.Node, "-"), state, cmp.Or(s.Machine, "-"))
		if !s.Exempt && !s.Passes() {
			refused = append(refused, report.Finding{Name: cmp.Or(s.Node, s.Machine), Outcome: report.Outcome{Reason: string(s.Reason), Message: s.Message}})
		}
	}
	_ = table.Flush() // a closed pipe is no concern of ours
	printFindings(w, "Not passing", refused, shownNames)
}
