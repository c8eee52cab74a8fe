package e2e

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// world is what one worker's sequences share. Each leaves the namespace empty.
type world struct {
	*env
	reference string
	coOwner   metav1.OwnerReference
	tpms      [2]*fixture.SoftTPM
}

func pick[T any](m *model, from ...T) T { return from[m.rand.IntN(len(from))] }

func (m *model) step() {
	pick(m,
		m.createCluster, m.createCluster, m.deleteCluster, m.deleteCluster,
		m.createImage, m.createImage, m.createImage, m.deleteImage,
		m.createMachine, m.createMachine, m.createKey, m.createKey, m.enrolNode, m.enrolNode, m.deleteMachine, m.deleteKey,
		m.deleteChild, m.kill, m.start, m.start, m.failSomeWrites, m.delayWatch, m.heal,
		m.wait, m.wait, m.wait, m.wait, m.converge,
	)()
}

func (m *model) wait() {
	d := time.Duration(m.rand.IntN(200)) * time.Millisecond
	m.note("wait %s", d)
	time.Sleep(d)
}

func (m *model) failSomeWrites() {
	percent := pick(m, 20, 50, 100)
	m.note("fail %d%% of the operator's writes", percent)
	m.faults.set(percent)
}

func (m *model) delayWatch() {
	resource := pick(m, "trustedexecutionclusters", "approvedimages", "machines", "attestationkeys", "secrets", "configmaps")
	m.note("delay the operator's watch of %s", resource)
	m.releases = append(m.releases, m.operator.Hold(resource))
}

// uninstalling reports whether an object made now may be taken by an uninstall.
func (m *model) uninstalling() bool {
	for _, c := range list(m.env, &v1alpha1.TrustedExecutionClusterList{}).Items {
		if m.sweeps[c.UID] {
			return true
		}
	}
	return false
}

func (m *model) add(obj client.Object) {
	f := stays
	if m.uninstalling() && kube.KindOf(obj) != v1alpha1.ClusterKind {
		f = either
	}
	err := cp.Client.Create(m.ctx, obj)
	if m.note("create %s: %v", nameOf(obj), err); !apierrors.IsAlreadyExists(err) {
		m.must(err)
		m.expect[obj.GetUID()] = &expectation{nameOf(obj), f}
	}
}

// remove deletes obj exactly as it was read, and reports whether it did.
func (m *model) remove(obj client.Object, cascade client.PropagationPolicy) bool {
	for {
		if err := m.read(obj); apierrors.IsNotFound(err) || obj.GetDeletionTimestamp() != nil {
			return false
		}
		err := cp.Client.Delete(m.ctx, obj, cascade, client.Preconditions{ResourceVersion: new(obj.GetResourceVersion())})
		if !apierrors.IsConflict(err) {
			m.must(client.IgnoreNotFound(err))
			m.note("delete %s, %s; it had the finalizers %v", nameOf(obj), cascade, obj.GetFinalizers())
			m.expect[obj.GetUID()] = &expectation{nameOf(obj), goes}
			return true
		}
	}
}

func (m *model) anyCascade() client.PropagationPolicy { return pick(m, background, foreground, orphan) }

func (m *model) anyCluster() *kube.Cluster {
	return &kube.Cluster{ObjectMeta: m.meta(pick(m, "one", "one", "one", "another")), Spec: m.cluster.Spec}
}

func (m *model) createCluster() { m.add(m.anyCluster()) }

func (m *model) deleteCluster() { m.removeCluster(m.anyCluster(), m.anyCascade()) }

func (m *model) removeCluster(c *kube.Cluster, cascade client.PropagationPolicy) {
	before := m.inventory()
	if !m.remove(c, cascade) || !kube.Claimed(c) {
		return
	}
	certain := c.Status.Established && !m.traceLost
	if cascade == orphan {
		for _, name := range fixedChildren {
			m.orphaned[name] = true
		}
		if certain {
			return
		}
	}
	m.sweeps[c.UID] = true
	for _, obj := range before {
		x, kind := m.expect[obj.GetUID()], kube.KindOf(obj)
		switch {
		case x == nil || x.fate == goes || kind == v1alpha1.ClusterKind:
		case cascade == orphan && kind == v1alpha1.MachineKind && len(obj.GetFinalizers()) > 0:
			// Even with no trace of the cascade, a key stays.
		case cascade == orphan:
			x.fate = either
		case kind == v1alpha1.ApprovedImageKind || kube.OwnedBy(obj, c.UID) && kind == v1alpha1.MachineKind || certain && cascade == background:
			x.fate = goes
		default:
			x.fate = either
		}
	}
}

func (m *model) anyImage() *v1alpha1.ApprovedImage {
	return m.image(pick(m, "a", "b", "c"), m.reference)
}

func (m *model) createImage() {
	image := m.anyImage()
	if m.rand.IntN(3) == 0 {
		image.OwnerReferences = []metav1.OwnerReference{m.coOwner}
	}
	m.add(image)
}

func (m *model) deleteImage() { m.remove(m.anyImage(), m.anyCascade()) }

func (m *model) anyID() string { return pick(m, "x", "y") }

func (m *model) createMachine() { m.add(m.machine(m.anyID())) }

func (m *model) deleteMachine() {
	id, n, cascade := m.anyID(), m.rand.IntN(4), m.anyCascade()
	if n < len(m.nodes) {
		id = m.nodes[n].id
	}
	if m.remove(m.machine(id), cascade) && cascade == orphan {
		m.orphaned["Secret/"+id] = true
	}
}

func (m *model) anyKey() *v1alpha1.AttestationKey {
	id, tpm := m.anyID(), m.rand.IntN(len(m.tpms))
	return m.ak(fmt.Sprint("key-", id, tpm), id, m.tpms[tpm])
}

func (m *model) createKey() {
	ak := m.anyKey()
	if m.add(ak); m.expect[ak.UID] != nil {
		m.expect[ak.UID].fate = either // it goes with whichever Machine takes it
	}
}

func (m *model) deleteKey() {
	if ak, cascade := m.anyKey(), m.anyCascade(); m.remove(ak, cascade) && cascade == orphan {
		m.orphaned["Secret/"+ak.Name] = true
	}
}

func (m *model) deleteChild() {
	name := pick(m, append([]string{"ConfigMap/image-pcrs"}, fixedChildren...)...)
	if child := m.inventory()[name]; child != nil {
		m.note("delete %s", name)
		m.must(client.IgnoreNotFound(cp.Client.Delete(m.ctx, child)))
		_, isSecret := child.(*corev1.Secret)
		m.traceLost = m.traceLost || isSecret
	}
}

// enrolNode is a first boot. Any part may be refused, and then the Machine expires.
func (m *model) enrolNode() {
	n := node{tpm: pick(m, m.tpms[:]...)}
	racing := m.uninstalling()
	enrolment, err := harness.Enrol(m.ctx, m.ignitionURL)
	if m.note("enrol %s: %v", enrolment.ID, err); err != nil {
		return
	}
	n.id = enrolment.ID
	m.nodes = append(m.nodes, n)
	if m.register(n) != nil {
		return
	}
	key, err := m.unlock(n)
	if m.note("unlock: %v", err); err != nil {
		return
	}
	m.released++
	machine := m.machine(n.id)
	if err := m.read(machine); !racing {
		m.must(err)
		m.expect[machine.UID], m.keys[machine.UID] = &expectation{nameOf(machine), stays}, string(key.Resource())
	}
}
