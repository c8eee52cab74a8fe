package enrol_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/fixture/azuretest"
)

func TestANodeCannotUndoItsRevocation(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	m := e.Machine(n.ID)
	for _, c := range []struct {
		revoke  func()
		refusal string
		approve func() []string
	}{
		{func() { e.Delete(e.KeyOf(n)) }, "tec approve --machine", func() []string { return []string{"--key", e.KeyOf(n).Name} }},
		{func() { e.Delete(e.KeyOf(n)) }, "tec approve --machine", func() []string { return []string{"--machine", m.Name} }},
		{func() { fixture.Must(e.Tec("revoke", "--yes", "--machine", m.Name)) }, "has been revoked", func() []string { return []string{"--machine", m.Name} }},
	} {
		e.Unlocks(n)
		c.revoke()
		e.AwaitRefusal(n, http.StatusUnauthorized, c.refusal)
		e.Await(func() error { return e.Register(n) })
		e.Settle()
		e.AwaitRefusal(n, http.StatusUnauthorized, c.refusal)
		fixture.Must(e.Tec(append([]string{"approve", "--yes"}, c.approve()...)...))
	}
	e.Unlocks(n)

	// It needs no help from the node.
	e.Delete(e.KeyOf(n))
	e.AwaitRefusal(n, http.StatusUnauthorized)
	fixture.Must(e.Tec("approve", "--yes", "--machine", m.Name))
	e.Unlocks(n)
}

func TestABanHoldsUnderFirstUseAndOutlivesTheManifest(t *testing.T) {
	e := e2e.NewFleet(t)
	manifest := e2e.Get(e, e.Cluster).Spec
	n, m := e.Provisioned()
	fixture.Must(e.Tec("revoke", "--yes", "--ek", m.Name))
	e.Await(func() error {
		applied := e2e.Get(e, e.Cluster).DeepCopy()
		applied.Spec, applied.Status, applied.Annotations = manifest, v1alpha1.TrustedExecutionClusterStatus{}, nil
		return e2e.Plane.Client.Update(e.Context(), applied)
	})
	disk := n.Disk
	n.Disk += ".new"
	e.Contains(e2e.ErrorText(n.Provision(e.Context(), e.Ignite().RawConfig)), "is banned")
	e.Contains(e2e.ErrorText(n.Unlock(e.Context(), disk)), "tec approve --ek")

	fixture.Must(e.Tec("approve", "--yes", "--ek", m.Name))
	e.Await(func() error { return n.Unlock(e.Context(), disk) })
}

func TestTheKeyRegistrationServerCannotChangeABinding(t *testing.T) {
	e := e2e.NewFleet(t)
	_, m := e.Provisioned()
	server, other := fixture.Must(e.Target(component.AKRegister.ServiceAccount, nil).NewClient("stranger")), fixture.NewSoftTPM(nil)
	for _, status := range []string{
		`null`, `{"binding":null}`, `{"binding":{"ek":null}}`,
		fmt.Sprintf(`{"binding":{"fingerprint":%q}}`, other.Fingerprint()), fmt.Sprintf(`{"binding":{"publicKey":%q}}`, other.PEM()),
	} {
		err := server.Status().Patch(e.Context(), m, client.RawPatch(types.MergePatchType, []byte(`{"status":`+status+`}`)))
		e.Contains(e2e.ErrorText(err), "status.binding changes only")
	}
}

func TestAReplayRecordsNoRefusal(t *testing.T) {
	e := e2e.NewFleet(t)
	n, other := e.Enrol(), e.StartServer(component.Broker, 0, nil)
	e.Unlocks(n)
	c := e.AgentClient(e.BrokerURL)
	session := fixture.Must(c.Auth(e.Context()))
	quote := fixture.Must(session.Answer(n.TPM))
	e.Must(session.Attest(e.Context(), quote))
	fixture.Must(session.Key(e.Context(), kbs.ResourcePath(n.ID)))
	e.AwaitReason(e.Machine(n.ID), v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
	e.Settle()

	audit, logged := e.Audit(), *quote
	logged.Evidence.Primary.EventLog = []byte("junk")
	for _, c.URL = range []string{e.BrokerURL, other} {
		_, err := session.Key(e.Context(), kbs.ResourcePath("another"))
		e.Refused(err, http.StatusUnauthorized, "not bound to its TPM")
		e.Refused(session.Attest(e.Context(), &logged), http.StatusUnauthorized, "event log")
		e.Must(session.Attest(e.Context(), quote))
		_, err = session.Key(e.Context(), kbs.ResourcePath("another"))
		e.Refused(err, http.StatusUnauthorized, "not bound to its TPM")
	}
	if e.Settle(); len(e2e.Writes(audit)) > 0 {
		t.Fatal(e2e.Writes(audit))
	}
}

func TestANewLaunchMeasurementNeedsAMinimumTCB(t *testing.T) {
	e := e2e.NewEnv(t)
	e.Cluster = e.NewCluster()
	snp := &e.Cluster.Spec.BootPolicy.ConfidentialVMs.SNP
	snp.LaunchMeasurements = []v1alpha1.LaunchMeasurement{azuretest.Paravisor} // as a restore brings it
	e.Create(e.Cluster)
	e.SetSpec(`"serviceType":"NodePort"`)
	snp.LaunchMeasurements = append(snp.LaunchMeasurements, v1alpha1.LaunchMeasurement(strings.Repeat("b", 96)))
	e.Contains(e2e.ErrorText(e2e.Plane.Client.Update(e.Context(), e.Cluster)), "minimumTCB")
	snp.MinimumTCB = []v1alpha1.SNPTCB{{Product: v1alpha1.Milan}}
	e.Must(e2e.Plane.Client.Update(e.Context(), e.Cluster))
}
