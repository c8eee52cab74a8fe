package cli

import (
	"bufio"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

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

// confirm fails unless the answer is yes, or --yes was given.
func confirm(cmd *cobra.Command, question string) error {
	if yes, _ := cmd.Flags().GetBool("yes"); yes {
		return nil
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%s [y/N] ", text.Line(question, maxLine))
	answered := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n') // no answer is a no
		answered <- strings.ToLower(string(text.Clean([]byte(line))))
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

// count puts a number before its noun.
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
