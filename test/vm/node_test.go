//go:build vm

package vm

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

const ovmf = "/usr/share/OVMF"

// node is what a machine keeps when it is off: firmware variables, a TPM's state and a disk.
type node struct {
	dir   string
	ports []int32
	// attached, unless empty, is the file of a second disk.
	attached string
}

func newNode(c *cluster, variables string) *node {
	n := &node{dir: scratch(), ports: c.ports}
	write(n.dir, "vars.fd", read(ovmf, variables))
	fixture.Check(os.Truncate(write(n.dir, "root.img", nil), 64<<20))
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
		"-machine", "q35,smm=on", "-global", "driver=cfi.pflash01,property=secure,value=on", "-accel", "tcg",
		"-m", "1024", "-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio", "-device", "virtio-rng-pci",
		"-drive", "if=pflash,format=raw,unit=0,readonly=on,file=" + ovmf + "/OVMF_CODE_4M.secboot.fd",
		"-drive", "if=pflash,format=raw,unit=1,file=vars.fd",
		"-chardev", "socket,id=tpm,path=tpm.sock", "-tpmdev", "emulator,id=tpm,chardev=tpm", "-device", "tpm-tis,tpmdev=tpm",
		"-drive", "if=none,id=esp,format=raw,file=esp.img", "-device", "virtio-blk-pci,drive=esp,bootindex=0",
		"-drive", "if=none,id=root,format=raw,file=root.img", "-device", "virtio-blk-pci,drive=root,serial=root",
		"-netdev", network, "-device", "virtio-net-pci,netdev=net,romfile=",
	}
	for name, value := range given {
		args = append(args, "-fw_cfg", "name=opt/test/"+name+",file="+write(t.TempDir(), name, []byte(value)))
	}
	if n.attached != "" {
		args = append(args, "-drive", "if=none,id=other,format=raw,file="+n.attached, "-device", "virtio-blk-pci,drive=other,serial=other")
	}
	return startQEMU(t, n.dir, args)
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
