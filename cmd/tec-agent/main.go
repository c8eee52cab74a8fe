// Command tec-agent is the clevis pin "trustee": the node's side of the exchange.
package main

import (
	"context"
	"os"

	"github.com/tecoperator/tec-operator/internal/node/agent"
)

func main() {
	os.Exit(agent.Main(context.Background(), os.Args, os.Getenv, os.Stdin, os.Stdout, os.Stderr))
}
