package e2e

import (
	"fmt"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/install/manifests"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

var envCount atomic.Int32

// Env is one test, with its namespace and the components that it has started.
type Env struct {
	*testing.T
	Namespace string
	// Host is a loopback address of this test's own, so that ports never collide.
	Host string
	// Logs is what the components in this process have logged.
	Logs *LogBuffer
	// Cluster is the object that Install created.
	Cluster *kube.Cluster

	// Operator is the operator that was started last, and LastStarted the last component of any kind.
	Operator, LastStarted *Running
	// These are where nodes find the three servers.
	BrokerURL, IgnitionURL, AKURL string
	// stub, unless nil, has the join token that Ignite presents.
	stub *harness.Stub
}

// NewEnv makes a namespace with the shipped roles in it, and nothing running.
// It marks the test as parallel.
func NewEnv(t *testing.T) *Env {
	t.Helper()
	t.Parallel()
	n := envCount.Add(1)
	e := &Env{T: t, Namespace: fmt.Sprint("test-", n), Host: loopback(n), Logs: &LogBuffer{}}
	e.Must(Plane.Client.Create(e.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: e.Namespace}}))
	e.ApplyRoles()
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("log of %s:\n%s", e.Namespace, e.Logs.tail(60))
		}
	})
	return e
}

// ApplyRoles applies the shipped roles, and waits until they are in force.
func (e *Env) ApplyRoles() {
	for _, object := range manifests.RBAC(e.Namespace) {
		e.Must(Plane.Client.Apply(e.Context(), object, client.ForceOwnership))
	}
	// The authorizer has a cache of its own.
	last := fixture.Must(e.Target(component.AKRegister.ServiceAccount, nil).NewClient("probe"))
	e.Await(func() error {
		return last.List(e.Context(), &v1alpha1.TrustedExecutionClusterList{}, client.InNamespace(e.Namespace))
	})
}

// NewInstall is NewEnv with an operator, a cluster object and the three servers.
func NewInstall(t *testing.T, options ...func(*controller.Options)) *Env {
	t.Helper()
	e := NewEnv(t)
	e.StartOperator(options...)
	e.Install()
	e.StartServers(e.Cluster)
	return e
}

// NewFleet is NewInstall with GoodBoot approved, as the image "a".
func NewFleet(t *testing.T, options ...func(*controller.Options)) *Env {
	t.Helper()
	e := NewInstall(t, options...)
	e.Approve("a", Labelled(GoodBoot))
	return e
}

// NewCluster is a cluster object, not yet created, whose servers have free ports of Host.
func (e *Env) NewCluster() *kube.Cluster {
	return fixture.Must(harness.NewCluster(e.Namespace, e.Host))
}

// Install creates the cluster object, and waits for the operator to install it.
func (e *Env) Install(change ...func(*kube.Cluster)) {
	e.Helper()
	e.Cluster = e.NewCluster()
	for _, f := range change {
		f(e.Cluster)
	}
	e.Create(e.Cluster)
	e.AwaitReason(e.Cluster, v1alpha1.Installed, v1alpha1.ReasonInstallationCompleted)
}

// ManagedTLS is a change for Install that turns managed TLS on.
func ManagedTLS(c *kube.Cluster) { c.Spec.ManagedTLS = new(true) }
