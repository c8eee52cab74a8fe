//go:build vm

package vm

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/test/fixture"
)

// TestReferenceNode types the tutorial's commands into the shell that its first one starts.
func TestReferenceNode(t *testing.T) {
	t.Parallel()
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(read(fixture.Root(), "docs/tutorial.md")), -1)
	shell := startConsole(t, 3*bootLimit, fixture.Root(), "sh", "-c", blocks[0][1]) // it boots three times
	start := func(commands string) { shell.enter("{ " + commands + "\n}; echo step $((1)) is done") }
	const done, quitQEMU = `step 1 is done`, "\x01x"
	shell.enter("set -e")
	boots := 0
	for _, block := range blocks[1 : len(blocks)-1] {
		if start(block[1]); strings.Contains(block[1], "qemu.sh") {
			boots++
			want := fmt.Sprintf("for boot %d of its state volume. / is on /dev/mapper/root and /var on /dev/mapper/state. containerd is active; Kubernetes v", boots)
			if got := shell.expect(`(node: version[^\r\n]*|the boot has stopped.*|Failed to start[^\r\n]*)\r*\n`); !strings.Contains(got, want) {
				t.Fatal(got)
			}
			if got := shell.expect(`node: (kexec[^\r\n]*)\r*\n`); got != "kexec_load_disabled is 1, hibernation [disabled], and soft reboots are masked." {
				t.Error(got)
			}
			fixture.Check(shell.Type(quitQEMU))
		}
		shell.expect("(" + done + ")")
	}
	if boots != 2 {
		t.Errorf("The tutorial has %d boots.", boots)
	}
	start(`kubectl get tecm -o jsonpath='{..status.verifiedRoot}, {..proven.verifiedRoot}, {..state.volume}'; echo ", $(cat "$WORK/node/system/roothash")"`)
	if got := strings.Split(shell.expect(`(?s)^\s*(.*?)\s*`+done), ", "); got[0] != "roothash="+got[3] || got[1] != "true" || len(got[2]) != 64 {
		t.Errorf("The Machine has %q.", got)
	}

	start(`seq 300000 >"$WORK/used"; node/install.sh "$WORK/node/system" "$WORK/used" || true`)
	shell.expect(`(holds data)(?s:.*)` + done)

	// EROFS ignores its first kilobyte, so only dm-verity can object.
	start(`printf x | dd of="$WORK/node1.raw" bs=1 seek=$((513 << 20)) conv=notrunc; node/qemu.sh "$WORK/node1.raw"`)
	if got := shell.expect(`(node: version|Kernel panic[^\r\n]*dm-verity)`); got == "node: version" {
		t.Error("A changed system partition has started.")
	}
	fixture.Check(shell.Type(quitQEMU))
	shell.expect("(" + done + ")")
	shell.enter(blocks[len(blocks)-1][1])
	shell.expectEnd(`demo: `)
}
