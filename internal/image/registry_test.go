package image_test

import (
	"crypto/sha256"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/test/fixture"
)

var (
	sections = fixture.Sections("linux", "cmdline", "initrd")
	uki      = fixture.UKI("257", sections...)
	manager  = fixture.Program(fixture.Sections("text")...)
)

func sum(content []byte) v1alpha1.Digest {
	return v1alpha1.Digest(fixture.Digest(sha256.Sum256(content)).String())
}

func chainsOf(m *v1alpha1.Measurements) string {
	var names []string
	for _, chain := range boot.Chains(m, boot.Platform{SecureBoot: true}) {
		names = append(names, chain.Name)
	}
	return strings.Join(names, "; ")
}

func TestEveryChainThatTheFilesAllowIsFound(t *testing.T) {
	r, d := startRegistry(t), fixture.Debian()
	shim, grub, kernel := entry{Path: fixture.ShimPath, Data: d.Shim}, entry{Path: fixture.GRUBPath, Data: d.GRUB}, entry{Path: fixture.KernelPath, Data: d.GRUB}
	inBoot, inModules := entry{Path: fixture.UKIPath, Data: uki}, entry{Path: "usr/lib/modules/6.1.0/k.efi", Data: uki}
	addon := entry{Path: "usr/lib/modules/6.1.0/debug.addon.efi", Data: fixture.UKI("257", fixture.Sections("cmdline")...)}
	menu := entry{Path: "usr/lib/systemd/boot/efi/systemd-bootx64.efi", Data: manager}
	arm := func(e entry) entry { e.Path = strings.Replace(e.Path, "x64", "aa64", 1); return e }
	for want, entries := range map[string][]entry{
		"UKI os.efi":                         {inBoot, addon, kernel},
		"systemd-boot, UKI k.efi; UKI k.efi": {inModules, arm(menu)},
		"shim, GRUB, kernel 6.1.0":           {arm(shim), arm(grub), kernel, menu},
		"shim, UKI os.efi; UKI os.efi":       {shim, inBoot},
		"shim, GRUB, kernel 6.1.0; systemd-boot, UKI os.efi; shim, UKI os.efi; shim, systemd-boot, UKI os.efi; UKI os.efi; shim, GRUB, UKI os.efi": {shim, grub, kernel, {Path: fixture.InitramfsPath, Data: []byte("its own")}, menu, inBoot},
		"shim, UKI k.efi; UKI k.efi; shim, GRUB, UKI k.efi": {shim, grub, kernel, inModules},
	} {
		m, err := measure(r.Push("os", fixture.Image(fixture.Layer(entries...))))
		if err != nil || chainsOf(m) != want || (len(m.Kernels) > 0) != strings.Contains(want, "GRUB, kernel") {
			t.Errorf("want %s; got %+v, %v", want, m, err)
		}
	}
}

func TestEachKernelHasItsOwnInitramfsAndLayersStreamOnce(t *testing.T) {
	r, d := startRegistry(t), fixture.Debian()
	large, small := fixture.Initramfs(d.Kernel), []byte("of no known format")
	pushed := func(second ...entry) string {
		return r.Push("os", fixture.Image(d.Loaders(), fixture.Layer(slices.Concat(
			fixture.Ostree("usr/lib/modules/a[1]/vmlinuz", d.Shim), fixture.Ostree("usr/lib/modules/a[1]/initramfs.img", large),
			fixture.Ostree("usr/lib/modules/b/vmlinuz", d.GRUB), second)...)))
	}
	for downloads, reference := range map[int32]string{
		3: pushed(entry{Path: "usr/lib/modules/b/initramfs.img", Data: small}), // the config and two layers
		4: pushed(fixture.Ostree("usr/lib/modules/b/initramfs.img", small)...),
	} {
		var blobs atomic.Int32
		r.Intercept(func(_ http.ResponseWriter, req *http.Request) bool {
			if strings.Contains(req.URL.Path, "/blobs/") {
				blobs.Add(1)
			}
			return false
		})
		k := fixture.Must(measure(reference)).Kernels
		if k[0].Initramfs != sum(large) || k[0].File != sum(d.Shim) || k[1].Initramfs != sum(small) || blobs.Load() != downloads {
			t.Errorf("%+v after %d downloads", k, blobs.Load())
		}
	}
}

func TestLayersAddWhatTheLabelLacks(t *testing.T) {
	r, d := startRegistry(t), fixture.Debian()
	open := func(label fixture.Boot, layers ...v1.Layer) *image.Measured {
		return fixture.Must(fixture.Must(image.Registry{}.Open(t.Context(), r.Push("os", fixture.Labelled(fixture.Image(layers...), label.Label("events"))))).Measure())
	}
	kernel := fixture.Layer(entry{Path: fixture.KernelPath, Data: d.GRUB}, entry{Path: fixture.InitramfsPath, Data: []byte("its own")})
	for name, layers := range map[string][]v1.Layer{"all files": {d.Loaders(), kernel}, "no loaders": {kernel}} {
		got := open(d.Boot(d.GRUB), layers...)
		if m := got.Measurements; got.Source != v1alpha1.SourceLabelAndLayers || len(m.Loaders) != 1 || len(m.Kernels) != 1 || m.Kernels[0].Initramfs != sum([]byte("its own")) {
			t.Errorf("%s: %+v", name, m)
		}
	}
	for cause, layer := range map[string]v1.Layer{"no UKI at boot/EFI/Linux/*.efi": fixture.Layer(entry{Path: "etc/motd"}), "not a whole tar": fixture.RawLayer([]byte("junk"))} {
		got := open(d.Boot(d.GRUB), layer)
		if got.Source != v1alpha1.SourceLabel || len(got.Measurements.Kernels) != 1 || !strings.Contains(got.Skipped.Error(), cause) || len(boot.Unproven(got.Measurements)) != 1 {
			t.Errorf("%s: %+v", cause, got)
		}
	}

	// Left beside the files' description, the label's would let a UKI by with PCR 12 unchecked.
	direct := fixture.UKIBoot(uki, sections...)
	viaMenu := fixture.Boot{4: slices.Concat(direct[4][:2], []fixture.Digest{fixture.SignedDigest(d.Shim), fixture.ProgramDigest(manager)}, direct[4][2:])}
	files := fixture.Layer(entry{Path: fixture.UKIPath, Data: uki}, entry{Path: fixture.ShimPath, Data: d.Shim}, entry{Path: "usr/lib/systemd/boot/efi/systemd-bootx64.efi", Data: manager})
	for _, label := range []fixture.Boot{direct, viaMenu} {
		if m := open(label, files).Measurements; len(m.UKIs) != 1 || len(m.Verbatim)+len(m.Kernels) > 0 || len(m.Loaders) != 3 {
			t.Errorf("%+v", m)
		}
	}
}

func TestEachPlatformOfAnIndexIsMeasured(t *testing.T) {
	r := startRegistry(t)
	index := func(architectures ...string) string {
		var all v1.ImageIndex = empty.Index
		for _, architecture := range architectures {
			img := fixture.Image(fixture.Layer(entry{Path: "boot/EFI/Linux/" + architecture + ".efi", Data: fixture.UKI("257", fixture.Section{Name: ".linux", Data: architecture})}))
			all = mutate.AppendManifests(all, mutate.IndexAddendum{Add: img, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: architecture}}})
		}
		return r.Push("os", all)
	}
	reference := index("s390x", "arm64", "amd64", "unknown")
	if got := chainsOf(fixture.Must(measure(reference))); got != "UKI amd64.efi; UKI arm64.efi" {
		t.Error(got)
	}
	if got := chainsOf(fixture.Must(fixture.Must(image.Registry{Architecture: "arm64"}.Open(t.Context(), reference)).Measure()).Measurements); got != "UKI arm64.efi" {
		t.Error(got)
	}
	if _, err := measure(index("s390x")); !errors.Is(err, image.ErrUnusable) || !strings.Contains(err.Error(), "no image for linux/amd64 or linux/arm64") {
		t.Error(err)
	}
}

func TestMirrorsComeFirstAndCannotChangeTheContent(t *testing.T) {
	source, mirror, bare := startRegistry(t), startRegistry(t), startRegistry(t)
	img := fixture.Image(fixture.Layer(entry{Path: fixture.UKIPath, Data: uki}))
	reference := source.Push("team/os", img)
	mirror.Push("copy/os", img)
	through := func(mirrors ...string) error {
		var registry image.Registry
		for _, m := range mirrors {
			registry.Mirrors = append(registry.Mirrors, fixture.Must(image.ParseMirror(m)))
		}
		remote, err := registry.Open(t.Context(), reference)
		if err == nil {
			_, err = remote.Measure()
		}
		return err
	}
	empty, full := source.Host()+"="+bare.Host(), " "+source.Host()+"/team/ = "+mirror.Host()+"/copy"
	if err := through(empty); err != nil {
		t.Error("the source is not tried last:", err)
	}
	source.Intercept(func(w http.ResponseWriter, _ *http.Request) bool { w.WriteHeader(http.StatusBadGateway); return true })
	if err := through(empty, full); err != nil {
		t.Error(err)
	}
	if err := through(source.Host() + "/te=" + mirror.Host() + "/copy"); err == nil || strings.Contains(err.Error(), "mirror") {
		t.Error("half a name matched:", err)
	}
	mirror.Intercept(func(w http.ResponseWriter, req *http.Request) bool {
		if strings.Contains(req.URL.Path, "/manifests/") {
			fixture.Must(w.Write(fixture.Must(fixture.Image().RawManifest())))
			return true
		}
		return false
	})
	if err := through(full); err == nil || !strings.Contains(err.Error(), "502") || !strings.Contains(err.Error(), "does not match") {
		t.Error(err)
	}
}

func TestAUKIsAddOnsAreFoundInItsStubsOrder(t *testing.T) {
	r := startRegistry(t)
	entries := []entry{{Path: fixture.UKIPath, Data: uki}}
	var want []v1alpha1.Digest
	const own = fixture.UKIPath + ".extra.d/"
	for i, name := range []string{
		"boot/loader/addons/z.addon.efi", own + "B.ADDON.EFI", own + "a.addon.efi", // the stub loads only these
		own + ".hidden.addon.efi", own + "c.efi", own + "d.cred", "boot/EFI/Linux/other.efi.extra.d/a.addon.efi",
	} {
		addOn := fixture.Program(fixture.Section{Name: ".cmdline", Data: name})
		if entries = append(entries, entry{Path: name, Data: addOn}); i < 3 {
			want = append(want, v1alpha1.Digest(fixture.ProgramDigest(addOn).String()))
		}
	}
	if got := fixture.Must(measure(r.Push("os", fixture.Image(fixture.Layer(entries...))))).UKIs; len(got) != 2 || got[0].AddOns != nil || !slices.Equal(got[1].AddOns.Programs, want) {
		t.Errorf("%+v", got)
	}
	for cause, addOn := range map[string][]byte{"no MZ header": []byte("text"), "has a .dtbauto section": fixture.Program(fixture.Sections("dtbauto")...)} {
		_, err := measure(r.Push("os", fixture.Image(fixture.Layer(entries[0], entry{Path: own + "bad.addon.efi", Data: addOn}))))
		if !errors.Is(err, image.ErrUnusable) || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), "bad.addon.efi") {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
}
