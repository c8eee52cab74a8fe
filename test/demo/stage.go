package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

const (
	namespace = "default"
	host      = "127.0.0.1"
	imageName = "debian-bootc"
	patience  = time.Minute
)

type demo struct {
	dir, bin string
	cp       *harness.ControlPlane
	registry *fixture.Registry
	ports    []int32
	image    string
	stub     harness.Stub
	steps    int
	stops    []func()
}

func (d *demo) step(title string) {
	d.steps++
	fmt.Printf("\n%d. %s\n", d.steps, title)
}

// say prints a wrapped, indented paragraph.
func say(format string, args ...any) {
	line := "  "
	for word := range strings.FieldsSeq(fmt.Sprintf(format, args...)) {
		if len(line)+len(word) >= 88 {
			fmt.Println(line)
			line = "  "
		}
		line += " " + word
	}
	fmt.Println(line)
}

func (d *demo) stop() {
	for _, stop := range slices.Backward(d.stops) {
		stop()
	}
}

func await(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return harness.Await(ctx, check)
}

func (d *demo) startPlane() (err error) {
	d.step("Start a Kubernetes control plane and a registry, on loopback")
	if d.cp, err = harness.StartControlPlane(d.dir); err != nil {
		return err
	}
	d.registry = fixture.StartRegistry()
	d.stops = append(d.stops, func() { _ = d.cp.Stop() }, d.registry.Close)
	d.ports, err = harness.FreePorts(host, 3)
	return err
}

func (d *demo) portList() string { return fmt.Sprintf("%d,%d,%d", d.ports[0], d.ports[1], d.ports[2]) }

// startOperator sets the cluster up for nodes that reach it at that address. It gives their config.
func (d *demo) startOperator(ctx context.Context, address string) (config []byte, _ error) {
	if _, err := d.tec(ctx, "init", "--embedded", "--address", address, "--identity", filepath.Join(d.dir, "identity.txt"), "--ports", d.portList()); err != nil {
		return nil, err
	}
	operator, err := harness.StartProcess(filepath.Join(d.dir, "operator.log"), nil, filepath.Join(d.bin, "tec"),
		"operator", "--embedded", "--listen-host", host, "--kubeconfig", d.cp.Kubeconfig, "-n", namespace)
	if err != nil {
		return nil, err
	}
	d.stops = append(d.stops, operator.Kill)
	if err := await(ctx, func() (err error) { config, err = d.tec(ctx, "ignition"); return err }); err != nil {
		return nil, err
	}
	say(`"tec init" has set it up on the defaults, the operator runs, and "tec ignition" has made a join token. The key broker is at https://%s.`, harness.Address(address, d.ports[0]))
	return config, nil
}

func (d *demo) withSoftwareNodes(ctx context.Context, keep bool) error {
	d.image = d.registry.Push(imageName, fixture.Debian().Image(fixture.Debian().Kernel))
	config, err := d.startOperator(ctx, host)
	if err != nil {
		return err
	} else if d.stub, err = harness.ParseStub(config); err != nil {
		return err
	}
	for _, port := range d.ports {
		url := "https://" + harness.Address(host, port) + "/readyz"
		if err := await(ctx, func() error { _, err := harness.GetWith(ctx, &http.Client{Transport: d.stub}, url); return err }); err != nil {
			return err
		}
	}
	if err := d.story(ctx); err != nil || !keep {
		return err
	}
	return d.stayUp(ctx)
}

// shell is the tutorial's.
func (d *demo) shell(ctx context.Context) error {
	say(`This shell has KUBECONFIG, REGISTRY, PORTS and WORK. Leave it to stop everything.`)
	cmd := exec.CommandContext(context.WithoutCancel(ctx), "bash", "--norc")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), "PS1=playground$ ", "PATH="+d.bin+":"+os.Getenv("PATH"),
		"KUBECONFIG="+d.cp.Kubeconfig, "REGISTRY="+d.registry.Listener.Addr().String(), "PORTS="+d.portList(), "WORK="+d.dir)
	return cmd.Run()
}

func (d *demo) tec(ctx context.Context, args ...string) ([]byte, error) {
	return harness.Run(ctx, nil, nil, filepath.Join(d.bin, "tec"), append(args, "--kubeconfig", d.cp.Kubeconfig, "-n", namespace)...)
}

// awaitCondition reads obj, which holds conditions, until one has the reason.
func (d *demo) awaitCondition(
	ctx context.Context, obj client.Object, conditions *[]metav1.Condition, kind v1alpha1.ConditionType, reason v1alpha1.Reason,
) (found *metav1.Condition, err error) {
	err = await(ctx, func() error {
		if err := d.cp.Client.Get(ctx, client.ObjectKeyFromObject(obj), obj); err != nil {
			return err
		}
		if found = meta.FindStatusCondition(*conditions, string(kind)); found == nil || found.Reason != string(reason) {
			return fmt.Errorf("%s is %+v, not %s", kind, found, reason)
		}
		return nil
	})
	return found, err
}

type node struct {
	*harness.Node
	harness.Enrolment
}

// bootOf is a clean boot of a kernel.
func bootOf(kernel []byte) fixture.Log {
	return fixture.Debian().Log(kernel, fixture.Initramfs(kernel))
}

func (d *demo) newNode(ctx context.Context, kernel []byte) (n node, err error) {
	if n.Node, err = harness.NewNode(d.dir, filepath.Join(d.bin, "tec-agent")); err != nil {
		return n, err
	}
	d.stops = append(d.stops, n.PowerOff)
	if err := n.BootLogged(ctx, bootOf(kernel)); err != nil {
		return n, err
	}
	n.Enrolment, err = d.stub.Enrol(ctx)
	return n, err
}

// showOutcome prints the Machine's Attested condition, once it has the reason.
func (d *demo) showOutcome(ctx context.Context, n node, reason v1alpha1.Reason) error {
	m := &v1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.MachineName(n.ID), Namespace: namespace}}
	c, err := d.awaitCondition(ctx, m, &m.Status.Conditions, v1alpha1.Attested, reason)
	if err == nil {
		say("Its Machine says: Attested=%s, %s.", c.Status, c.Reason)
	}
	return err
}

// showRefusal insists that the attempt failed, and prints the node's console.
func (d *demo) showRefusal(ctx context.Context, n node, attempt error, reason v1alpha1.Reason) error {
	failed, ok := errors.AsType[*harness.RunError](attempt)
	if !ok {
		return errors.Join(errors.New("the node should have been refused"), attempt)
	}
	for line := range strings.Lines(failed.Stderr) {
		if strings.HasPrefix(line, "tec-agent:") {
			say("Its console says: %s", line)
		}
	}
	return d.showOutcome(ctx, n, reason)
}

func (d *demo) stayUp(ctx context.Context) error {
	d.step("Stay up, with the image approved again. Ctrl-C stops everything")
	if _, err := d.approve(ctx); err != nil {
		return err
	}
	fmt.Printf("\n   export KUBECONFIG=%s\n   bin/tec status -n %s\n   kubectl get tecm\n   tail -f %s\n", d.cp.Kubeconfig, namespace, filepath.Join(d.dir, "operator.log"))
	<-ctx.Done()
	return nil
}
