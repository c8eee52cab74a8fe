package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func debianLog() fixture.Log {
	d := fixture.Debian()
	return d.Log(d.Kernel, fixture.Initramfs(d.Kernel))
}

// tec runs the installed command against this namespace, and returns all that it printed.
func (e *env) tec(args ...string) (string, error) {
	out, err := harness.Run(e.ctx, nil, nil, filepath.Join(installed(), "tec"), append(args, "--kubeconfig", cp.Kubeconfig, "-n", e.ns)...)
	if failed, ok := errors.AsType[*harness.RunError](err); ok {
		return string(out) + failed.Stderr, err
	}
	return string(out), err
}

func (e *env) setBootPolicy(spec v1alpha1.BootPolicy) {
	e.Helper()
	e.patch(e.cluster, `{"spec":{"bootPolicy":`+string(must(json.Marshal(spec)))+`}}`)
}

func TestAgentSendsItsLogAndRefusalsEndTheSearch(t *testing.T) {
	e, d := newInstall(t), fixture.Debian()
	e.approve("debian", debianImage())
	enrolment, n := e.ignite(), e.realNode(nil)
	e.must(n.BootLogged(e.ctx, debianLog()))
	e.must(n.Provision(e.ctx, enrolment.RawConfig))
	m := e.machine(enrolment.ID)
	e.awaitReason(m, v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
	e.contains(must(e.tec("explain", m.Name)), "The boot is approved", "match       initramfs")

	for reason, log := range map[v1alpha1.Reason]fixture.Log{
		v1alpha1.ReasonInitramfsNotApproved:  d.Log(d.Kernel, []byte("changed")),
		v1alpha1.ReasonKernelNotApproved:     d.Log(d.OtherKernel, nil),
		v1alpha1.ReasonCommandLineNotAllowed: debianLog().WithArguments("quiet rd.break"),
	} {
		e.must(n.BootLogged(e.ctx, log))
		console := errorText(n.Unlock(e.ctx, n.Disk))
		message := e.awaitReason(m, v1alpha1.Attested, reason, "debian")
		e.contains(console, message)
		explained, err := e.tec("explain", enrolment.ID)
		e.contains(explained+errorText(err), message, "SEEN", "EXPECTED", "exit status 1")
	}

	e.must(n.BootLogged(e.ctx, debianLog()))
	e.must(n.Unlock(e.ctx, n.Disk))
	must(harness.Run(e.ctx, n.Env, nil, filepath.Join(installed(), "tec-agent"), "leave-initrd"))
	e.contains(errorText(n.Unlock(e.ctx, n.Disk)), "boot phase leave-initrd")
	n.Env = append(n.Env, "TEC_EVENTLOG="+n.Dir+"/missing")
	e.contains(errorText(n.Unlock(e.ctx, n.Disk)), "TEC_EVENTLOG", "no such file")
}

func TestNodeThatHasSentALogCannotGoWithoutOne(t *testing.T) {
	e := newInstall(t)
	e.approve("debian", debianImage())
	stock := e.enrol().booted(debianLog().Boot())
	key := e.unlocks(stock)
	earlier, answer := e.challenged(e.client(e.brokerURL), stock)
	e.must(earlier.Attest(e.ctx, answer))

	e.unlocks(stock.logged(debianLog()))
	_, err := e.unlock(stock)
	e.refused(err, http.StatusUnauthorized, "has attested with an event log before", v1alpha1.EventLogSinceAnnotation)
	_, err = earlier.Key(e.ctx, kbs.ResourcePath(stock.id))
	e.refused(err, http.StatusUnauthorized, "has attested with an event log before")
	m := e.machine(stock.id)
	e.awaitReason(m, v1alpha1.Attested, v1alpha1.ReasonEventLogRequired)

	broken := stock.logged(debianLog())
	broken.tpm.EventLog = broken.tpm.EventLog[:999]
	e.awaitRefusal(broken, http.StatusUnauthorized, "event log cannot be read", "cut short")

	e.patch(m, fmt.Sprintf(`{"metadata":{"annotations":{%q:null}}}`, v1alpha1.EventLogSinceAnnotation))
	if e.unlocks(stock).Checksum() != key.Checksum() {
		t.Fatal("the key changed")
	}
}

func TestBootPolicyBitesAtOnceAndHardenedFollowsIt(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	e.unlocks(n)
	e.awaitReason(e.cluster, v1alpha1.Hardened, v1alpha1.ReasonProtectionsOff, "neither is the kernel", "initramfs", "PCR 7 is not pinned")
	session, answer := e.challenged(e.client(e.brokerURL), n)
	e.must(session.Attest(e.ctx, answer))

	e.setBootPolicy(v1alpha1.BootPolicy{RequireEventLog: true})
	e.awaitRefusal(n, http.StatusUnauthorized, "sent no event log")
	_, err := session.Key(e.ctx, kbs.ResourcePath(n.id))
	e.refused(err, http.StatusUnauthorized, "boot policy has changed")
	e.until(e.cluster, "reporting less", func() bool { return missing(fmt.Sprint(e.cluster.Status.Conditions), "requireEventLog") != "" })

	for _, bad := range []v1alpha1.BootPolicy{
		{KernelArguments: []v1alpha1.ArgumentPattern{"*"}}, {KernelArguments: []v1alpha1.ArgumentPattern{"rd.*=1"}}, {KernelArguments: []v1alpha1.ArgumentPattern{"a b"}},
		{FirmwareApplications: []v1alpha1.TypedDigest{"abc"}}, {Platforms: []v1alpha1.Platform{{Name: "empty"}}},
	} {
		changed := get(e, e.cluster).DeepCopy()
		changed.Spec.BootPolicy = bad
		e.contains(errorText(cp.Client.Update(e.ctx, changed)), "spec.bootPolicy", "Invalid value")
	}
}

func TestM2DbxUpdatePassesUnlessPinnedAndOneApprovalRestoresTheKey(t *testing.T) {
	e := newInstall(t)
	e.approve("debian", debianImage())
	before := e.enrol().logged(debianLog())
	after := before.logged(debianLog().Set(7, 4, fixture.Measured(7, fixture.Sum("a longer dbx"))))
	key := e.unlocks(before)
	e.unlocks(after)

	must(e.tec("approve", "--platform", "ovmf", "--efivars", fixture.Testdata("boots", "A", "efivars")))
	e.unlocks(before)
	e.awaitRefusal(after, http.StatusUnauthorized, "PCR 7", "differs from ovmf in dbx")
	e.awaitReason(e.machine(after.id), v1alpha1.Attested, v1alpha1.ReasonPlatformNotApproved)
	refused, _ := e.tec("approve", "--platform", "ovmf", "--from-machine", after.id)
	e.contains(refused, "choose another name")

	must(e.tec("approve", "--platform", "ovmf-2", "--from-machine", after.id))
	if e.unlocks(after).Checksum() != key.Checksum() || e.unlocks(before).Checksum() != key.Checksum() {
		t.Fatal("the key changed")
	}
}

func TestM4WithdrawingAnImageWarnsOfTheNodesThatDependOnIt(t *testing.T) {
	e := newFleet(t)
	e.approve("b", labelled(fixture.MadeUpBoot("b", "b")))
	halfway, done := e.enrol().booted(fixture.MadeUpBoot("a", "b")), e.enrol().booted(fixture.MadeUpBoot("b", "b"))
	for _, n := range []node{halfway, done} {
		e.unlocks(n)
		e.awaitReason(e.machine(n.id), v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
	}
	e.settle()
	e.delete(e.image("a", ""))
	if warning := e.awaitEvent("a", v1alpha1.ReasonNodesDependOnIt); missing(warning, halfway.id) != "" || missing(warning, done.id) == "" {
		t.Fatal(warning)
	}
	e.awaitRefusal(halfway, http.StatusUnauthorized)
	e.unlocks(halfway.booted(done.tpm.Boot))
}
