//go:build vm

package vm

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// hardware is a kind of machine under QEMU, with Secure Boot.
type hardware struct {
	qemu, firmware, tpm string
	// testKey is the one that the firmware's package publishes, with its password. objcopy knows its programs.
	testKey, objcopy string
	args             []string
}

var (
	amd64 = hardware{"qemu-system-x86_64", "/usr/share/OVMF/OVMF_CODE_4M.secboot.fd", "tpm-tis",
		"/usr/share/ovmf/PkKek-1-snakeoil", "objcopy", []string{"-machine", "q35,smm=on", "-global", "driver=cfi.pflash01,property=secure,value=on"}}
	arm64 = hardware{"qemu-system-aarch64", "/usr/share/AAVMF/AAVMF_CODE.snakeoil.fd", "tpm-tis-device",
		"/usr/share/qemu-efi-aarch64/PkKek-1-snakeoil", "aarch64-linux-gnu-objcopy", []string{"-machine", "virt", "-cpu", "cortex-a72"}}
)

// node is what a machine keeps when it is off: firmware variables, a TPM's state and two disks.
type node struct {
	hardware
	dir   string
	ports []int32
	// attached, unless empty, is the file of one more.
	attached string
}

func newNode(c *cluster, kind hardware, variables string) *node {
	n := &node{hardware: kind, dir: scratch(), ports: c.ports}
	write(n.dir, "vars.fd", read(filepath.Dir(kind.firmware), variables))
	fixture.Check(os.Truncate(write(n.dir, "root.img", nil), 64<<20))
	fixture.Check(os.Truncate(write(n.dir, "data.img", nil), 20<<20))
	fixture.Check(os.Symlink(busybox(), filepath.Join(n.dir, "nc")))
	command("swtpm_setup", "--tpm2", "--tpmstate", n.dir, "--pcr-banks", "sha256")
	return n
}

// settings are files that the guest's test module finds in /run/test.
type settings map[string]string

// boot powers the node on with the given EFI system partition, until the test ends.
func (n *node) boot(t *testing.T, esp files, given settings) *console {
	n.writeESP(t, esp)
	socket := filepath.Join(n.dir, "tpm.sock")
	swtpm := fixture.Must(harness.StartProcess(filepath.Join(n.dir, "swtpm.log"), nil,
		"swtpm", "socket", "--tpm2", "--tpmstate", "dir="+n.dir, "--ctrl", "type=unixio,path="+socket))
	t.Cleanup(func() {
		swtpm.Kill()
		_ = os.Remove(socket)
	})
	patience.Await(t, func() error { _, err := os.Stat(socket); return err })

	network := "user,id=net,restrict=on,ipv6=off"
	for _, port := range n.ports {
		network += fmt.Sprintf(",guestfwd=tcp:%s:%d-cmd:./nc %s %d", serversInGuest, port, loopback, port)
	}
	args := []string{
		"-accel", "tcg", "-m", "1024", "-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio", "-device", "virtio-rng-pci",
		"-drive", "if=pflash,format=raw,unit=0,readonly=on,file=" + n.firmware,
		"-drive", "if=pflash,format=raw,unit=1,file=vars.fd",
		"-chardev", "socket,id=tpm,path=tpm.sock", "-tpmdev", "emulator,id=tpm,chardev=tpm", "-device", n.tpm + ",tpmdev=tpm",
		"-drive", "if=none,id=esp,format=raw,file=esp.img", "-device", "virtio-blk-pci,drive=esp,bootindex=0",
		"-drive", "if=none,id=root,format=raw,file=root.img", "-device", "virtio-blk-pci,drive=root,serial=root",
		"-drive", "if=none,id=data,format=raw,file=data.img", "-device", "virtio-blk-pci,drive=data,serial=data",
		"-netdev", network, "-device", "virtio-net-pci,netdev=net,romfile=",
	}
	for name, value := range given {
		args = append(args, "-fw_cfg", "name="+path.Join("opt/test", name)+",file="+write(t.TempDir(), "setting", []byte(value)))
	}
	if n.attached != "" {
		args = append(args, "-drive", "if=none,id=other,format=raw,file="+n.attached, "-device", "virtio-blk-pci,drive=other,serial=other")
	}
	return startConsole(t, bootLimit, n.dir, n.qemu, slices.Concat(n.args, args)...)
}

func (n *node) writeESP(t *testing.T, esp files) {
	tree, disk := t.TempDir(), filepath.Join(n.dir, "esp.img")
	for name, data := range esp {
		write(tree, name, data)
	}
	fixture.Check(os.RemoveAll(disk))
	command("mkfs.vfat", "-C", "-F", "32", "-s", "8", disk, "300000")
	for _, entry := range fixture.Must(os.ReadDir(tree)) {
		command("mcopy", "-s", "-i", disk, filepath.Join(tree, entry.Name()), "::/")
	}
}
