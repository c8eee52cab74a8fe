package cli

import (
	"errors"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/internal/admin"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
)

func tokenCommand() *cobra.Command {
	var where clusterFlags
	cmd := &cobra.Command{
		Use:   "token (list | revoke ID...)",
		Short: "List or revoke join tokens",
		Long: "\"tec ignition\" makes each token. One that is revoked binds no more Machines, and those that\n" +
			"it has bound stay so.",
		Example:   "  tec token list\n  tec token revoke q3hbx6ke",
		ValidArgs: []string{"list", "revoke"},
		Args: func(_ *cobra.Command, args []string) error {
			if (len(args) == 1 && args[0] == "list") || (len(args) > 1 && args[0] == "revoke") {
				return nil
			}
			return errors.New(`give "list", or "revoke" and the ids`)
		},
	}
	where.add(cmd)
	format := addOutput(cmd)
	cmd.RunE = where.work(func(cmd *cobra.Command, c *kube.Client, args []string) error {
		if args[0] == "revoke" {
			change, err := admin.RevokeTokens(cmd.Context(), c, args[1:])
			if err != nil {
				return err
			}
			return carryOut(cmd, change)
		}
		list, err := admin.ListTokens(cmd.Context(), c)
		if err != nil {
			return err
		}
		return printResult(cmd, format, list, func(w io.Writer) { printTokens(w, list) })
	})
	return cmd
}

func printTokens(w io.Writer, list []admin.Token) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tEXPIRES\tUSED\tLABELS")
	for _, t := range list {
		expires, used := t.Expires.Format(time.RFC3339), fmt.Sprint(t.Used)
		if time.Now().After(t.Expires) {
			expires += " (expired)"
		}
		if t.Uses > 0 {
			used += fmt.Sprint(" of ", t.Uses)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", text.Line(string(t.ID), 16), expires, used, text.Line(t.Labels.String(), maxLine))
	}
	_ = table.Flush() // a closed pipe is no concern of ours
}
