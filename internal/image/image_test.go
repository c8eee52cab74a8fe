package image_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/test/fixture"
)

type entry = fixture.Entry

func startRegistry(t *testing.T) *fixture.Registry {
	t.Helper()
	r := fixture.StartRegistry()
	t.Cleanup(r.Close)
	return r
}

func measure(reference string) (*v1alpha1.Measurements, error) {
	remote, err := image.Registry{}.Open(context.Background(), reference)
	if err != nil {
		return nil, err
	}
	measured, err := remote.Measure()
	if err != nil {
		return nil, err
	}
	return measured.Measurements, nil
}

func kernelsOf(m *v1alpha1.Measurements) (digests []string) {
	for _, k := range m.Kernels {
		digests = append(digests, string(k.Digest))
	}
	return digests
}

// Any signed program will do as a kernel here, and the small ones are quick.
func TestWeHashWhatAContainerWouldSee(t *testing.T) {
	r, d := startRegistry(t), fixture.Debian()
	loaders := d.Loaders()
	old, next := d.Shim, d.GRUB
	const a, b = "usr/lib/modules/a/vmlinuz", "usr/lib/modules/b/vmlinuz"
	for name, c := range map[string]struct {
		layers [][]entry
		want   [][]byte
	}{
		"two kernels":    {[][]entry{{{Path: a, Data: old}}, {{Path: "./" + b, Data: next}}}, [][]byte{old, next}},
		"an overwrite":   {[][]entry{{{Path: a, Data: old}}, {{Path: "/" + a, Data: next}}}, [][]byte{next}},
		"a whiteout":     {[][]entry{{{Path: a, Data: old}, {Path: b, Data: next}}, {{Path: "usr/lib/modules/.wh.a"}}}, [][]byte{next}},
		"an opaque one":  {[][]entry{{{Path: a, Data: old}}, {{Path: b, Data: next}, {Path: "usr/lib/modules/.wh..wh..opq"}}}, [][]byte{next}},
		"a kept folder":  {[][]entry{{{Path: a, Data: old}}, {{Path: "usr/lib/modules/", Dir: true}}}, [][]byte{old}},
		"a link's first": {[][]entry{{{Path: "boot/k", Data: old}, {Path: a, Hardlink: "boot/k"}, {Path: "boot/k", Data: next}}, {{Path: "boot/k", Data: next}}}, [][]byte{old}},
		"a lower link":   {[][]entry{{{Path: "boot/k", Data: old}}, {{Path: a, Hardlink: "./boot/k"}}, {{Path: ".wh.boot"}}}, [][]byte{old}},
		"a symlink":      {[][]entry{{{Path: "boot/k", Data: old}, {Path: a, Symlink: "../../../../../../boot/k"}}, {{Path: "boot/k", Data: next}}}, [][]byte{next}},
		"through a link": {[][]entry{{{Path: "lib", Symlink: "/usr/lib"}}, {{Path: "lib/modules/a/vmlinuz", Data: old}}}, [][]byte{old}},
	} {
		layers := []v1.Layer{loaders}
		for i, entries := range c.layers {
			layers = append(layers, []func(...entry) v1.Layer{fixture.ZstdLayer, fixture.Layer}[i%2](entries...))
		}
		var want []string
		for _, kernel := range c.want {
			want = append(want, fixture.SignedDigest(kernel).String())
		}
		if m, err := measure(r.Push("os", fixture.Image(layers...))); err != nil || !slices.Equal(kernelsOf(m), want) {
			t.Errorf("%s: %+v, %v", name, m, err)
		}
	}
}

func TestBothLoaderLayoutsAndADirectoryAgree(t *testing.T) {
	r, d := startRegistry(t), fixture.Debian()
	kernels := []entry{{Path: "usr/lib/modules/6.1/vmlinuz", Data: d.Shim}, {Path: "usr/lib/modules/6.2/vmlinuz", Data: d.GRUB}}
	newer := append(slices.Clip(kernels),
		entry{Path: "usr/lib/efi/shim/15.8-3/EFI/fedora/shimx64.efi", Data: d.Shim},
		entry{Path: "usr/lib/efi/grub2/1:2.12-60.fc44/EFI/fedora/grubx64.efi", Data: d.GRUB})
	want := fixture.Must(measure(r.Push("os", fixture.Image(d.Loaders(), fixture.Layer(kernels...)))))
	if len(want.Kernels) != 2 || len(want.Loaders) != 1 {
		t.Fatalf("%+v", want)
	}
	if got := fixture.Must(measure(r.Push("os", fixture.Image(fixture.Layer(newer...))))); !reflect.DeepEqual(got, want) {
		t.Errorf("usr/lib/efi: %+v", got)
	}

	dir := t.TempDir()
	for i, e := range newer {
		// An absolute link means the image's root, not this machine's.
		stored := "/stored-" + string(rune('a'+i))
		fixture.Check(os.MkdirAll(filepath.Join(dir, filepath.Dir(e.Path)), 0o700))
		fixture.Check(errors.Join(os.WriteFile(dir+stored, e.Data, 0o600), os.Symlink(stored, filepath.Join(dir, e.Path))))
	}
	if got := fixture.Must(image.FromDir(dir)).Measurements; !reflect.DeepEqual(got, want) {
		t.Errorf("directory: %+v", got)
	}
}

func TestBadImagesNameTheCause(t *testing.T) {
	r, d := startRegistry(t), fixture.Debian()
	loaders := d.Loaders()
	whole := fixture.Tar(entry{Path: fixture.KernelPath, Data: d.Shim})
	var deep []entry
	for i := range 120 {
		deep = append(deep, entry{Path: fmt.Sprint(i, strings.Repeat("/a", 2000))})
	}
	for cause, layer := range map[string]v1.Layer{
		"no kernel at usr/lib/modules/*/vmlinuz": fixture.Layer(entry{Path: "etc/motd"}),
		"layer 2: it is not a whole tar":         fixture.RawLayer(whole[:len(whole)/2]),
		"not a whole tar archive: gzip":          fixture.RawLayer([]byte("\x1f\x8b not gzip at all")),
		"no MZ header":                           fixture.Layer(entry{Path: fixture.KernelPath, Data: []byte("text")}),
		"symbolic links":                         fixture.Layer(entry{Path: fixture.KernelPath, Symlink: "vmlinuz"}),
		"not a file in the image":                fixture.Layer(entry{Path: fixture.KernelPath, Hardlink: "../../etc/passwd"}),
		"not a directory":                        fixture.Layer(entry{Path: "a"}, entry{Path: "a/b"}),
		"too deep":                               fixture.Layer(deep...),
		"path longer":                            fixture.Layer(entry{Path: strings.Repeat("a/", 3000) + "b"}),
	} {
		if _, err := measure(r.Push("os", fixture.Image(loaders, layer))); !errors.Is(err, image.ErrUnusable) || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
}

func TestLayerThatDoesNotMatchItsDigestIsRefusedAndRetried(t *testing.T) {
	r, d := startRegistry(t), fixture.Debian()
	content := fixture.Tar(entry{Path: fixture.KernelPath, Data: d.Shim})
	layer := fixture.RawLayer(content)
	reference := r.Push("os", fixture.Image(d.Loaders(), layer))
	fixture.Must(measure(reference))
	for _, at := range []int{0, len(content) / 2, len(content) - 1} {
		r.Intercept(func(w http.ResponseWriter, req *http.Request) bool {
			if !strings.HasSuffix(req.URL.Path, fixture.Must(layer.Digest()).Hex) {
				return false
			}
			swapped := bytes.Clone(content)
			swapped[at] ^= 1
			fixture.Must(w.Write(swapped))
			return true
		})
		if _, err := measure(reference); err == nil || errors.Is(err, image.ErrUnusable) || !strings.Contains(err.Error(), "checksum") {
			t.Errorf("byte %d: %v", at, err)
		}
	}
}
