// Command demo runs the whole flow on this machine and narrates it.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/go-logr/logr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

func main() {
	keep := flag.Bool("keep", false, "stay up afterwards, and print a kubeconfig")
	realNode := flag.Bool("node", false, "boot the reference node under QEMU instead")
	shell := flag.Bool("shell", false, "start only a control plane and a registry, and open a shell")
	flag.Parse()
	ctrllog.SetLogger(logr.Discard())
	// Signals stay caught to the end, so a second Ctrl-C cannot cut the clean-up short.
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	play := func(d *demo, ctx context.Context) error { return d.withSoftwareNodes(ctx, *keep) }
	if *realNode {
		play = (*demo).withReferenceNode
	} else if *shell {
		play = (*demo).shell
	}
	if err := run(ctx, play); err != nil {
		if ctx.Err() != nil {
			err = ctx.Err()
		}
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, play func(*demo, context.Context) error) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "tec-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	d := &demo{dir: dir, bin: filepath.Dir(self)}
	defer d.stop()
	if err := d.startPlane(); err != nil {
		return err
	}
	return play(d, ctx)
}
