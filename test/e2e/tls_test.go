package e2e

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/install/authority"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func managed(c *kube.Cluster) { c.Spec.ManagedTLS = true }

func TestManagedTLSRenewsItselfUnderOneCA(t *testing.T) {
	e := newEnv(t)
	e.startOperator(func(o *controller.Options) { o.Target.Config, o.Embedded, o.ListenHost = cp.Config, true, e.host })
	e.install(managed)
	e.approve("a", labelled(goodBoot))
	caSecret := get(e, e.secret(component.CASecret))
	ca := caSecret.Data[corev1.TLSCertKey]
	e.contains(must(e.tec("ignition")), "https://"+e.host, "certificateAuthorities")

	register := must(agent.NewClient(pin.Server{Cert: string(ca)}))
	t.Cleanup(register.Close)
	var enrolment harness.Enrolment
	e.await(func() (err error) {
		enrolment, err = harness.EnrolWith(e.ctx, register.HTTP, "https://"+harness.Address(e.host, e.cluster.Spec.RegisterServerPort))
		return err
	})
	n := e.realNode(goodBoot)
	e.await(func() error { return n.Provision(e.ctx, enrolment.RawConfig) })

	// A certificate that is due is replaced, and the running broker picks the new one up.
	signer := must(authority.Load(authority.Pair{Cert: ca, Key: caSecret.Data[corev1.TLSPrivateKeyKey]}))
	due, _, err := signer.Ensure(authority.Pair{}, component.Broker.Hosts(e.ns, e.cluster.Spec), time.Now().AddDate(0, -11, 0))
	e.must(err)
	leaf := get(e, e.secret(component.Broker.ManagedSecret()))
	first := leaf.Data[corev1.TLSCertKey]
	leaf.Data[corev1.TLSCertKey], leaf.Data[corev1.TLSPrivateKeyKey] = due.Cert, due.Key
	e.must(cp.Client.Update(e.ctx, leaf))
	e.until(leaf, "renewed", func() bool {
		return !bytes.Equal(leaf.Data[corev1.TLSCertKey], due.Cert) && !bytes.Equal(leaf.Data[corev1.TLSCertKey], first)
	})
	renewed, roots := must(tls.X509KeyPair(leaf.Data[corev1.TLSCertKey], leaf.Data[corev1.TLSPrivateKeyKey])).Leaf, x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	e.await(func() error {
		conn, err := (&tls.Dialer{Config: &tls.Config{RootCAs: roots}}).DialContext(e.ctx, "tcp", e.cluster.Spec.PublicTrusteeAddr)
		if err != nil {
			return err
		}
		defer conn.Close()
		return unless(conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Equal(renewed), "it serves another certificate")
	})
	e.must(n.Unlock(e.ctx, n.Disk))

	changed := get(e, e.cluster).DeepCopy()
	changed.Spec.ManagedTLS = false
	e.contains(errorText(cp.Client.Update(e.ctx, changed)), "must be set at creation")
}

func TestLostCAIsNeverMadeAgain(t *testing.T) {
	e := newEnv(t)
	e.startOperator()
	e.install(managed)
	m := e.machine("m")
	e.create(m, e.ak("key", "m", fixture.NewSoftTPM(nil)))
	e.until(m, "bound", func() bool { return m.Status.Binding != nil })
	saved, fingerprint := get(e, e.secret(component.CASecret)).DeepCopy(), e.cluster.Status.CAFingerprint
	e.delete(saved)
	e.awaitReason(e.cluster, v1alpha1.Installed, v1alpha1.ReasonCALost, "Restore it")

	// A new cluster object has no record of the CA, and still makes none.
	e.delete(e.cluster, orphan)
	e.awaitGone(e.cluster)
	e.cluster = e.newCluster()
	managed(e.cluster)
	e.create(e.cluster)
	e.awaitReason(e.cluster, v1alpha1.Installed, v1alpha1.ReasonCALost)
	if kube.OwnedBy(get(e, e.deployment("trustee-deployment")), e.cluster.UID) {
		t.Fatal("the broker was rewritten with no CA")
	}
	restored := e.secret(component.CASecret)
	restored.Data = saved.Data
	e.create(restored)
	if e.awaitReason(e.cluster, v1alpha1.Installed, v1alpha1.ReasonInstallationCompleted); fingerprint == "" || e.cluster.Status.CAFingerprint != fingerprint {
		t.Fatal(e.cluster.Status)
	}
	e.awaitControlled(e.cluster, restored)
}

func TestANewClusterObjectCannotChangeTheBrokersScheme(t *testing.T) {
	for name, wasManaged := range map[string]bool{"to http": true, "to https": false} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			e.startOperator()
			same, other := func(c *kube.Cluster) { c.Spec.ManagedTLS = wasManaged }, func(c *kube.Cluster) { c.Spec.ManagedTLS = !wasManaged }
			leave := func() {
				e.delete(e.cluster, orphan)
				e.awaitGone(e.cluster)
			}
			e.install(same)
			m := e.machine("m")
			e.create(m)
			e.awaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
			leave()
			broker := get(e, e.deployment("trustee-deployment"))
			before := broker.Spec.DeepCopy()

			e.cluster = e.newCluster()
			other(e.cluster)
			e.create(e.cluster)
			e.awaitReason(e.cluster, v1alpha1.Installed, v1alpha1.ReasonSchemeChanged, "managedTLS")
			e.delete(e.cluster) // even without orphaning, it takes nothing along
			e.awaitGone(e.cluster)
			e.install(same)
			if !equality.Semantic.DeepEqual(&get(e, broker).Spec, before) || get(e, m).DeletionTimestamp != nil {
				t.Fatal("the broker was changed, or the Machine deleted")
			}

			// With no node to strand, it may change.
			e.delete(m)
			e.awaitGone(m)
			leave()
			e.install(other)
		})
	}
}
