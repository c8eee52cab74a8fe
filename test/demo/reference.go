package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/harness"
)

const (
	// bootLimit ends a guest that hangs.
	bootLimit = 15 * time.Minute
	nodeIsUp  = `(node: version[^\r\n]*)\r*\n`
)

func (d *demo) withReferenceNode(ctx context.Context) error {
	config, err := d.startOperator(ctx, harness.HostInGuest)
	if err != nil {
		return err
	} else if err := d.enforce(ctx, harness.HostInGuest); err != nil {
		return err
	}
	built, disk, stub := filepath.Join(d.dir, "node"), filepath.Join(d.dir, "disk.raw"), filepath.Join(d.dir, "enrol.ign")
	var screen *harness.Console
	run := func(program string, args ...string) func() error {
		return func() error { _, err := harness.Run(ctx, nil, nil, program, args...); return err }
	}
	build := func(version string) func() error {
		return run("make", "node-image", "DIST="+d.dir, "VERSION="+version, "FILES=test/demo/files", "IMAGE="+d.registry.Listener.Addr().String()+"/node:"+version)
	}
	approve := func(version string) func() error {
		return func() error {
			out, err := d.tec(ctx, "approve", "--name", "node-"+version, d.registry.Listener.Addr().String()+"/node:"+version)
			_, verdict, _ := strings.Cut(string(out), "\n")
			say(`"tec approve" says: %s`, verdict)
			return err
		}
	}
	powerOn := func() (err error) {
		limited, cancel := context.WithTimeout(ctx, bootLimit) //nolint:gosec // called among the stops
		d.stops = append(d.stops, cancel)
		if screen, err = harness.StartConsole(limited, "", []string{"PORTS=" + d.portList() + "," + d.apiPort()}, "node/qemu.sh", disk); err == nil {
			d.stops = append(d.stops, screen.Stop)
		}
		return err
	}
	powerOff := func() error {
		err := screen.Type("\x01x")
		_, unread := screen.Rest()
		return errors.Join(err, unread)
	}
	shows := func(pattern string) func() error {
		return func() error {
			line, err := screen.Expect(pattern)
			if err != nil {
				return fmt.Errorf("%w:\n%s", err, screen.Seen())
			}
			say("Its console says: %s", line)
			return nil
		}
	}
	recorded := func(attested metav1.ConditionStatus, image string) func() error {
		return func() error { return await(ctx, func() error { return d.showMachine(ctx, attested, image) }) }
	}
	for _, step := range []struct {
		title string
		parts []func() error
	}{
		{"Build the reference node, and approve its image", []func() error{build("1"), approve("1")}},
		{"It boots under QEMU with Secure Boot, enrols, and encrypts its state volume", []func() error{
			func() error {
				return errors.Join(os.Rename(filepath.Join(built, "disk.raw"), disk), os.WriteFile(stub, config, 0o600))
			},
			run("mcopy", "-i", disk+"@@1M", stub, "::"), powerOn, shows(`(tec-agent: enrolled[^\r\n]*)\r*\n`), shows(nodeIsUp), recorded(metav1.ConditionTrue, "node-1"),
		}},
		{"It reboots, and gets its key again", []func() error{powerOff, powerOn, shows(nodeIsUp)}},
		{"It is updated to a version that nobody has approved, and is refused", []func() error{
			powerOff, build("2"), run("node/install.sh", filepath.Join(built, "system"), disk),
			powerOn, shows(`(tec-agent: [^\r\n]*refused \(401[^\r\n]*)\r*\n`), recorded(metav1.ConditionFalse, "node-1"),
		}},
		{"That version is approved, and the boot that was waiting goes on", []func() error{approve("2"), shows(nodeIsUp), recorded(metav1.ConditionTrue, "node-2")}},
		{"Its kubelet joins the cluster", []func() error{func() error {
			go screen.Rest() //nolint:errcheck // a console that nobody reads would stop the guest
			if err := d.joinReference(ctx); err != nil {
				return fmt.Errorf("%w:\n%s", err, screen.Seen())
			}
			return nil
		}}},
	} {
		d.step(step.title)
		for _, part := range step.parts {
			if err := part(); err != nil {
				return err
			}
		}
	}
	return nil
}

// showMachine prints the cluster's one Machine, if it has that outcome and that last image.
func (d *demo) showMachine(ctx context.Context, attested metav1.ConditionStatus, image string) error {
	var all v1alpha1.MachineList
	if err := d.cp.Client.List(ctx, &all); err != nil || len(all.Items) != 1 {
		return errors.Join(err, fmt.Errorf("there are %d Machines", len(all.Items)))
	}
	m := all.Items[0]
	c := meta.FindStatusCondition(m.Status.Conditions, string(v1alpha1.Attested))
	if c == nil || m.Status.Image != image || c.Status != attested {
		return fmt.Errorf("the Machine has the image %q, and says %+v", m.Status.Image, c)
	}
	say("Its Machine says: Attested=%s, %s. It last got its key on %s, with the verified root %.21s… and the volume %.12s….",
		c.Status, c.Reason, image, m.Status.VerifiedRoot, m.State().Volume)
	return nil
}
