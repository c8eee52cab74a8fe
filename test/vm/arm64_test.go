//go:build vm

package vm

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/test/fixture"
)

// dracut would need an arm64 machine to run on, so this initramfs is BusyBox and a script.
func arm64Initramfs(root, version string, stub []byte) []byte {
	tree := scratch()
	command("sh", "-ec", `cd "$0"; mkdir -p usr/bin usr/sbin usr/lib modules; ln -s usr/bin usr/sbin usr/lib .
		cp -a "$1"/usr/lib/aarch64-linux-gnu "$1"/usr/lib/ld-* usr/lib; rm -r usr/lib/*/gconv
		cp "$1"/usr/bin/busybox usr/bin; cp "$1"/usr/sbin/cryptsetup "$1"/usr/sbin/mkfs.ext4 usr/sbin; install "$3" init
		modprobe -d "$1" -S "$2" -a --show-depends tpm_tis virtio_pci virtio_blk virtio_net virtio_rng dm_crypt xts algif_skcipher crc32c_generic ext4 |
			awk '$1 == "insmod" && !seen[$2]++ { system("cp " $2 " modules/" 100 + NR ".ko") }'
		GOARCH=arm64 go build -C "$4" -ldflags '-s -w' -o "$0/usr/bin/" ./cmd/tec-agent`,
		tree, root, version, guestFile("arm64-init.sh"), fixture.Root())
	write(tree, "enrol.ign", stub)
	return command("sh", "-ec", `cd "$0"; find . | "$1" cpio -o -H newc -R 0:0 | gzip -1`, tree, busybox())
}

func TestARM64(t *testing.T) {
	t.Parallel()
	root, c := setup("arm64")["ARM64_ROOT"], newCluster(t)
	kernel := fixture.Must(filepath.Glob(filepath.Join(root, "boot/vmlinuz-*")))[0]
	version := strings.TrimPrefix(filepath.Base(kernel), "vmlinuz-")
	const manager = "usr/lib/systemd/boot/efi/systemd-bootaa64.efi"
	image := files{
		manager: arm64.sign(filepath.Join(root, manager)),
		ukiPath: arm64.unify(root, read(kernel), arm64Initramfs(root, version, c.stub(t, "root=/dev/vdb")), "console=ttyAMA0 quiet panic=-1"),
	}
	c.approve(t, "arm64", push(image))
	n, esp := newNode(c, arm64, "AAVMF_VARS.snakeoil.fd"), files{"EFI/BOOT/BOOTAA64.EFI": image[manager], "EFI/Linux/os.efi": image[ukiPath]}
	for boots, name := range []string{"enrol", "reboot"} {
		t.Run(name, func(t *testing.T) {
			screen := n.boot(t, esp, nil)
			if got := screen.expect(`(guest: boot \d+|round 3: [^\r\n]*)\r*\n`); got != fmt.Sprint("guest: boot ", boots+1) {
				said, _ := c.tec(t, "status")
				t.Fatalf("%s\n%s", got, said)
			}
			c.expectVolume(t, screen.expectOutcome("guest: PCR 15 "))
			c.expectRelease(t, "arm64")
		})
	}
}
