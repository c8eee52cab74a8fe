//go:build vm

package vm

import (
	"crypto/rand"
	"strings"
	"testing"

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
	n := newNode(c, way.variables())
	data := rand.Text()
	reference := push(way.image(oldSystem()))
	c.approve(t, "old", reference)
	image := pull(reference)

	enrolled := t.Run("enrol", func(t *testing.T) {
		screen := n.boot(t, way.install(image, change{}), settings{
			"pin-config": c.enrol(t).RawConfig, "sector-size": way.sectorSize(),
			"data": data, "luks-uuid": luksUUID, "root-uuid": rootUUID,
		})
		// The agent may be refused once while its attestation key is being bound.
		if result := screen.expect(`guest: (\w+)\r*\n`); result != "provisioned" {
			t.Fatalf("The first boot %s.", result)
		}
		if strings.Contains(string(read(n.dir, "root.img")), data) {
			t.Error("The data is on the disk in the clear.")
		}
		c.expectRelease(t, "old")
	})
	if !enrolled {
		return
	}

	readsData := func(t *testing.T, image files, given settings) *console {
		screen := n.boot(t, way.install(image, change{}), given)
		if got := screen.expectOutcome("guest: data "); got != data {
			t.Errorf("The guest read %q, not %q.", got, data)
		}
		want := fixture.Boot{11: way.pcr11(image)}.PCR(11).String()
		if got := screen.expectOutcome("guest: PCR 11 "); !strings.EqualFold(got, want) {
			t.Errorf("PCR 11 on the real root is %s, not %s.", got, want)
		}
		return screen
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
		screen.enter("")
		screen.expect(`(# )`)
		screen.enter("ask-again")
		isRefused(t, screen, v1alpha1.ReasonBootPhase)
		screen.expectOutcome("guest: asking again exits 1")
	})
}
