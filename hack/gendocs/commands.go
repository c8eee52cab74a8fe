package main

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/tecoperator/tec-operator/internal/cli"
	"github.com/tecoperator/tec-operator/internal/node/agent"
)

func writeCommands(w io.Writer) {
	fmt.Fprint(w, "# Commands\n\n", notice, "\nEach exits 0 on success, 1 on a failure or a refusal, and 2 on wrong usage. Results go to stdout, and\n",
		"progress and logs to stderr. `tec completion SHELL` prints completions. Linked as `kubectl-tec`, it runs\nas `kubectl tec`.\n")
	for _, cmd := range cli.Root().Commands() {
		if cmd.Hidden {
			continue
		}
		fmt.Fprintf(w, "\n## tec %s\n\n%s.\n", cmd.Name(), cmd.Short)
		if cmd.Long != "" {
			fmt.Fprintf(w, "\n%s\n", cmd.Long)
		}
		block(w, "", cmd.UseLine()+"\n\n"+cmd.LocalFlags().FlagUsagesWrapped(110))
		block(w, "sh", strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n")[1:])
	}
	var usage strings.Builder
	agent.Main(context.Background(), []string{"tec-agent", "--help"}, func(string) string { return "" }, nil, &usage, io.Discard)
	fmt.Fprint(w, "\n## tec-agent\n")
	block(w, "", usage.String())
}
