//go:build bench

// Package bench measures the product's programs, each in a process of its own under its
// ServiceAccount's rights. docs/performance.md has the method and the results.
package bench

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

const (
	host = "127.0.0.1"
	// atOnce is how many nodes are at work at any time.
	atOnce   = 32
	patience = harness.Patience(3 * time.Minute)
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
	harness.Main(m, func(s harness.Suite) error {
		cp, registry, workDir = s.ControlPlane, s.Registry, s.Dir
		// tec keeps its symbols, for a profiler.
		return errors.Join(harness.Build(workDir, "./cmd/tec"), harness.Build(workDir, "-ldflags=-s -w", "./cmd/tec-agent"))
	})
}

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func BenchmarkAgentSize(b *testing.B) {
	info, err := os.Stat(filepath.Join(workDir, "tec-agent"))
	check(b, err)
	atMost("tec-agent", float64(info.Size())/1e6, "MB", 12)
}
