package enrol_test

import (
	"bytes"
	"fmt"
	"net/http"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func TestABanHoldsWhenTheNodeLeavesItsEndorsementOut(t *testing.T) {
	e := e2e.NewFleet(t)
	setEnrollment(e, v1alpha1.Enrollment{Mode: v1alpha1.EnrollManual})
	ak, enrolment := waits(e, e.RealNode(e2e.GoodBoot), v1alpha1.ReasonNeedsAdministrator)
	m := e.Machine(enrolment.ID)
	fixture.Must(e.Tec("revoke", "--ek", string(ak.Status.EKFingerprint), "--yes"))
	e.AwaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonEKBanned)
	if said, _ := e.Tec("approve", "--key", ak.Name); e2e.Missing(said, "is banned") != "" || e2e.Get(e, m).Spec.AttestationKeyFingerprint != "" {
		t.Fatal("a banned key was approved:", said)
	}
	e.Patch(m, fmt.Sprintf(`{"spec":{"attestationKeyFingerprint":%q}}`, ak.Status.Fingerprint))
	e.Refused(harness.Register(e.Context(), e.AgentClient(e.AKURL), ak.Spec.PublicKey, enrolment.ID), http.StatusForbidden, "is banned")
	if e2e.Get(e, m).Status.Binding != nil {
		t.Fatal("a banned TPM is bound")
	}

	// With the ban lifted, the server binds it with the endorsement key that it proved before.
	e.Operator.Kill()
	e.SetSpec(`"enrollment":{"bannedEKs":null}`)
	e.Must(harness.Register(e.Context(), e.AgentClient(e.AKURL), ak.Spec.PublicKey, enrolment.ID))
	if b := e2e.Get(e, m).Status.Binding; b == nil || b.EK != ak.Status.EKFingerprint {
		t.Fatalf("%+v", b)
	}
}

func TestABanReachesAKeyThatWasBoundBeforeItsProof(t *testing.T) {
	e, maker := e2e.NewFleet(t), fixture.NewMaker("maker", nil)
	n := certified(e, maker, bytes.Clone)
	ak, enrolment := enrols(e, n)
	setEnrollment(e, endorsedBy(maker.PEM()))
	fixture.Must(bind(e, n, enrolment))
	m := e.Machine(enrolment.ID)
	e.Until(m, "bound with an endorsement key", func() bool { return m.Status.Binding.EK != "" })
	fixture.Must(e.Tec("revoke", "--ek", enrolment.ID, "--yes"))
	e.AwaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonEKBanned)
}
