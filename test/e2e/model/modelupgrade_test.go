package model_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/e2e"
)

// oldPod is a broker of release 0.1.0. While it exists, every object must stay in format 1.
func (m *model) oldPod() *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: m.Meta("old-broker"), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "broker", Image: "tec:0.1.0"}}}}
	pod.Labels = component.Broker.Labels()
	return pod
}

// beginUpgrade has the operator find a fleet of that release. The steps that follow come before the migration, until one ends it.
func (m *model) beginUpgrade() {
	m.note("begin an upgrade")
	m.Create(m.oldPod())
	m.inheritNode()
	m.createImage()
	m.createCluster()
	m.inheritNode()
}

func (m *model) endUpgrade() {
	err := e2e.Plane.Client.Delete(m.Context(), m.oldPod())
	if m.Must(client.IgnoreNotFound(err)); err == nil {
		m.note("delete the last old pod")
	}
}

// inheritNode adds one as release 0.1.0 stored it, after it had sent an event log.
func (m *model) inheritNode() {
	n := e2e.Node{ID: fmt.Sprint("old-", m.seed, "-", len(m.nodes)), TPM: pick(m, m.tpms[:]...)}
	secret, machine, ak := m.Secret(n.ID), m.Machine(n.ID), m.AttestationKey("key-"+n.ID, n.ID, n.TPM)
	secret.Data = map[string][]byte{"root": kbs.NewDiskKey().Resource()}
	machine.Finalizers, machine.Annotations = []string{v1alpha1.MachineFinalizer}, map[string]string{v1alpha1.Group + "/event-log-since": "2026-01-01T00:00:00Z"}
	m.Create(secret)
	m.add(machine)
	m.Create(ak)
	m.nodes, m.disks[n.ID], m.records[machine.UID] = append(m.nodes, n), string(secret.Data["root"]), record{proven: withLog}
	m.orphaned[e2e.NameOf(secret)] = true // its Machine may go before any operator has seen it
}
