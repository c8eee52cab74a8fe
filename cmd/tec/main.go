// Command tec is the operator, its servers and the administrator's commands.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/tecoperator/tec-operator/internal/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills at once
	os.Exit(cli.Main(ctx, os.Args[1:], os.Stdout, os.Stderr))
}
