package image_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func signed(program []byte) v1alpha1.Digest {
	return v1alpha1.Digest(fixture.SignedDigest(program).String())
}

func gzipped(content []byte) []byte {
	var out bytes.Buffer
	w := fixture.Must(gzip.NewWriterLevel(&out, gzip.BestSpeed))
	fixture.Must(w.Write(content))
	fixture.Check(w.Close())
	return out.Bytes()
}

// The paths are those of the packages shim-signed, shim-unsigned, grub-efi-ARCH-signed and linux-image-VERSION.
// The shim stands in for a kernel, being signed and small.
func TestBootFilesAreFoundWhereDebianAndUbuntuPutThem(t *testing.T) {
	t.Parallel()
	r, d := startRegistry(t), fixture.Debian()
	const version = "6.12.9+deb13-amd64"
	own, other := []byte("its own"), fixture.Program(fixture.Sections("text")...)
	shim, grub := entry{Path: "usr/lib/shim/shimx64.efi.signed", Data: d.Shim}, entry{Path: "usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed", Data: d.GRUB}
	kernel, initrd := entry{Path: "boot/vmlinuz-" + version, Data: d.Shim}, entry{Path: "boot/initrd.img-" + version, Data: own}
	inModules := entry{Path: "usr/lib/modules/" + version + "/vmlinuz", Data: d.Shim}
	neverInstalled := []entry{
		{Path: "usr/lib/shim/shimx64.efi", Data: other}, {Path: "usr/lib/shim/shimx64.efi.signed.previous", Data: other},
		{Path: "usr/lib/shim/mmx64.efi.signed", Data: other}, {Path: "usr/lib/grub/x86_64-efi-signed/grubnetx64.efi.signed", Data: other},
		{Path: "boot/initrd.img-5.10", Data: other}, {Path: "boot/vmlinuz", Symlink: "vmlinuz-" + version},
	}
	for name, entries := range map[string][]entry{
		"Debian": {shim, grub, kernel, initrd},
		"arm64":  {{Path: "usr/lib/shim/shimaa64.efi.signed", Data: d.Shim}, {Path: "usr/lib/grub/arm64-efi-signed/grubaa64.efi.signed", Data: d.GRUB}, kernel, initrd},
		"Ubuntu": {
			{Path: shim.Path + ".latest", Data: d.Shim}, {Path: shim.Path, Symlink: "/etc/alternatives/shimx64.efi.signed"},
			{Path: "etc/alternatives/shimx64.efi.signed", Symlink: "/" + shim.Path + ".latest"}, grub, kernel, initrd,
		},
		"Ubuntu, only unpacked": {{Path: shim.Path + ".latest", Data: d.Shim}, grub, kernel, initrd},
		"dracut's name":         {shim, grub, kernel, {Path: "boot/initramfs-" + version + ".img", Data: own}},
		"a kernel in both":      {shim, grub, kernel, inModules, initrd},
		"bootc's, and leftovers": {
			{Path: fixture.ShimPath, Data: d.Shim}, {Path: fixture.GRUBPath, Data: d.GRUB}, inModules, {Path: "usr/lib/modules/" + version + "/initramfs.img", Data: own},
			{Path: shim.Path, Data: other}, {Path: grub.Path, Data: other}, {Path: "boot/vmlinuz-5.10", Data: other}, {Path: initrd.Path, Data: other},
		},
	} {
		m, err := measure(r.Push("os", fixture.Image(fixture.Layer(slices.Concat(entries, neverInstalled)...))))
		want := []v1alpha1.Kernel{{Version: version, Digest: signed(d.Shim), File: sum(d.Shim), Initramfs: sum(own)}}
		if err != nil || !slices.Equal(m.Kernels, want) || len(m.Loaders) != 1 || m.Loaders[0].Shim != signed(d.Shim) || m.Loaders[0].GRUB != signed(d.GRUB) {
			t.Errorf("%s: %+v, %v", name, m, err)
		}
	}
	for _, source := range []entry{kernel, inModules} {
		m := fixture.Must(measure(r.Push("os", fixture.Image(fixture.Layer(shim, grub, source, initrd, entry{Path: fixture.UKIPath, Data: uki})))))
		if len(m.Kernels) > 0 {
			t.Errorf("%s, which a UKI was built from, is approved by itself", source.Path)
		}
	}
}

func TestAGzipKernelIsMeasuredAsGRUBUnpacksIt(t *testing.T) {
	t.Parallel()
	r, d := startRegistry(t), fixture.Debian()
	with := func(kernel []byte) (*v1alpha1.Measurements, error) {
		return measure(r.Push("os", fixture.Image(d.Loaders(), fixture.Layer(entry{Path: "boot/vmlinuz-6.8", Data: kernel}))))
	}
	packed := gzipped(d.Shim)
	want := []v1alpha1.Kernel{{Version: "6.8", Digest: signed(d.Shim), File: sum(d.Shim)}, {Version: "6.8", Digest: signed(d.Shim), File: sum(packed)}}
	if m, err := with(packed); err != nil || !reflect.DeepEqual(m.Kernels, want) {
		t.Errorf("%+v, %v", m, err)
	}
	ending := func(size string) []byte { return slices.Concat(packed[:len(packed)-4], []byte(size)) }
	for cause, kernel := range map[string][]byte{
		"no MZ header":     gzipped([]byte("text")),
		"no PE header":     gzipped(append([]byte("MZ"), make([]byte, 100)...)),
		"damaged gzip":     ending("\x00\x10\x00\x00"),
		"limit of 256 MiB": ending("\xff\xff\xff\xff"),
	} {
		if _, err := with(kernel); !errors.Is(err, image.ErrUnusable) || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
}
