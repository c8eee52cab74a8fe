package lifecycle_test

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
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func TestManagedTLSRenewsItselfUnderOneCA(t *testing.T) {
	e := e2e.NewEnv(t)
	e.StartOperator(func(o *controller.Options) {
		o.Target.Config, o.Embedded, o.ListenHost = e2e.Plane.Config, true, e.Host
	})
	e.Install(e2e.ManagedTLS)
	e.Approve("a", e2e.Labelled(e2e.GoodBoot))
	caSecret := e2e.Get(e, e.Secret(component.CASecret))
	ca := caSecret.Data[corev1.TLSCertKey]
	e.Contains(fixture.Must(e.Tec("ignition")), "https://"+e.Host, "certificateAuthorities")

	register := fixture.Must(agent.NewClient(pin.Server{Cert: string(ca)}))
	t.Cleanup(register.Close)
	var enrolment harness.Enrolment
	e.Await(func() (err error) {
		enrolment, err = harness.EnrolWith(e.Context(), register.HTTP, "https://"+harness.Address(e.Host, e.Cluster.Spec.RegisterServerPort))
		return err
	})
	n := e.RealNode(e2e.GoodBoot)
	e.Await(func() error { return n.Provision(e.Context(), enrolment.RawConfig) })

	// A certificate that is due is replaced, and the running broker picks the new one up.
	signer := fixture.Must(authority.Load(authority.Pair{Cert: ca, Key: caSecret.Data[corev1.TLSPrivateKeyKey]}))
	due, _, err := signer.Ensure(authority.Pair{}, component.Broker.Hosts(e.Namespace, e.Cluster.Spec), time.Now().AddDate(0, -11, 0))
	e.Must(err)
	leaf := e2e.Get(e, e.Secret(component.Broker.ManagedSecret()))
	first := leaf.Data[corev1.TLSCertKey]
	leaf.Data[corev1.TLSCertKey], leaf.Data[corev1.TLSPrivateKeyKey] = due.Cert, due.Key
	e.Must(e2e.Plane.Client.Update(e.Context(), leaf))
	e.Until(leaf, "renewed", func() bool {
		return !bytes.Equal(leaf.Data[corev1.TLSCertKey], due.Cert) && !bytes.Equal(leaf.Data[corev1.TLSCertKey], first)
	})
	renewed, roots := fixture.Must(tls.X509KeyPair(leaf.Data[corev1.TLSCertKey], leaf.Data[corev1.TLSPrivateKeyKey])).Leaf, x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	e.Await(func() error {
		conn, err := (&tls.Dialer{Config: &tls.Config{RootCAs: roots}}).DialContext(e.Context(), "tcp", e.Cluster.Spec.PublicTrusteeAddr)
		if err != nil {
			return err
		}
		defer conn.Close()
		return e2e.Unless(conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Equal(renewed), "it serves another certificate")
	})
	e.Must(n.Unlock(e.Context(), n.Disk))
}

func TestADeletedCAComesBackAndALostOneIsNeverMadeAgain(t *testing.T) {
	e := e2e.NewEnv(t)
	e.StartOperator()
	e.Install(e2e.ManagedTLS)
	m := e.Machine("m")
	e.Create(m, e.AttestationKey("key", "m", fixture.NewSoftTPM(nil)))
	e.Until(m, "bound, with its key", func() bool { return m.Status.Binding != nil && m.Status.Key != nil && m.Migrated() })
	e.Patch(m, `{"spec":{"state":{"new":false}}}`) // as its first unlock does
	saved, fingerprint := e2e.Get(e, e.Secret(component.CASecret)).DeepCopy(), e.Cluster.Status.CAFingerprint
	e.Delete(saved)
	back := e.Secret(component.CASecret)
	e.Until(back, "back from retention", func() bool { return back.UID != saved.UID })
	if !equality.Semantic.DeepEqual(back.Data, saved.Data) {
		t.Fatal("another CA was made")
	}

	// To lose it takes its finalizer and the retained copy too.
	e.Operator.Kill()
	e.Patch(back, `{"metadata":{"finalizers":null}}`)
	e.Delete(back)
	e.Delete(retained(e, component.CASecret))
	e.StartOperator()
	e.AwaitReason(e.Cluster, v1alpha1.Installed, v1alpha1.ReasonCALost, "Restore it")

	// A new cluster object has no record of the CA, and still makes none.
	e.Delete(e.Cluster, e2e.Orphan)
	e.AwaitGone(e.Cluster)
	e.Cluster = e.NewCluster()
	e2e.ManagedTLS(e.Cluster)
	e.Create(e.Cluster)
	e.AwaitReason(e.Cluster, v1alpha1.Installed, v1alpha1.ReasonCALost)
	if kube.OwnedBy(e2e.Get(e, e.Deployment("trustee-deployment")), e.Cluster.UID) {
		t.Fatal("the broker was rewritten with no CA")
	}
	restored := e.Secret(component.CASecret)
	restored.Data = saved.Data
	e.Create(restored)
	if e.AwaitReason(e.Cluster, v1alpha1.Installed, v1alpha1.ReasonInstallationCompleted); fingerprint == "" || e.Cluster.Status.CAFingerprint != fingerprint {
		t.Fatal(e.Cluster.Status)
	}
	e.AwaitControlled(e.Cluster, restored)
}
