package model_test

import (
	"encoding/pem"
	"fmt"
	"maps"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/server/broker"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// world is what one worker's sequences share. Each leaves the namespace empty.
type world struct {
	*e2e.Env
	reference  string
	signatures v1alpha1.Signatures
	coOwner    metav1.OwnerReference
	tpms       [2]*fixture.SoftTPM
	admin      *kube.Client
	// brokers are their URLs, and secure is how they are reached over TLS. The second's clock is off by skew.
	brokers [2]string
	secure  [2]pin.Server
	skew    atomic.Int64
}

// signed signs the two images that the sequences approve, and gives a policy that they meet.
var signed = sync.OnceValue(func() (policy v1alpha1.Signatures) {
	dir := fixture.Must(os.MkdirTemp("", "cosign"))
	defer os.RemoveAll(dir)
	cosign := fixture.NewCosign(dir)
	for _, reference := range []string{e2e.Labelled(e2e.GoodBoot), e2e.DebianImage()} {
		repository, _, _ := strings.Cut(cosign.Sign(reference, fixture.AsBundle), "@")
		policy.Repositories = append(policy.Repositories, v1alpha1.SignedRepository{Name: repository, Keys: []string{cosign.Public}})
	}
	return policy
})

func newWorld(e *e2e.Env) *world {
	e.Cluster = e.NewCluster()
	e.IgnitionURL, e.AKURL = e.StartServer(component.Register, 0, nil), e.StartServer(component.AKRegister, 0, nil)+"/register-ak"
	w := &world{Env: e, reference: e2e.Labelled(e2e.GoodBoot), signatures: signed(), coOwner: e.OtherOwner("co-owner", false)}
	w.admin = fixture.Must(e.Target(e2e.Administrator, nil).NewClient(kube.AdminManager))
	for i, now := range []func() time.Time{time.Now, func() time.Time { return time.Now().Add(time.Duration(w.skew.Load())) }} {
		b := fixture.Must(broker.Start(e.Context(), e.Target(component.Broker.ServiceAccount, nil), broker.Options{MaxStale: index.DefaultMaxStale, Log: e.Logger(), Now: now}))
		plain, secure := httptest.NewServer(b), httptest.NewTLSServer(b)
		e.Cleanup(plain.Close)
		e.Cleanup(secure.Close)
		w.secure[i] = pin.Server{URL: secure.URL, Cert: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}))}
		w.brokers[i], w.tpms[i] = plain.URL, fixture.NewSoftTPM(e2e.GoodBoot)
	}
	return w
}

func pick[T any](m *model, from ...T) T { return from[m.rand.IntN(len(from))] }

func (m *model) takeSteps(n int) {
	for range n {
		m.step()
	}
}

// rollBack takes steps that etcd then forgets. The operator and the servers stay as those left them.
func (m *model) rollBack(rewind *harness.Rewind, steps int) {
	m.note("snapshot etcd")
	before := m.Inventory()
	rewind.Snapshot(m.T)
	then := m.clone()
	m.takeSteps(steps)
	m.note("put etcd back")
	rewind.Rollback(m.T)
	m.history, m.rolledBack = then, true
	maps.DeleteFunc(m.disks, func(id, _ string) bool { // a Machine that may have had no key yet gets a new one
		return before["Machine/"+v1alpha1.MachineName(id)] != nil && before["Secret/"+id] == nil
	})
}

func (m *model) step() {
	pick(m,
		m.createCluster, m.createCluster, m.deleteCluster, m.deleteCluster,
		m.createImage, m.createImage, m.createImage, m.deleteImage, m.createSource, m.createSource, m.deleteSource,
		m.createMachine, m.createMachine, m.createKey, m.createKey, m.enrolNode, m.enrolNode, m.deleteMachine, m.deleteKey,
		m.inheritNode, m.reboot, m.reboot, m.reboot, m.revokeNode, m.revokeToken, m.jumpClock, m.backUp, m.backUp, m.restore,
		m.join, m.join, m.join, m.deleteDebian, m.endUpgrade,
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
	resource := pick(m, "trustedexecutionclusters", "approvedimages", "imagesources", "machines", "attestationkeys", "secrets", "configmaps")
	m.note("delay the operator's watch of %s", resource)
	m.releases = append(m.releases, m.Operator.Hold(resource))
}

// uninstalling reports whether an object made now may be taken by an uninstall.
func (m *model) uninstalling() bool {
	for _, c := range m.clusters() {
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
	err := e2e.Plane.Client.Create(m.Context(), obj)
	if m.note("create %s: %v", e2e.NameOf(obj), err); !apierrors.IsAlreadyExists(err) {
		m.Must(err)
		m.expect[obj.GetUID()] = expectation{e2e.NameOf(obj), f}
	}
}

// remove deletes obj exactly as it was read, and reports whether it did.
func (m *model) remove(obj client.Object, cascade client.PropagationPolicy) bool {
	for {
		if err := m.Read(obj); apierrors.IsNotFound(err) || obj.GetDeletionTimestamp() != nil {
			return false
		}
		err := e2e.Plane.Client.Delete(m.Context(), obj, cascade, client.Preconditions{ResourceVersion: new(obj.GetResourceVersion())})
		if !apierrors.IsConflict(err) {
			m.Must(client.IgnoreNotFound(err))
			m.note("delete %s, %s; it had the finalizers %v", e2e.NameOf(obj), cascade, obj.GetFinalizers())
			m.expect[obj.GetUID()] = expectation{e2e.NameOf(obj), goes}
			return true
		}
	}
}

func (m *model) anyCascade() client.PropagationPolicy {
	return pick(m, e2e.Background, e2e.Foreground, e2e.Orphan)
}

func (m *model) anyCluster() *kube.Cluster {
	c := &kube.Cluster{ObjectMeta: m.Meta(pick(m, "one", "one", "one", "another")), Spec: m.Cluster.Spec}
	c.Spec.Signatures = pick(m, m.signatures, m.signatures, v1alpha1.Signatures{})
	c.Spec.Enrollment.Mode = pick(m, v1alpha1.EnrollFirstUse, v1alpha1.EnrollToken)
	if mode := pick(m, v1alpha1.NodesEnforce, v1alpha1.NodesEnforce, v1alpha1.NodesEnforce, v1alpha1.NodesAudit, v1alpha1.NodesAudit, ""); m.joins {
		c.Spec.Nodes.Mode = mode
	}
	return c
}

func (m *model) createCluster() { m.add(m.anyCluster()) }

func (m *model) deleteCluster() { m.removeCluster(m.anyCluster(), m.anyCascade()) }

func (m *model) removeCluster(c *kube.Cluster, cascade client.PropagationPolicy) {
	before := m.Inventory()
	m.noteKeysInUse(before)
	if !m.remove(c, cascade) || !fleet.Claimed(c) {
		return
	}
	certain := c.Status.Established && !m.traceLost
	if cascade == e2e.Orphan {
		for _, name := range e2e.FixedChildren {
			m.orphaned[name] = true
		}
		if certain {
			return
		}
	}
	m.sweeps[c.UID] = true
	for _, obj := range before {
		x, expected := m.expect[obj.GetUID()]
		switch kind := kube.KindOf(obj); {
		case !expected || x.fate == goes || kind == v1alpha1.ClusterKind:
			continue
		case cascade == e2e.Orphan && kind == v1alpha1.MachineKind && len(obj.GetFinalizers()) > 0:
			// Even with no trace of the cascade, a key stays.
		case cascade == e2e.Orphan:
			x.fate = either
		case kind == v1alpha1.ApprovedImageKind || kube.OwnedBy(obj, c.UID) && kind == v1alpha1.MachineKind || certain && cascade == e2e.Background:
			x.fate = goes
		default:
			x.fate = either
		}
		m.expect[obj.GetUID()] = x
	}
}

func (m *model) anyImage() *v1alpha1.ApprovedImage {
	return m.Image(pick(m, "a", "b", "c"), m.reference)
}

func (m *model) createImage() {
	image := m.anyImage()
	if m.rand.IntN(3) == 0 {
		image.OwnerReferences = []metav1.OwnerReference{m.coOwner}
	}
	m.add(image)
}

func (m *model) deleteImage() {
	_, digest, _ := strings.Cut(m.reference, "@sha256:")
	m.remove(pick(m, m.anyImage(), m.Image("source-"+digest[:12], "")), m.anyCascade())
}

func (m *model) source() *v1alpha1.ImageSource {
	return &v1alpha1.ImageSource{ObjectMeta: m.Meta("source"), Spec: v1alpha1.ImageSourceSpec{Repository: m.signatures.Repositories[0].Name, Tag: "latest"}}
}

func (m *model) createSource() { m.add(m.source()) }

func (m *model) deleteSource() { m.remove(m.source(), m.anyCascade()) }

func (m *model) anyID() string { return pick(m, "x", "y") }

func (m *model) createMachine() { m.add(m.Machine(m.anyID())) }

func (m *model) deleteMachine() {
	id, n, cascade := m.anyID(), m.rand.IntN(4), m.anyCascade()
	if n < len(m.nodes) {
		id = m.nodes[n].ID
	}
	m.noteKeysInUse(m.Inventory())
	if m.remove(m.Machine(id), cascade) && cascade == e2e.Orphan {
		m.orphaned["Secret/"+id] = true
	}
}

func (m *model) anyKey() *v1alpha1.AttestationKey {
	id, tpm := m.anyID(), m.rand.IntN(len(m.tpms))
	return m.AttestationKey(fmt.Sprint("key-", id, tpm), id, m.tpms[tpm])
}

func (m *model) createKey() {
	ak := m.anyKey()
	if m.add(ak); ak.UID != "" {
		m.expect[ak.UID] = expectation{e2e.NameOf(ak), either} // it goes with whichever Machine takes it
	}
}

func (m *model) deleteKey() {
	if ak, cascade := m.anyKey(), m.anyCascade(); m.remove(ak, cascade) && cascade == e2e.Orphan {
		m.orphaned["Secret/"+ak.Name] = true
	}
}

func (m *model) deleteChild() {
	name := pick(m, append([]string{"ConfigMap/image-pcrs"}, e2e.FixedChildren...)...)
	if child := m.Inventory()[name]; child != nil {
		m.note("delete %s", name)
		m.Must(client.IgnoreNotFound(e2e.Plane.Client.Delete(m.Context(), child)))
		m.traceLost = m.traceLost || name == "Secret/tec-session-key"
	}
}
