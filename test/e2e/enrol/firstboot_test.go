package enrol_test

import (
	"bytes"
	"fmt"
	"net/http"
	"testing"

	"github.com/coreos/ignition/v2/config/v3_6"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestTheConfigHasTheChosenVolumesAndTheFleetsSettings(t *testing.T) {
	e, maker := e2e.NewFleet(t), fixture.NewMaker("root", nil)
	line := fixture.NewMaker("line", maker)
	spec := endorsedBy(maker.PEM())
	spec.EKChain, spec.UnlockRounds = line.PEM(), new(intstr.FromString("infinity"))
	setEnrollment(e, spec)
	if _, enrolment := enrols(e, certified(e, line, bytes.Clone)); *enrolment.Rounds != pin.Forever {
		t.Fatal(enrolment.RawConfig)
	}

	source := *e.Stub("--volume", "root=/dev/md/md-root,xfs", "--volume", "data=/dev/sdc,none").Ignition.Config.Merge[0].Source
	_, answer := e.Request(http.DefaultClient, http.MethodGet, source, "")
	config, _, err := v3_6.Parse([]byte(answer))
	e.Must(err)
	luks, made := config.Storage.Luks, config.Storage.Filesystems
	if got := fmt.Sprintln(*luks[0].Device, *luks[0].Label, *luks[1].Device, len(made), *made[0].Format, *made[0].Label); got != "/dev/md/md-root luks-root /dev/sdc 1 xfs root\n" {
		t.Fatal(got)
	}
	if status, answer := e.Request(http.DefaultClient, http.MethodGet, source+"&volume=x", ""); status != http.StatusBadRequest {
		t.Fatal(status, answer)
	}
}

func TestAMachineExpiresOnlyOnceItsNodeStopsAsking(t *testing.T) {
	e := e2e.NewFleet(t)
	refused, silent := e.Enrol().Booted(fixture.MadeUpBoot("b", "b")), e.Enrol()
	setEnrollment(e, v1alpha1.Enrollment{Mode: v1alpha1.EnrollManual})
	waiting := e.Enrol()
	ask := func() {
		e.AwaitRefusal(refused, http.StatusUnauthorized, "PCR 4")
		e.Must(e.Register(waiting))
	}
	ask()
	e.AwaitReason(e.Machine(refused.ID), v1alpha1.Attested, v1alpha1.ReasonBootNotApproved)
	e.Operator.Kill()
	e.StartOperator(e2e.ExpireAtOnce)
	first := e2e.Get(e, e.Machine(refused.ID)).Status.LastRequestTime
	e.Await(func() error {
		ask()
		return e2e.Unless(e.Read(e.Machine(silent.ID)) != nil && first.Before(e2e.Get(e, e.Machine(refused.ID)).Status.LastRequestTime), "not yet")
	})
	fixture.Must(e.Tec("approve", "--key", e.KeyOf(waiting).Name))
	e.Unlocks(waiting)
	e.AwaitGone(e.Machine(refused.ID))
}
