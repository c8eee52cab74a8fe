//go:build bench

// Package bench measures the product's programs, each in a process of its own under its
// ServiceAccount's rights. docs/performance.md has the method and the results.
package bench

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

const (
	host = "127.0.0.1"
	// atOnce is how many nodes are at work at any time.
	atOnce   = 32
	patience = 3 * time.Minute
)

var (
	smallSize = flag.Int("small", 500, "nodes in each small fleet")
	largeSize = flag.Int("large", 5000, "nodes in the large fleet, a multiple of -small")
	rounds    = flag.Int("rounds", 10, "turns that each kind of unlock gets")

	cp       *harness.ControlPlane
	registry *fixture.Registry
	workDir  string
)

func must[T any](value T, err error) T { return fixture.Must(value, err) }

func TestMain(m *testing.M) {
	ctrllog.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	if workDir, err = os.MkdirTemp("", "tec"); err != nil {
		return err
	}
	defer os.RemoveAll(workDir)
	// tec keeps its symbols, for a profiler.
	for _, build := range [][]string{{"./cmd/tec"}, {"-ldflags=-s -w", "./cmd/tec-agent"}} {
		if _, err := harness.Run(context.Background(), nil, nil, "go", append([]string{"build", "-C", fixture.Root(), "-o", workDir}, build...)...); err != nil {
			return err
		}
	}
	if cp, err = harness.StartControlPlane(workDir); err != nil {
		return err
	}
	registry = fixture.StartRegistry()
	defer registry.Close()
	m.Run()
	return cp.Stop()
}

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func await(b *testing.B, done func() error) {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.Context(), patience)
	defer cancel()
	check(b, harness.Await(ctx, done))
}

func BenchmarkAgentSize(b *testing.B) {
	info, err := os.Stat(filepath.Join(workDir, "tec-agent"))
	check(b, err)
	atMost("tec-agent", float64(info.Size())/1e6, "MB", 12)
}
