package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func (d *demo) kubectl(ctx context.Context, stdin []byte, args ...string) ([]byte, error) {
	return harness.Run(ctx, []string{"KUBECONFIG=" + d.cp.Kubeconfig}, stdin, "kubectl", args...)
}

func (d *demo) apiPort() string { return fixture.Must(url.Parse(d.cp.Config.Host)).Port() }

// enforce turns joining on, for nodes that reach this machine at that address.
func (d *demo) enforce(ctx context.Context, address string) error {
	manifests, err := harness.Run(ctx, nil, nil, filepath.Join(d.bin, "tec"), "manifests", "--nodes", "-n", namespace)
	if err != nil {
		return err
	} else if _, err := d.kubectl(ctx, manifests, "apply", "-f", "-"); err != nil {
		return err
	}
	patch := fmt.Sprintf(`{"spec":{"nodes":{"mode":"Enforce","apiServer":"https://%s:%s"}}}`, address, d.apiPort())
	_, err = d.kubectl(ctx, nil, "patch", "-n", namespace, "tecluster/trusted-execution-cluster", "--type=merge", "-p", patch)
	say("spec.nodes.mode is now Enforce: only attested nodes may join.")
	return err
}

// join has a software node do what a kubelet would, with kubectl in the kubelet's place.
func (d *demo) join(ctx context.Context, n node) error {
	if err := errors.Join(d.enforce(ctx, host), n.ReportVolume(ctx), n.LeaveInitramfs(ctx, n.Volume())); err != nil {
		return err
	}
	agent := func(args ...string) error { _, err := harness.Run(ctx, n.Env, nil, n.Agent(), args...); return err }
	if err := await(ctx, func() error { return agent("kubeconfig", "--node", "worker", n.Dir) }); err != nil {
		return err
	}
	failed, ok := errors.AsType[*harness.RunError](agent("kubelet-credential", "--node", "worker"))
	if !ok || !strings.Contains(failed.Stderr, "Nobody vouches") {
		return errors.New("a join token alone was not refused for want of a voucher")
	}
	line, _, _ := strings.Cut(failed.Stderr, "\n")
	say("The node has left its initramfs, and asks for a kubelet's certificate. Its console says: %s", line)
	out, err := d.tec(ctx, "approve", "--join", n.ID, "--yes")
	if err != nil {
		return err
	}
	say(`"tec approve --join" says: %s`, out)
	registration := `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "worker"}, "spec": {"taints": [{"key": "` + v1alpha1.UnattestedTaint + `", "effect": "NoSchedule"}]}}`
	if err := await(ctx, func() error {
		_, err := harness.Run(ctx, n.Env, []byte(registration), "kubectl", "--kubeconfig", filepath.Join(n.Dir, "kubelet.conf"), "create", "--validate=false", "-f", "-")
		return err
	}); err != nil {
		return err
	}
	say("It quotes over its CSR, the operator approves that, and the cluster signs it. kubectl stands in for the kubelet, and registers the Node with that certificate.")
	return d.showNode(ctx, v1alpha1.NodePassing)
}

// showNode prints the cluster's one Node, once it has that state.
func (d *demo) showNode(ctx context.Context, state v1alpha1.NodeState) error {
	return await(ctx, func() error {
		var nodes corev1.NodeList
		if err := d.cp.Client.List(ctx, &nodes, client.MatchingLabels{v1alpha1.NodeStateLabel: string(state)}); err != nil || len(nodes.Items) != 1 {
			return errors.Join(err, fmt.Errorf("no Node is %s", state))
		}
		taint := "no taint of ours"
		for _, t := range nodes.Items[0].Spec.Taints {
			if t.Key == v1alpha1.UnattestedTaint {
				taint = "the taint " + t.ToString()
			}
		}
		say("The Node %s is labelled %s, and has %s.", nodes.Items[0].Name, state, taint)
		return nil
	})
}

// joinReference lets the reference node in, and waits for its own kubelet to say that it is ready.
func (d *demo) joinReference(ctx context.Context) error {
	var machines v1alpha1.MachineList
	if err := d.cp.Client.List(ctx, &machines); err != nil {
		return err
	} else if _, err := d.tec(ctx, "approve", "--join", machines.Items[0].Name, "--yes"); err != nil {
		return err
	}
	say(`"tec approve --join" has vouched for its TPM. It holds no bootstrap token.`)
	limited, cancel := context.WithTimeout(ctx, bootLimit)
	defer cancel()
	if err := harness.Await(limited, func() error {
		_, err := d.kubectl(limited, nil, "wait", "nodes", "--all", "--for=condition=Ready")
		if err != nil {
			time.Sleep(2 * time.Second)
		}
		return err
	}); err != nil {
		return err
	} else if err := d.showNode(ctx, v1alpha1.NodePassing); err != nil {
		return err
	}
	out, err := d.kubectl(ctx, nil, "get", "nodes")
	fmt.Printf("\n$ kubectl get nodes\n%s", out)
	return err
}
