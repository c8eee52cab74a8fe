//go:build vm

package vm

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestGRUB(t *testing.T) { testLife(t, grub{}) }
func TestUKI(t *testing.T)  { testLife(t, uki{}) }

// testLife takes one node through its life, a boot to each subtest. Any of them
// can run with "enrol" alone before it, and the last with "update" too.
func testLife(t *testing.T, way chain) {
	t.Parallel()
	c := newCluster(t)
	n := newNode(c, amd64, way.variables())
	data := rand.Text()
	reference := push(way.image(oldSystem()))
	c.approve(t, "old", reference)
	image := pull(reference)

	installing, given, volumes := way.firstBoot(t, c, data)
	expectRoot := func(t *testing.T, screen *console, image files) *console {
		// The agent may be refused once while its attestation key is being bound.
		if got := screen.expect(`guest: ([^\r\n]*)\r*\n`); got != "data "+data+" on "+volumes {
			t.Fatalf("The guest says %q, and should have read %q on %s.", got, data, volumes)
		}
		want := fixture.Boot{11: way.pcr11(image)}.PCR(11).String()
		if got := screen.expectOutcome("guest: PCR 11 "); !strings.EqualFold(got, want) {
			t.Errorf("PCR 11 on the real root is %s, not %s.", got, want)
		}
		c.expectVolume(t, screen.expectOutcome("guest: PCR 15 "))
		return screen
	}
	enrolled := t.Run("enrol", func(t *testing.T) {
		expectRoot(t, n.boot(t, way.install(image, installing), given), image)
		if strings.Contains(string(read(n.dir, "root.img")), data) {
			t.Error("The data is on the disk in the clear.")
		}
		c.expectRelease(t, "old")
	})
	if !enrolled {
		return
	}

	readsData := func(t *testing.T, image files, given settings) *console {
		return expectRoot(t, n.boot(t, way.install(image, change{}), given), image)
	}
	isRefused := func(t *testing.T, screen *console, reason v1alpha1.Reason) {
		c.expectRefusal(t, reason, screen.expectOutcome("tec-agent: "))
	}

	t.Run("reboot", func(t *testing.T) {
		screen := readsData(t, image, settings{"ask-again": "yes"})
		isRefused(t, screen, v1alpha1.ReasonBootPhase)
		screen.expectOutcome("guest: asking again exits 1")
		c.expectRescue(t, n)
	})
	// No backup is taken, so the new key is offered only for the sake of its recovery copy.
	t.Run("rotation", func(t *testing.T) {
		fixture.Must(c.tec(t, "rotate", "--all"))
		c.awaitMachine(t, func(status v1alpha1.MachineStatus) error {
			return hasReason(status.Conditions, v1alpha1.KeyRotated, v1alpha1.ReasonAwaitingNode)
		})
		readsData(t, image, nil)
		c.awaitMachine(t, func(status v1alpha1.MachineStatus) error {
			return hasReason(status.Conditions, v1alpha1.KeyRotated, v1alpha1.ReasonRotated)
		})
		c.expectRescue(t, n)
	})
	t.Run("after rotation", func(t *testing.T) { readsData(t, image, nil) })
	t.Run("changed initramfs", func(t *testing.T) {
		isRefused(t, n.boot(t, way.install(image, change{initramfs: true}), nil), v1alpha1.ReasonInitramfsNotApproved)
	})
	t.Run("changed command line", func(t *testing.T) {
		isRefused(t, n.boot(t, way.install(image, change{argument: "init=/bin/sh"}), nil), v1alpha1.ReasonCommandLineNotAllowed)
	})
	t.Run("emergency", func(t *testing.T) {
		screen := n.boot(t, way.install(image, change{}), settings{"emergency": "yes"})
		screen.expect(stopped)
		screen.enter("")
		screen.enter("ask-again")
		screen.expectEnd(`guest: |Control-D|# `)
	})
	if _, ok := way.(grub); ok {
		testAttacks(t, c, n, image)
	}
	t.Run("unapproved kernel", func(t *testing.T) {
		isRefused(t, n.boot(t, way.install(way.image(newSystem()), change{}), nil), v1alpha1.ReasonKernelNotApproved)
	})
	var updated files
	t.Run("update", func(t *testing.T) {
		reference := push(way.image(newSystem()))
		c.approve(t, "new", reference)
		updated = pull(reference)
		readsData(t, updated, nil)
		c.expectRelease(t, "new")
	})
	// The new system was built with a shell.
	t.Run("emergency shell", func(t *testing.T) {
		screen := n.boot(t, way.install(updated, change{}), settings{"emergency": "yes"})
		screen.expect(`(Control-D to continue)`)
		screen.enterUntil(`(# )`)
		screen.enter("ask-again")
		isRefused(t, screen, v1alpha1.ReasonBootPhase)
		screen.expectOutcome("guest: asking again exits 1")
	})
}

// This node also has a static address, which only its first boot is told.
func TestFirstBootWaitsForItsImage(t *testing.T) {
	t.Parallel()
	c, way, data := newCluster(t), grub{}, rand.Text()
	n, image := newNode(c, amd64, way.variables()), way.image(oldSystem())
	c.approve(t, "other", push(way.image(newSystem())))
	enrolled := t.Run("enrol", func(t *testing.T) {
		installing, given, _ := way.firstBoot(t, c, data)
		installing.argument = "net.ifnames=0 ip=10.0.2.50::10.0.2.2:255.255.255.0::eth0:none"
		screen := n.boot(t, way.install(image, installing), given)
		const refusal = `(tec-agent: [^\r\n]*Approve the image[^\r\n]*)\r*\n`
		c.expectRefusal(t, v1alpha1.ReasonKernelNotApproved, screen.expect(refusal))
		for began := time.Now(); time.Since(began) < 5*time.Minute; {
			screen.expect(refusal)
		}
		c.approve(t, "own", push(image))
		screen.expect(`guest: (data ` + data + `)`)
		c.expectRelease(t, "own")
	})
	if enrolled {
		t.Run("reboot with no DHCP", func(t *testing.T) {
			screen := n.boot(t, way.install(image, change{argument: "net.ifnames=0 ip=[fe80::9]:::64::eth0:none"}), nil)
			screen.expect(`(the one that it enrolled with: \[10.0.2.50/24\])`)
			// network-legacy does not go on from such a link, so this ends with the key.
			c.awaitMachine(t, func(status v1alpha1.MachineStatus) error {
				if boots := status.RecentBoots; boots[len(boots)-1].ID == boots[0].ID || boots[len(boots)-1].Reason != v1alpha1.ReasonKeyReleased {
					return fmt.Errorf("its boots are %v", boots)
				}
				return nil
			})
		})
	}
}

func TestChainloadedUKI(t *testing.T) {
	t.Parallel()
	c, way, data := newCluster(t), chainloaded{}, rand.Text()
	n, image := newNode(c, amd64, way.variables()), way.image(oldSystem())
	c.approve(t, "own", push(image))
	installing, given, _ := way.firstBoot(t, c, data)
	n.boot(t, way.install(image, installing), given).expect(`guest: (data ` + data + `)`)
	c.expectRelease(t, "own")
}
