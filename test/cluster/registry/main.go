// Command registry serves images from memory, at the address in its argument. It
// starts with one, pause:latest, which is this program: with no argument it only
// waits, as the first process of every pod must.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/tecoperator/tec-operator/test/fixture"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	if len(os.Args) > 1 {
		serve(ctx, os.Args[1])
	}
	<-ctx.Done()
}

func serve(ctx context.Context, address string) {
	listener := fixture.Must((&net.ListenConfig{}).Listen(ctx, "tcp", address))
	go func() {
		log.Fatal(http.Serve(listener, registry.New(registry.Logger(log.New(io.Discard, "", 0))))) //nolint:gosec // on loopback, in a sandbox
	}()
	self := fixture.Must(os.ReadFile(fixture.Must(os.Executable())))
	pause := fixture.Must(mutate.Config(fixture.Image(fixture.Layer(fixture.Entry{Path: "pause", Data: self})),
		v1.Config{Entrypoint: []string{"/pause"}, User: "65535:65535"}))
	fixture.Check(remote.Write(fixture.Must(name.ParseReference(address+"/pause:latest")), pause))
	fmt.Println("ready")
}
