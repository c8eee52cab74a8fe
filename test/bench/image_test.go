//go:build bench

package bench

import (
	"bytes"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"golang.org/x/sync/errgroup"

	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

const (
	imageLayers = 60
	imageBytes  = 1e9 // as the registry stores them
)

// BenchmarkImage has the operator measure a large image, and then an update of it.
func BenchmarkImage(b *testing.B) {
	_, err := harness.Run(b.Context(), nil, nil, filepath.Join(fixture.Root(), "hack", "setup.sh"), "bench")
	check(b, err)
	debian := fixture.Debian()
	base, files := filler(b, imageLayers-3)
	build := func(kernel []byte) v1.Image {
		return must(mutate.AppendLayers(fixture.Image(base...), must(debian.Image(kernel).Layers())...))
	}
	first := build(debian.Kernel)
	reference, update := registry.Push("large", first), registry.Push("large", build(debian.OtherKernel))
	var stored int64
	known := map[string]bool{}
	for _, layer := range must(first.Manifest()).Layers {
		stored, known[layer.Digest.String()] = stored+layer.Size, true
	}

	var ours, theirs []time.Duration
	var peak, written float64
	var s *site
	for range 3 {
		s = newSite(b, "image")
		settle(s.operator)
		before, start := procField(s.operator, "io", "write_bytes"), time.Now()
		kernels := s.measure(0, reference).Status.Measurements.Kernels
		ours = append(ours, time.Since(start))
		if len(kernels) != 1 || string(kernels[0].Digest) != fixture.SignedDigest(debian.Kernel).String() {
			b.Fatalf("the measurements are wrong: %+v", kernels)
		}
		peak, written = max(peak, peakMiB(s.operator)), max(written, procField(s.operator, "io", "write_bytes")-before)
		theirs = append(theirs, unpack(b, reference))
	}

	var again atomic.Int64
	registry.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if known[path.Base(r.URL.Path)] {
			again.Add(1)
		}
		return false
	})
	defer registry.Intercept(nil)
	start := time.Now()
	s.measure(1, update)
	updated := time.Since(start)

	fmt.Printf("Measuring an image of %d gzip layers, %.2f GB as stored, with %d files\n", len(known), float64(stored)/1e9, files)
	show("From the ApprovedImage to its measurements, median of 3", percentile(ours, 50)/1000, "s")
	atLeast("skopeo and umoci, against that", percentile(theirs, 50)/percentile(ours, 50), "x", 3)
	atMost("The operator's peak memory", peak, "MiB", 150)
	atMost("Written to disk, with the pages of its log", written/1024, "KiB", 16)
	show("An update with another kernel", updated.Seconds(), "s")
	countAtMost(b, "Layers that it downloaded again", float64(again.Load()), 0)
}

// filler makes layers out of the Go distribution and the control plane's programs, laid out
// as ostree does. They are a real mix of small text files and large binaries.
func filler(b *testing.B, count int) (layers []v1.Layer, files int) {
	root := string(bytes.TrimSpace(must(harness.Run(b.Context(), nil, nil, "go", "env", "GOROOT"))))
	var texts [][]byte
	check(b, filepath.WalkDir(filepath.Join(root, "src"), func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.HasSuffix(name, ".go") {
			texts = append(texts, must(os.ReadFile(name)))
		}
		return err
	}))
	tools := must(fixture.Setup())
	binaries := slices.Collect(slices.Chunk(slices.Concat(must(os.ReadFile(tools.APIServer)), must(os.ReadFile(tools.ControllerManager))), 2<<20))

	// Fedora CoreOS has about 30,000 files.
	const textsPerLayer = 500
	gather := func(layer, chunks int) (entries []fixture.Entry) {
		for i := range textsPerLayer + chunks {
			content := texts[(layer*textsPerLayer+i)%len(texts)]
			if i >= textsPerLayer {
				content = binaries[(layer*chunks+i)%len(binaries)]
			}
			name := fmt.Sprintf("usr/share/package-%d/part-%d/file-%d", layer, i/20, i)
			entries = append(entries, fixture.Ostree(name, append([]byte(name), content...))...)
		}
		return entries
	}
	size := func(entries []fixture.Entry) float64 { return float64(must(fixture.Layer(entries...).Size())) }
	text := size(gather(0, 0))
	perChunk := (size(gather(0, len(binaries))) - text) / float64(len(binaries))
	chunks := int((imageBytes/float64(count)-text)/perChunk + 0.5)

	layers = make([]v1.Layer, count)
	var group errgroup.Group
	group.SetLimit(4)
	for i := range layers {
		group.Go(func() error { layers[i] = fixture.Layer(gather(i, chunks)...); return nil })
	}
	check(b, group.Wait())
	return layers, count * (textsPerLayer + chunks)
}

// unpack times the usual way to get at an image's files.
func unpack(b *testing.B, reference string) time.Duration {
	dir := must(os.MkdirTemp(workDir, "unpack"))
	defer os.RemoveAll(dir)
	layout, start := filepath.Join(dir, "layout")+":os", time.Now()
	for _, command := range [][]string{
		{"skopeo", "--insecure-policy", "copy", "--quiet", "--src-tls-verify=false", "docker://" + reference, "oci:" + layout},
		{"umoci", "raw", "unpack", "--rootless=" + fmt.Sprint(os.Geteuid() != 0), "--image", layout, filepath.Join(dir, "root")},
	} {
		_, err := harness.Run(b.Context(), nil, nil, command[0], command[1:]...)
		check(b, err)
	}
	return time.Since(start)
}
