package model_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/admin"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/install/manifests"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/policy/membership"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// debian is the one image that proves an initramfs, which joining needs.
const debian = "debian"

// theNodes belong to no namespace, so one sequence has them at a time. The others skip the steps of joining.
var theNodes sync.Mutex

func (m *model) takeNodes() (giveBack func()) {
	if m.joins = *joining && theNodes.TryLock(); !m.joins {
		return func() {}
	}
	for _, object := range fixture.Must(manifests.For(m.Namespace, "")).Nodes {
		m.Must(e2e.Plane.Client.Apply(m.Context(), client.ApplyConfigurationFromUnstructured(object), client.ForceOwnership))
	}
	operator := fixture.Must(m.Target(component.OperatorName, nil).NewClient("probe"))
	m.Await(func() error { return manifests.FindNodePolicies(m.Context(), operator) })
	return func() {
		defer theNodes.Unlock()
		m.kill()
		m.Must(e2e.Plane.Client.DeleteAllOf(m.Context(), &corev1.Node{}))
		m.Must(e2e.Plane.Client.DeleteAllOf(m.Context(), &certificatesv1.CertificateSigningRequest{}))
	}
}

func (m *model) deleteDebian() { m.remove(m.Image(debian, ""), m.anyCascade()) }

// ask is a running node's heartbeat or, with a name, its request to be that Node.
func (m *model) ask(broker int, n e2e.Node, volume fixture.Digest, name string, wait time.Duration) error {
	request := kbs.NodeRequest{Machine: n.ID, VolumeEvents: []string{volume.String()}}
	if name != "" {
		request.CSR, _ = e2e.SigningRequest(name, nil)
	}
	ctx, cancel := context.WithTimeout(m.Context(), wait)
	defer cancel()
	c := fixture.Must(agent.NewClient(m.secure[broker]))
	defer c.Close()
	_, err := c.Running(ctx, n.TPM.Running(volume), request)
	return err
}

func (m *model) join() { m.joinAs(m.rand.IntN(2) == 0) }

// joinAs has a node boot Debian and ask to be a Node, after four that must never pass. If it is calm, the operator finishes first.
func (m *model) joinAs(calm bool) {
	broker, name := m.rand.IntN(len(m.brokers)), pick(m, "p", "q")
	n, ok := m.anyNode()
	if !ok || !m.joins {
		return
	}
	m.add(m.Image(debian, e2e.DebianImage()))
	wait := time.Second // the operator may be down
	if calm {
		wait = time.Minute
		m.converge()
	}
	err := m.unlock(m.brokers[broker], n, withInitramfs)
	volume := fixture.Sum(n.ID)
	if err == nil {
		err = harness.ReportVolume(m.Context(), withInitramfs.booted(n).TPM, pin.Settings{Servers: m.secure[broker:], Path: kbs.ResourcePath(n.ID)}, volume)
	}
	if m.note("boot %s with Debian at broker %d: %v", n.ID, broker, err); err != nil {
		return
	}
	own := withInitramfs.booted(n)
	if !m.vouched[n.ID] && m.ask(broker, own, volume, name, wait) == nil {
		m.Fatalf("%s has a certificate on nobody's word", n.ID)
	}
	if change, err := admin.ApproveJoin(m.Context(), m.admin, n.ID, ""); err == nil {
		m.vouched[n.ID] = true
		m.note("vouch for it: %v", change.Apply(m.Context()))
	}
	if m.ask(broker, withInitramfs.booted(m.thief(n)), volume, "", wait) == nil || m.ask(broker, own, fixture.Sum("another volume"), "", wait) == nil ||
		m.ask(broker, n.Logged(debianLog().WithArguments("init=/bin/sh")), volume, "", wait) == nil {
		m.Fatalf("another TPM, disk or boot has passed as %s", n.ID)
	}
	err = m.ask(broker, own, volume, name, wait)
	if m.note("join as %s: %v", name, err); err != nil {
		return
	} else if !m.vouched[n.ID] {
		m.Fatalf("%s has a certificate on nobody's word", n.ID)
	}
	certified.Add(1)
	m.Must(client.IgnoreAlreadyExists(e2e.Plane.Client.Create(m.Context(), e2e.NodeNamed(name, e2e.StartingTaint))))
}

// checkMembers says which Node is not yet marked as it must be. One that should pass sends a heartbeat.
func (m *model) checkMembers() (errs error) {
	if !m.joins {
		return nil
	}
	// An API server that has just started may not know the policies' parameter yet. Until it does, no CSR can be approved.
	if err := e2e.Plane.Client.Create(m.Context(), e2e.NodeNamed("probe"), client.DryRunAll); err != nil {
		return err
	}
	var nodes corev1.NodeList
	m.Must(e2e.Plane.Client.List(m.Context(), &nodes))
	active := fleet.Active(m.clusters())
	for _, node := range nodes.Items {
		state, attested := node.Labels[v1alpha1.NodeStateLabel], node.Labels[v1alpha1.AttestedLabel] != ""
		n, inOrder := m.nodeNamed(node.Name)
		attests := active != nil && active.Spec.Nodes.Mode != ""
		passes := attests && inOrder && m.serves(withInitramfs)
		if passes && state != string(v1alpha1.NodePassing) {
			_ = m.ask(0, withInitramfs.booted(n), fixture.Sum(n.ID), "", time.Minute) // the labels show whether it was heard
		}
		if (state != "") != attests || (state == string(v1alpha1.NodePassing)) != passes || attested != passes || (passes && slices.ContainsFunc(node.Spec.Taints, membership.IsOurs)) {
			errs = errors.Join(errs, fmt.Errorf("the Node %s has %v and %v, and passes: %t", node.Name, node.Labels, node.Spec.Taints, passes))
		}
	}
	return errs
}

// nodeNamed gives the node of the oldest Machine that has that name, and whether that is in order.
func (m *model) nodeNamed(name string) (e2e.Node, bool) {
	var holder *v1alpha1.Machine
	for _, machine := range e2e.List(m.Env, &v1alpha1.MachineList{}).Items {
		if machine.State().Node == name && (holder == nil || v1alpha1.Older(&machine, holder) < 0) {
			holder = &machine
		}
	}
	if holder == nil || m.records[holder.UID].revoked || len(m.KeysOf(holder.Spec.ID)) == 0 {
		return e2e.Node{}, false
	}
	return m.nodes[slices.IndexFunc(m.nodes, func(n e2e.Node) bool { return n.ID == holder.Spec.ID })], true
}
