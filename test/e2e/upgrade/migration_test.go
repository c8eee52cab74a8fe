package upgrade_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/manifests"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func TestMigrationWaitsForTheLastOldPod(t *testing.T) {
	c := newCluster(t)
	c.load()
	var pods []*corev1.Pod
	for _, app := range []string{"kbs", "register-server", "attestation-key-register"} {
		pod := &corev1.Pod{ObjectMeta: c.Meta("old-" + app), Spec: corev1.PodSpec{
			Containers: []corev1.Container{{Name: app, Image: "tec.test/old", Args: []string{"--namespace=" + c.Namespace}}},
		}}
		pod.Labels = map[string]string{"app": app}
		c.Create(pod)
		pods = append(pods, pod)
	}
	c.checkHeldBack(v1alpha1.ReasonOldPods, "old-kbs", "old-register-server", "old-attestation-key-register")

	// What an old broker records in the meantime must be migrated too.
	const since = "2027-01-01T00:00:00Z"
	c.annotate(c.machineOf("disk"), "event-log-since", since)
	c.states["disk"] = v1alpha1.MachineState{EventLogSince: timeOf(since)}
	for _, pod := range pods {
		c.Delete(pod)
	}
	c.awaitMigration()
	c.checkFirstUnlocks()
	c.Must(c.migrated())

	// Nor can a manifest with no state take a Machine back to format 1.
	replaced := e2e.Get(c.Env, c.Machine(nodes()["stock"].ID))
	replaced.Spec.State = nil
	c.Contains(e2e.ErrorText(e2e.Plane.Client.Update(c.Context(), replaced)), "spec.state cannot be left out")

	// From here on the annotations mean nothing, even while no operator removes them.
	c.Operator.Stop()
	c.annotate(c.machineOf("stock"), "vtpm", "none")
	c.annotate(c.machineOf("staged"), "event-log-since", since)
	c.annotate(c.machineOf("staged"), "key-confirmed", "1")
	c.annotate(c.machineOf("shutout"), "vtpm", string(vtpmOf("shutout")))
	c.startBroker()
	c.checkVerdicts(keepsState)
	c.startOperator()
	c.awaitMigration()
}

// CRDs are shared by all namespaces. This test is not parallel, so the others wait for its subtest.
func TestMigrationWaitsForNewCRDs(t *testing.T) {
	t.Run("alone", func(t *testing.T) {
		c := newCluster(t)
		current := fixture.Must(manifests.CRDs())
		c.Cleanup(func() { c.applyCRDs(current, true) })
		c.applyCRDs(readFixture("crds.yaml"), false)
		c.load()
		c.checkHeldBack(v1alpha1.ReasonOldCRDs, "tec manifests --crds")

		// An old CRD would drop a field, so the broker must record these in annotations.
		c.checkFirstUnlocks()
		c.checkVerdicts(keepsState)

		c.applyCRDs(current, true)
		c.awaitMigration()

		// An old CRD that comes back drops the state, which must not free a Machine from its vTPM.
		c.Operator.Stop()
		c.applyCRDs(readFixture("crds.yaml"), false)
		c.Await(func() error {
			return e2e.Unless(!e2e.Get(c.Env, c.Machine(nodes()["vtpm"].ID)).Migrated(), "the field is still served")
		})
		c.startBroker()
		c.AwaitRefusal(e2e.Node{ID: nodes()["vtpm"].ID, TPM: nodes()["vtpm"].tpm("pin")}, http.StatusUnauthorized, "gets no disk key")
	})
}

// checkHeldBack checks the verdicts with no operator, and then with one that must not migrate yet.
func (c *cluster) checkHeldBack(reason v1alpha1.Reason, words ...string) {
	c.Helper()
	annotations := c.stateAnnotations()
	c.startBroker()
	c.checkVerdicts(keepsState)

	c.startOperator()
	c.AwaitGone(c.Secret(nodes()["confirmed"].ID))
	c.awaitUpToDate(reason, words...)
	// This label is new, and shows that the operator has been to a Machine.
	for _, m := range e2e.List(c.Env, &v1alpha1.MachineList{}).Items {
		c.Until(&m, "adopted", func() bool { return m.Labels[v1alpha1.ClusterUIDLabel] == string(c.Cluster.UID) })
	}
	c.startBroker()
	c.checkVerdicts(keepsState)
	c.checkNotMigrated(annotations)
}

// applyCRDs applies them as an administrator does, and waits until the API server goes by them.
func (c *cluster) applyCRDs(crds []byte, typed bool) {
	c.Helper()
	ctx := context.WithoutCancel(c.Context()) // a cleanup calls this too
	for _, crd := range e2e.DecodeAll(c.Env, crds) {
		c.Must(e2e.Plane.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(crd), client.ForceOwnership))
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	c.Must(harness.Await(ctx, func() error {
		m, ak := c.Machine("probe"), c.AttestationKey("probe", "probe", nodes()["stock"].tpm("pin"))
		m.Spec.State, ak.Spec.Claim = &v1alpha1.MachineState{}, v1alpha1.ClaimEarly
		return errors.Join(e2e.Plane.Client.Create(ctx, m, client.DryRunAll), e2e.Plane.Client.Create(ctx, ak, client.DryRunAll),
			e2e.Unless(m.Migrated() == typed && ak.Migrated() == typed, "the other CRDs are still in force"))
	}))
}
