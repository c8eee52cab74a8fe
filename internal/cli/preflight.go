package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/upstream"
)

func preflightCommand() *cobra.Command {
	var where clusterFlags
	cmd := &cobra.Command{
		Use:   "preflight",
		Short: "List what a takeover from the upstream operator would leave out",
		Long: "Read a namespace that the upstream operator has filled, and list each node that\n" +
			"could not be identified and each image that would need its registry. It changes\n" +
			"nothing, and exits 1 if it lists anything.",
		Example: "  tec preflight -n trusted-execution-clusters",
		Args:    cobra.NoArgs,
	}
	where.add(cmd)
	format := addOutput(cmd)
	cmd.RunE = where.work(func(cmd *cobra.Command, c *kube.Client, _ []string) error {
		p, err := upstream.RunPreflight(cmd.Context(), c)
		if err == nil {
			err = printResult(cmd, format, p, func(w io.Writer) {
				fmt.Fprintf(w, "Ready for the takeover: %s.\n", text.Count(p.Ready, "node"))
				for _, f := range p.Findings {
					fmt.Fprintf(w, "\n%s (%s)\n  %s\n", f.Name, f.Reason, text.Line(f.Message, maxLine))
				}
			})
		}
		return orRefused(err, p != nil && len(p.Findings) > 0)
	})
	return cmd
}
