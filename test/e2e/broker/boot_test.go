package broker_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func setBootPolicy(e *e2e.Env, spec v1alpha1.BootPolicy) {
	e.Helper()
	e.Patch(e.Cluster, `{"spec":{"bootPolicy":`+string(fixture.Must(json.Marshal(spec)))+`}}`)
}

func TestAgentSendsItsLogAndRefusalsEndTheSearch(t *testing.T) {
	e, d := e2e.NewInstall(t), fixture.Debian()
	e.Approve("debian", e2e.DebianImage())
	enrolment, n := e.Ignite(), e.RealNode(nil)
	e.Must(n.BootLogged(e.Context(), e2e.DebianLog()))
	e.Must(n.Provision(e.Context(), enrolment.RawConfig))
	m := e.Machine(enrolment.ID)
	e.AwaitReason(m, v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
	e.Contains(fixture.Must(e.Tec("explain", m.Name)), "The boot is approved", "match       initramfs")

	for reason, log := range map[v1alpha1.Reason]fixture.Log{
		v1alpha1.ReasonInitramfsNotApproved:  d.Log(d.Kernel, []byte("changed")),
		v1alpha1.ReasonKernelNotApproved:     d.Log(d.OtherKernel, nil),
		v1alpha1.ReasonCommandLineNotAllowed: e2e.DebianLog().WithArguments("quiet rd.break"),
	} {
		e.Must(n.BootLogged(e.Context(), log))
		console := e2e.ErrorText(n.Unlock(e.Context(), n.Disk))
		message := e.AwaitReason(m, v1alpha1.Attested, reason)
		e.Contains(console, message)
		message, _, _ = strings.Cut(message, " To see what allowing")
		explained, err := e.Tec("explain", enrolment.ID)
		e.Contains(explained+e2e.ErrorText(err), message, "SEEN", "EXPECTED", "exit status 1")
	}

	e.Must(n.BootLogged(e.Context(), e2e.DebianLog()))
	e.Must(n.Unlock(e.Context(), n.Disk))
	fixture.Must(harness.Run(e.Context(), n.Env, nil, filepath.Join(e2e.Installed(), "tec-agent"), "leave-initrd"))
	e.Contains(e2e.ErrorText(n.Unlock(e.Context(), n.Disk)), "boot phase leave-initrd")
	n.Env = append(n.Env, "TEC_EVENTLOG="+n.Dir+"/missing")
	e.Contains(e2e.ErrorText(n.Unlock(e.Context(), n.Disk)), "TEC_EVENTLOG", "no such file")
}

func TestNodeThatHasSentALogCannotGoWithoutOne(t *testing.T) {
	e := e2e.NewInstall(t)
	e.Approve("debian", e2e.DebianImage())
	stock := e.Enrol().Booted(e2e.DebianLog().Boot())
	key := e.Unlocks(stock)
	earlier, answer := challenged(e, e.AgentClient(e.BrokerURL), stock)
	e.Must(earlier.Attest(e.Context(), answer))

	e.Unlocks(stock.Logged(e2e.DebianLog()))
	_, err := e.Unlock(stock)
	e.Refused(err, http.StatusUnauthorized, "has attested with an event log before", "tec reset --event-log machine-"+stock.ID)
	_, err = earlier.Key(e.Context(), kbs.ResourcePath(stock.ID))
	e.Refused(err, http.StatusUnauthorized, "has attested with an event log before")
	m := e.Machine(stock.ID)
	e.AwaitReason(m, v1alpha1.Attested, v1alpha1.ReasonEventLogRequired)

	broken := stock.Logged(e2e.DebianLog())
	broken.TPM.EventLog = broken.TPM.EventLog[:999]
	e.AwaitRefusal(broken, http.StatusUnauthorized, "event log cannot be read", "cut short")

	fixture.Must(e.Tec("reset", "--event-log", m.Name, "--yes"))
	if e.Unlocks(stock).Checksum() != key.Checksum() {
		t.Fatal("the key changed")
	}
	e.Unlocks(stock.Logged(e2e.DebianLog()))
	e.AwaitRefusal(stock, http.StatusUnauthorized, "has attested with an event log before")
}

func TestBootPolicyBitesAtOnceAndHardenedFollowsIt(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	e.Unlocks(n)
	e.AwaitReason(e.Cluster, v1alpha1.Hardened, v1alpha1.ReasonProtectionsOff, "requireEventLog", "requireSecureBoot", "have not proven their initramfs")
	session, answer := challenged(e, e.AgentClient(e.BrokerURL), n)
	e.Must(session.Attest(e.Context(), answer))

	setBootPolicy(e, v1alpha1.BootPolicy{RequireEventLog: new(true)})
	e.AwaitRefusal(n, http.StatusUnauthorized, "sent no event log")
	_, err := session.Key(e.Context(), kbs.ResourcePath(n.ID))
	e.Refused(err, http.StatusUnauthorized, "boot policy has changed")
	e.Until(e.Cluster, "reporting less", func() bool { return e2e.Missing(fmt.Sprint(e.Cluster.Status.Conditions), "requireEventLog") != "" })

	for _, bad := range []v1alpha1.BootPolicy{
		{KernelArguments: []v1alpha1.ArgumentPattern{"*"}}, {KernelArguments: []v1alpha1.ArgumentPattern{"rd.*=1"}}, {KernelArguments: []v1alpha1.ArgumentPattern{"a b"}},
		{FirmwareApplications: []v1alpha1.TypedDigest{"abc"}}, {Platforms: []v1alpha1.Platform{{Name: "empty"}}},
	} {
		changed := e2e.Get(e, e.Cluster).DeepCopy()
		changed.Spec.BootPolicy = bad
		e.Contains(e2e.ErrorText(e2e.Plane.Client.Update(e.Context(), changed)), "spec.bootPolicy", "Invalid value")
	}
}

func TestDbxUpdatePassesUnlessPinnedAndOneApprovalRestoresTheKey(t *testing.T) {
	e := e2e.NewInstall(t)
	e.Approve("debian", e2e.DebianImage())
	before := e.Enrol().Logged(e2e.DebianLog())
	after := before.Logged(e2e.DebianLog().Set(7, 4, fixture.Measured(7, fixture.Sum("a longer dbx"))))
	key := e.Unlocks(before)
	e.Unlocks(after)

	fixture.Must(e.Tec("approve", "--platform", "ovmf", "--efivars", fixture.Testdata("boots", "A", "efivars")))
	e.Unlocks(before)
	e.AwaitRefusal(after, http.StatusUnauthorized, "PCR 7", "differs from ovmf in dbx")
	e.AwaitReason(e.Machine(after.ID), v1alpha1.Attested, v1alpha1.ReasonPlatformNotApproved)
	refused, _ := e.Tec("approve", "--platform", "ovmf", "--from-machine", after.ID)
	e.Contains(refused, "choose another name")

	fixture.Must(e.Tec("approve", "--platform", "ovmf-2", "--from-machine", after.ID))
	if e.Unlocks(after).Checksum() != key.Checksum() || e.Unlocks(before).Checksum() != key.Checksum() {
		t.Fatal("the key changed")
	}
}

func TestWithdrawingAnImageWarnsOfTheNodesThatDependOnIt(t *testing.T) {
	e := e2e.NewFleet(t)
	e.Approve("b", e2e.Labelled(fixture.MadeUpBoot("b", "b")))
	halfway, done := e.Enrol().Booted(fixture.MadeUpBoot("a", "b")), e.Enrol().Booted(fixture.MadeUpBoot("b", "b"))
	for _, n := range []e2e.Node{halfway, done} {
		e.Unlocks(n)
		e.AwaitReason(e.Machine(n.ID), v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
	}
	e.Settle()
	e.Delete(e.Image("a", ""))
	if warning := e.AwaitEvent("a", v1alpha1.ReasonNodesDependOnIt); e2e.Missing(warning, halfway.ID) != "" || e2e.Missing(warning, done.ID) == "" {
		t.Fatal(warning)
	}
	e.AwaitRefusal(halfway, http.StatusUnauthorized)
	e.Unlocks(halfway.Booted(done.TPM.Boot))
}
