package cli

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/internal/admin"
	"github.com/tecoperator/tec-operator/internal/text"
)

const maxLine = 4000

// say writes one line of the result.
func say(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.OutOrStdout(), text.Line(fmt.Sprintf(format, args...), maxLine))
}

// note writes a line that is not part of the result.
func note(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.ErrOrStderr(), "tec:", text.Line(fmt.Sprintf(format, args...), maxLine))
}

func addYes(cmd *cobra.Command) {
	cmd.Flags().BoolP("yes", "y", false, "do not ask")
}

// addAsking adds the flags of a verb that ends in carryOut.
func addAsking(cmd *cobra.Command) {
	addYes(cmd)
	cmd.Flags().Bool("dry-run", false, "say what would happen, and change nothing")
}

// carryOut asks all the changes' questions as one, and applies them.
func carryOut(cmd *cobra.Command, changes ...*admin.Change) error {
	var questions []string
	dryRun, _ := cmd.Flags().GetBool("dry-run")
	for _, change := range changes {
		for _, detail := range change.Details {
			note(cmd, "%s", detail)
		}
		if dryRun && change.Result != "" {
			say(cmd, "A dry run. Otherwise: %s", change.Result)
		} else if change.Question != "" {
			questions = append(questions, change.Question)
		}
	}
	if dryRun {
		return nil
	} else if err := confirm(cmd, questions...); err != nil {
		return err
	}
	for _, change := range changes {
		if err := change.Apply(cmd.Context()); err != nil {
			return err
		}
		if change.Note != "" {
			note(cmd, "%s", change.Note)
		}
		if change.Result != "" {
			say(cmd, "%s", change.Result)
		}
	}
	return nil
}

// confirm fails unless the answer is yes, or --yes was given.
func confirm(cmd *cobra.Command, questions ...string) error {
	if yes, _ := cmd.Flags().GetBool("yes"); yes || len(questions) == 0 {
		return nil
	}
	for i, question := range questions {
		questions[i] = text.Line(question, maxLine)
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%s [y/N] ", strings.Join(questions, "\n"))
	answered := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n') // no answer is a no
		answered <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answered:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-cmd.Context().Done():
	}
	fmt.Fprintln(cmd.ErrOrStderr())
	return errors.New("nothing was changed; answer y, or give --yes")
}

func isTerminal(cmd *cobra.Command) bool {
	out, ok := cmd.OutOrStdout().(*os.File)
	if !ok {
		return false
	}
	info, err := out.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}
