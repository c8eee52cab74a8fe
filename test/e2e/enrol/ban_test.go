package enrol_test

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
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
	fixture.Must(e.Tec("approve", "--ek", string(ak.Status.EKFingerprint), "--yes"))
	e.Must(harness.Register(e.Context(), e.AgentClient(e.AKURL), ak.Spec.PublicKey, enrolment.ID))
	if b := e2e.Get(e, m).Status.Binding; b == nil || b.EK != ak.Status.EKFingerprint {
		t.Fatalf("%+v", b)
	}
}

func TestABanReachesAKeyThatWasBoundBeforeItsProof(t *testing.T) {
	e, maker := e2e.NewFleet(t), fixture.NewMaker("maker", nil)
	n := certified(e, maker, bytes.Clone)
	enrolment := e.Ignite()
	e.Must(harness.Register(e.Context(), e.AgentClient(e.AKURL), fixture.Must(tpmOf(e, n).EnsureAK()), enrolment.ID))
	ak := e.KeysOf(enrolment.ID)[0]
	setEnrollment(e, endorsedBy(maker.PEM()))
	fixture.Must(bind(e, n, enrolment))
	m := e.Machine(enrolment.ID)
	e.Until(m, "bound with an endorsement key", func() bool { return m.Status.Binding.EK != "" })
	fixture.Must(e.Tec("revoke", "--ek", enrolment.ID, "--yes"))
	e.AwaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonEKBanned)
}

func TestABanComesBackFromABackup(t *testing.T) {
	e := e2e.NewFleet(t)
	d, ek := e.NewDesk(e2e.Plane), "sha256:"+fixture.Sum("a TPM").String()
	e.Unlocks(e.Enrol())
	d.Shell("tec revoke --yes --ek " + ek + `; age-keygen -o identity.txt; tec backup -r "$(age-keygen -y identity.txt)" fleet.age`)
	e.Delete(e.Cluster, e2e.Orphan)
	e.AwaitGone(e.Cluster)
	d.Shell("tec restore -i identity.txt fleet.age")
	restored := &kube.Cluster{ObjectMeta: e.Meta(e.Cluster.Name)}
	e.Until(restored, "banning it", func() bool { return slices.Contains(restored.Status.BannedEKs, v1alpha1.Fingerprint(ek)) })
}
