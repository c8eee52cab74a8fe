//go:build vm

package vm

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"debug/pe"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	ignition "github.com/coreos/ignition/v2/config/v3_6/types"

	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

const (
	luksUUID    = "0b7e5a52-6d0c-4f0e-9a53-1c7f3d2e8a41"
	rootUUID    = "5c1d9f36-2b84-47a9-8e60-7f4a0c93d2b5"
	unlocking   = " rd.luks.name=" + luksUUID + "=root"
	commandLine = "console=ttyS0 quiet panic=-1 ro root=UUID=" + rootUUID + unlocking
	rootVolume  = "root=/dev/disk/by-id/virtio-root"

	firmwareEntry = "EFI/BOOT/BOOTX64.EFI"
)

// change is what someone who can write to the EFI system partition does to it.
type change struct {
	initramfs bool
	argument  string
	// root, unless empty, is the UUID of the root to start instead.
	root string
	// installing leaves the volume to Ignition.
	installing bool
}

func (c change) apply(initramfs []byte, arguments string) ([]byte, string) {
	if c.initramfs {
		initramfs = withExtraFile(initramfs)
	}
	if c.installing {
		arguments = strings.Replace(arguments, unlocking, " ignition.firstboot ignition.platform.id=qemu", 1)
	}
	if c.argument != "" {
		arguments += " " + c.argument
	}
	return initramfs, strings.Replace(arguments, rootUUID, cmp.Or(c.root, rootUUID), 1)
}

// chain is one way from the firmware to the kernel. Secure Boot is on in each.
type chain interface {
	// variables names OVMF's variable store, which holds the Secure Boot keys.
	variables() string
	// firstBoot has a node enrol and write the data. It also names the volumes that are then open.
	firstBoot(t *testing.T, c *cluster, data string) (_ change, _ settings, volumes string)
	// image lays a system out as an OS image does.
	image(system) files
	// install makes the EFI system partition from an image's files alone.
	install(image files, c change) files
	// pcr11 is what the register must be extended with by the time that the real root runs.
	pcr11(image files) []fixture.Digest
}

// grub is Debian's signed shim and GRUB, under Microsoft's keys.
type grub struct{}

func (grub) variables() string { return "OVMF_VARS_4M.ms.fd" }

// firstBoot is Ignition's, with a config of the user's own that merges the stub.
func (grub) firstBoot(t *testing.T, c *cluster, data string) (change, settings, string) {
	config := fixture.Must(harness.ParseStub(c.stub(t, rootVolume, "data=/dev/disk/by-id/virtio-data,none"))).Config
	quick := []ignition.LuksOption{"--pbkdf", "pbkdf2", "--pbkdf-force-iterations", "1000", "--luks2-keyslots-size", "1M", "--sector-size", "4096"}
	config.Storage = ignition.Storage{
		Luks: []ignition.Luks{
			{Name: "root", Device: new("/dev/disk/by-id/virtio-root"), UUID: new(luksUUID), Options: quick},
			{Name: "data", Device: new("/dev/disk/by-id/virtio-data"), Options: quick},
		},
		Filesystems: []ignition.Filesystem{{Device: "/dev/mapper/root", Format: new("ext4"), UUID: new(rootUUID)}},
		Files:       []ignition.File{{Node: ignition.Node{Path: "/data"}, FileEmbedded1: ignition.FileEmbedded1{Contents: ignition.Resource{Source: new("data:," + data)}}}},
	}
	return change{installing: true}, settings{"../com.coreos/config": string(fixture.Must(json.Marshal(config)))}, "data root"
}

func (grub) image(s system) files {
	modules := "usr/lib/modules/" + s.version
	return files{
		fixture.ShimPath:           read(guestRoot, "usr/lib/shim/shimx64.efi.signed"),
		fixture.GRUBPath:           read(guestRoot, "usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed"),
		modules + "/vmlinuz":       s.kernel,
		modules + "/initramfs.img": s.initramfs,
	}
}

func (grub) install(image files, c change) files {
	initramfs, arguments := c.apply(image.find("usr/lib/modules/*/initramfs.img"), commandLine)
	return files{
		firmwareEntry:          image.find(fixture.ShimPath),
		"EFI/BOOT/grubx64.efi": image.find(fixture.GRUBPath),
		// Like a distribution's, the configuration is in several files, which the agent must find and send.
		"EFI/debian/grub.cfg": []byte("source /grub/settings.cfg\nsource /grub/entry.cfg\n"),
		"grub/settings.cfg":   []byte("set timeout=0\n"),
		"grub/entry.cfg":      fmt.Appendf(nil, "linux /vmlinuz %s\ninitrd /initramfs.img\nboot\n", arguments),
		"vmlinuz":             image.find("usr/lib/modules/*/vmlinuz"),
		"initramfs.img":       initramfs,
	}
}

// systemd measures no phases without a UKI, so this is the dracut module's doing.
func (grub) pcr11(files) []fixture.Digest { return []fixture.Digest{fixture.Sum("leave-initrd")} }

// uki is systemd-boot and a unified kernel image, signed with OVMF's test key.
type uki struct{}

const (
	systemdBootPath = "usr/lib/systemd/boot/efi/systemd-bootx64.efi"
	ukiPath         = "boot/EFI/Linux/os.efi"
)

func (uki) variables() string { return "OVMF_VARS_4M.snakeoil.fd" }

// firstBoot is the agent's own, since a UKI cannot be told to run Ignition.
func (uki) firstBoot(t *testing.T, c *cluster, data string) (change, settings, string) {
	return change{}, settings{"stub": string(c.stub(t, rootVolume)), "data": data, "luks-uuid": luksUUID, "root-uuid": rootUUID}, "root"
}

func (uki) image(s system) files {
	return files{
		systemdBootPath: amd64.sign(filepath.Join(guestRoot, systemdBootPath)),
		ukiPath:         amd64.unify(guestRoot, s.kernel, s.initramfs, commandLine),
	}
}

// A changed UKI is signed again, so that the firmware starts it and the refusal is the broker's.
func (uki) install(image files, c change) files {
	program := image.find(ukiPath)
	if c != (change{}) {
		initramfs, arguments := c.apply(section(program, ".initrd"), string(section(program, ".cmdline")))
		program = amd64.unify(guestRoot, section(program, ".linux"), initramfs, arguments)
	}
	return files{firmwareEntry: image.find(systemdBootPath), "EFI/Linux/os.efi": program}
}

// chainloaded is a UKI behind shim and GRUB, as bootc installs one. shim is signed with the test key too.
type chainloaded struct{ uki }

func (c chainloaded) image(s system) files {
	return files{
		fixture.ShimPath: amd64.sign(filepath.Join(guestRoot, "usr/lib/shim/shimx64.efi.signed")),
		fixture.GRUBPath: grub{}.image(s).find(fixture.GRUBPath), ukiPath: c.uki.image(s).find(ukiPath),
	}
}

func (chainloaded) install(image files, c change) files {
	return files{
		firmwareEntry: image.find(fixture.ShimPath), "EFI/BOOT/grubx64.efi": image.find(fixture.GRUBPath), "EFI/Linux/os.efi": image.find(ukiPath),
		"EFI/debian/grub.cfg": []byte("chainloader /EFI/Linux/os.efi " + c.argument + "\nboot\n"),
	}
}

// The phases are systemd's, and the dracut module must not add to them.
func (uki) pcr11(image files) (events []fixture.Digest) {
	for _, name := range []string{".linux", ".osrel", ".cmdline", ".initrd"} {
		events = append(events, fixture.Sum(name+"\x00"), sha256.Sum256(section(image.find(ukiPath), name)))
	}
	return append(events, fixture.Sum("enter-initrd"), fixture.Sum("leave-initrd"))
}

func (h hardware) unify(root string, kernel, initramfs []byte, arguments string) []byte {
	dir := scratch()
	var args []string
	for _, s := range []struct {
		name, address string
		data          []byte
	}{
		{".osrel", "0x20000", []byte("ID=test\nPRETTY_NAME=Test\nVERSION_ID=1\n")},
		{".cmdline", "0x30000", []byte(arguments)},
		{".linux", "0x2000000", kernel},
		{".initrd", "0x5000000", initramfs},
	} {
		args = append(args, "--add-section", s.name+"="+write(dir, s.name, s.data), "--change-section-vma", s.name+"="+s.address)
	}
	out := filepath.Join(dir, "uki.efi")
	stub := fixture.Must(filepath.Glob(filepath.Join(root, "usr/lib/systemd/boot/efi/linux*.efi.stub")))
	command(h.objcopy, append(args, stub[len(stub)-1], out)...)
	return h.sign(out)
}

func section(program []byte, name string) []byte {
	s := fixture.Must(pe.NewFile(bytes.NewReader(program))).Section(name)
	return fixture.Must(s.Data())[:s.VirtualSize]
}

func (h hardware) sign(program string) []byte {
	dir := scratch()
	key := write(dir, "key", command("openssl", "pkey", "-in", h.testKey+".key", "-passin", "pass:snakeoil"))
	command("sbsign", "--key", key, "--cert", h.testKey+".pem", "--output", filepath.Join(dir, "signed"), program)
	return read(dir, "signed")
}
