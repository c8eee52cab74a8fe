//go:build vm

package vm

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

const (
	loopback = "127.0.0.1"
	// serversInGuest is where a guest finds the ports that the operator has on loopback.
	serversInGuest = "10.0.2.100"
)

// cluster is a namespace as "tec init" sets it up, with an operator.
type cluster struct {
	namespace, identity, log string
	// ports are the broker's, the registration server's and the key registration server's.
	ports []int32
}

func newCluster(t *testing.T) *cluster {
	dir := scratch()
	c := &cluster{
		namespace: "vm-" + strings.ToLower(rand.Text()[:8]), identity: filepath.Join(dir, "identity.txt"), log: filepath.Join(dir, "operator.log"),
		ports: fixture.Must(harness.FreePorts(loopback, 3)),
	}
	fixture.Must(c.tec(t, "init", "--embedded", "--address", serversInGuest, "--identity", c.identity, "--ports", fmt.Sprintf("%d,%d,%d", c.ports[0], c.ports[1], c.ports[2])))
	operator := fixture.Must(harness.StartProcess(c.log, nil, filepath.Join(binDir, "tec"),
		"operator", "--embedded", "--listen-host", loopback, "--kubeconfig", cp.Kubeconfig, "-n", c.namespace))
	t.Cleanup(func() {
		operator.Kill()
		if t.Failed() {
			t.Logf("The operator's log:\n%s", read(c.log))
		}
	})
	return c
}

func (c *cluster) tec(t *testing.T, args ...string) ([]byte, error) {
	return harness.Run(t.Context(), nil, nil, filepath.Join(binDir, "tec"), append(args, "--kubeconfig", cp.Kubeconfig, "-n", c.namespace)...)
}

// stub is what "tec ignition" prints for a node with these volumes.
func (c *cluster) stub(t *testing.T, volumes ...string) (config []byte) {
	args := []string{"ignition"}
	for _, v := range volumes {
		args = append(args, "--volume", v)
	}
	patience.Await(t, func() (err error) { config, err = c.tec(t, args...); return err })
	return config
}

// expectVolume checks that PCR 15 holds the identity that the Machine has on record, and nothing else.
func (c *cluster) expectVolume(t *testing.T, pcr15 string) {
	t.Helper()
	var machines v1alpha1.MachineList
	fixture.Check(cp.Client.List(t.Context(), &machines, client.InNamespace(c.namespace)))
	identity := fixture.Must(hex.DecodeString(string(machines.Items[0].State().Volume)))
	if want := sha256.Sum256(append(make([]byte, sha256.Size), identity...)); !strings.EqualFold(pcr15, hex.EncodeToString(want[:])) {
		t.Errorf("PCR 15 is %s, and the Machine's volume is %x.", pcr15, identity)
	}
}

func (c *cluster) approve(t *testing.T, name, reference string) {
	t.Helper()
	image := &v1alpha1.ApprovedImage{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: c.namespace},
		Spec:       v1alpha1.ApprovedImageSpec{Image: reference},
	}
	fixture.Check(cp.Client.Create(t.Context(), image))
	patience.Await(t, func() error {
		fixture.Check(cp.Client.Get(t.Context(), client.ObjectKeyFromObject(image), image))
		return hasReason(image.Status.Conditions, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)
	})
}

// awaitMachine waits until the cluster's one Machine passes a check.
func (c *cluster) awaitMachine(t *testing.T, check func(v1alpha1.MachineStatus) error) {
	t.Helper()
	patience.Await(t, func() error {
		var machines v1alpha1.MachineList
		fixture.Check(cp.Client.List(t.Context(), &machines, client.InNamespace(c.namespace)))
		if len(machines.Items) != 1 {
			return fmt.Errorf("there are %d Machines", len(machines.Items))
		}
		return check(machines.Items[0].Status)
	})
}

func (c *cluster) expectRelease(t *testing.T, image string) {
	t.Helper()
	c.awaitMachine(t, func(status v1alpha1.MachineStatus) error {
		if status.Image != image {
			return fmt.Errorf("the Machine's image is %q, not %q", status.Image, image)
		}
		return hasReason(status.Conditions, v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
	})
}

// expectRefusal checks the Machine's reason, and that its message is what the node's console showed.
func (c *cluster) expectRefusal(t *testing.T, reason v1alpha1.Reason, onConsole string) {
	t.Helper()
	t.Log(onConsole)
	c.awaitMachine(t, func(status v1alpha1.MachineStatus) error {
		if err := hasReason(status.Conditions, v1alpha1.Attested, reason); err != nil {
			return err
		}
		attested := meta.FindStatusCondition(status.Conditions, string(v1alpha1.Attested))
		if attested.Status != metav1.ConditionFalse || attested.Message == "" || !strings.Contains(onConsole, attested.Message) {
			return fmt.Errorf("the Machine says %+v, and the console %q", attested, onConsole)
		}
		return nil
	})
}

// expectRescue checks that the identity alone opens the node's disk.
func (c *cluster) expectRescue(t *testing.T, n *node) {
	t.Helper()
	// A copy, since QEMU has a lock on the disk.
	disk := write(t.TempDir(), "root.img", read(n.dir, "root.img"))
	passphrase, err := harness.Run(t.Context(), nil, nil, filepath.Join(binDir, "tec"), "rescue", "--identity", c.identity, "--device", disk)
	if err == nil {
		_, err = harness.Run(t.Context(), nil, passphrase, "cryptsetup", "open", "--test-passphrase", "--key-file", "-", disk)
	}
	if err != nil {
		t.Errorf("The disk has no recovery copy that opens it: %v", err)
	}
}

func hasReason(conditions []metav1.Condition, kind v1alpha1.ConditionType, reason v1alpha1.Reason) error {
	if found := meta.FindStatusCondition(conditions, string(kind)); found == nil || found.Reason != string(reason) {
		return fmt.Errorf("%s is %+v, not %s", kind, found, reason)
	}
	return nil
}
