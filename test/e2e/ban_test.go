package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestABanHoldsWhenTheNodeLeavesItsEndorsementOut(t *testing.T) {
	e := newFleet(t)
	e.setEnrollment(v1alpha1.Enrollment{Mode: v1alpha1.EnrollManual})
	ak, enrolment := e.waits(e.realNode(goodBoot), v1alpha1.ReasonNeedsAdministrator)
	m := e.machine(enrolment.ID)
	must(e.tec("revoke", "--ek", string(ak.Status.EKFingerprint), "--yes"))
	e.awaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonEKBanned)
	if said, _ := e.tec("approve", "--key", ak.Name); missing(said, "is banned") != "" || get(e, m).Spec.AttestationKeyFingerprint != "" {
		t.Fatal("a banned key was approved:", said)
	}
	e.patch(m, fmt.Sprintf(`{"spec":{"attestationKeyFingerprint":%q}}`, ak.Status.Fingerprint))
	e.refused(e.client(e.akURL).Register(e.ctx, ak.Spec.PublicKey, enrolment.ID), http.StatusForbidden, "is banned")
	if get(e, m).Status.Binding != nil {
		t.Fatal("a banned TPM is bound")
	}

	// With the ban lifted, the server binds it with the endorsement key that it proved before.
	e.operator.kill()
	e.setSpec(`"enrollment":{"bannedEKs":null}`)
	e.must(e.client(e.akURL).Register(e.ctx, ak.Spec.PublicKey, enrolment.ID))
	if b := get(e, m).Status.Binding; b == nil || b.EK != ak.Status.EKFingerprint {
		t.Fatalf("%+v", b)
	}
}

func TestABanReachesAKeyThatWasBoundBeforeItsProof(t *testing.T) {
	e, maker := newFleet(t), fixture.NewMaker("maker", nil)
	n := e.certified(maker, bytes.Clone)
	ak, enrolment := e.enrols(n)
	e.setEnrollment(endorsedBy(maker.PEM()))
	must(e.bind(n, enrolment))
	m := e.machine(enrolment.ID)
	e.until(m, "bound with an endorsement key", func() bool { return m.Status.Binding.EK != "" })
	must(e.tec("revoke", "--ek", enrolment.ID, "--yes"))
	e.awaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonEKBanned)
}
