//go:build vm

package vm

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// system is a kernel, and the initramfs that dracut built for it with our module.
type system struct {
	version           string
	kernel, initramfs []byte
}

var (
	oldSystem = sync.OnceValue(func() system { return buildSystem(0, "") })
	// newSystem is built for debugging.
	newSystem = sync.OnceValue(func() system { return buildSystem(1, "tec_agent_allow_shell=yes") })
)

// buildRoot is a copy of the guest root, with the agent and its module where docs/nodes.md puts them.
var buildRoot = sync.OnceValue(func() string {
	root := filepath.Join(workDir, "root")
	command("cp", "-a", guestRoot, root)
	command("cp", filepath.Join(binDir, "tec-agent"), filepath.Join(root, "usr/bin"))
	command("cp", "-r", filepath.Join(fixture.Root(), "dracut/60tec-agent"), guestFile("61tec-test"),
		filepath.Join(root, "usr/lib/dracut/modules.d"))
	source := strings.TrimSpace(string(command("go", "list", "-C", filepath.Join(fixture.Root(), "tools/ignition"), "-m", "-f", "{{.Dir}}", "github.com/coreos/ignition/v2")))
	module := filepath.Join(root, "usr/lib/dracut/modules.d/50ignition") // after network-legacy, so that dracut chooses that
	command("cp", "-r", filepath.Join(source, "dracut/30ignition"), module)
	command("chmod", "-R", "u+wx", module) // Go's module cache keeps no modes
	command("cp", ignitionProgram, module)
	return root
})

// building guards the root's dracut config.
var building sync.Mutex

func guestFile(name string) string { return filepath.Join(fixture.Root(), "test/vm/guest", name) }

func buildSystem(index int, dracutConfig string) system {
	root := buildRoot()
	building.Lock()
	defer building.Unlock()
	write(root, "etc/dracut.conf.d/tec-agent.conf", []byte(dracutConfig+"\n"))
	kernel := fixture.Must(filepath.Glob(filepath.Join(root, "boot/vmlinuz-*")))[index]
	version := strings.TrimPrefix(filepath.Base(kernel), "vmlinuz-")
	command("unshare", "--map-root-user", "--mount", guestFile("dracut.sh"), root, version)
	return system{version, read(kernel), read(root, "initramfs-"+version+".img")}
}

// withExtraFile puts one more archive in front of an initramfs, as is done for microcode.
func withExtraFile(initramfs []byte) []byte {
	file := write(scratch(), "extra", []byte("not approved\n"))
	archive := fixture.Must(harness.Run(context.Background(), nil, []byte("extra\n"),
		"env", "-C", filepath.Dir(file), busybox(), "cpio", "-o", "-H", "newc"))
	return slices.Concat(archive, make([]byte, -len(archive)&3), initramfs)
}

// busybox is static, so it runs on the host too.
func busybox() string { return filepath.Join(guestRoot, "usr/bin/busybox") }
