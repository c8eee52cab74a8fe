package join_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func TestAWithdrawnImageTaintsUpToTheCapAndComesBack(t *testing.T) {
	s := newSite(t, `"mode":"Enforce","maxTainted":"50%"`)
	a, _ := s.joined("a")
	s.joined("b")
	s.joined("c")
	s.shows(passing, passing, passing)
	s.AwaitReason(s.Cluster, v1alpha1.NodesAttested, v1alpha1.ReasonAllPass)
	s.Settle()
	audit := s.Audit()
	for range 3 {
		fixture.Must(s.ask(a, nil))
	}
	if s.Settle(); len(e2e.Writes(audit)) > 0 {
		t.Fatal("heartbeats wrote more than Leases:", e2e.Writes(audit))
	}

	s.Shell("tec revoke debian")
	s.shows("failing NoSchedule", "failing NoSchedule", "failing")
	s.AwaitReason(s.Cluster, v1alpha1.NodesAttested, v1alpha1.ReasonSomeFail, "failing: a, b, c", "No taint is on 1")
	s.refuses(a, "a", "no approved image")
	s.Fails("tec nodes", "failing, tainted", a.machine(), "a, b, c")
	s.SetSpec(`"nodes":{"evict":true,"maxTainted":1}`)
	s.shows("failing NoSchedule NoExecute", "failing", "failing")
	s.Approve("debian", e2e.DebianImage()) // and no node attests again
	s.shows(passing, passing, passing)
	s.Shell("tec nodes")
}

func TestARolledBackTPMFailsUntilAnAdministratorSaysSo(t *testing.T) {
	s := newSite(t, `"mode":"Enforce"`)
	n, _ := s.joined("a")
	n.tpm.Resets = 5
	fixture.Must(s.ask(n, nil))
	s.Await(func() error {
		return e2e.Unless(e2e.Get(s.Env, s.Machine(n.id)).Status.Heartbeat.ResetCount == 5, "not recorded")
	})
	n.tpm.Resets = 4
	s.refuses(n, "a", "rolled back", "tec reset --count")
	s.shows("failing NoSchedule")
	s.Shell("tec reset --count a")
	s.credential(n, "a")
	s.shows(passing)
}

func TestSilenceOutlivesARestartAndAnOutageTaintsNobody(t *testing.T) {
	s := newSite(t, `"mode":"Enforce","maxTainted":"100%","evict":true,"heartbeatSeconds":1`)
	a, _ := s.joined("a")
	b, _ := s.joined("b")
	stopA := s.beat(a)
	s.beat(b)
	s.shows(passing, passing)

	const silent = "silent true debian"
	s.Operator.Kill()
	stopA()
	s.StartOperator()
	s.shows(silent+" NoSchedule", passing)

	// With no operator to see it, the brokers go down for longer than silence takes.
	s.Operator.Kill()
	before := shown(&s.nodes()[1])
	s.broker.Kill()
	time.Sleep(3 * time.Second)
	s.StartOperator()
	if strings.HasSuffix(before, "NoSchedule") { // this machine was too busy for b's heartbeats
		s.shows(silent+" NoSchedule", silent+" NoSchedule")
	} else {
		s.shows(silent+" NoSchedule", silent)
	}

	s.startBroker()
	s.beat(a)
	s.shows(passing, passing)
}

func TestItIsOffUntilAskedForAndLeavesNothing(t *testing.T) {
	s := newSite(t, "")
	s.Create(e2e.NodeNamed("a"), e2e.NodeNamed("stock"))
	n := s.vouched()
	_, err := s.ask(n, nil)
	s.Refused(err, http.StatusNotFound, "spec.nodes.mode")
	s.SetSpec(`"nodes":{"mode":"Audit"}`)
	s.AwaitReason(s.Cluster, v1alpha1.NodesAttested, v1alpha1.ReasonRolesNeeded, "tec manifests --nodes")
	s.shows("", "")

	s.Shell(install)
	s.AwaitReason(s.Cluster, v1alpha1.NodesAttested, v1alpha1.ReasonSomeFail, "would refuse", "unlinked: a, stock")
	s.Fails("tec status", "would refuse")
	stock := s.Enrol()
	s.Unlocks(stock)
	s.Shell("tec approve --join " + stock.ID + " --node stock")
	s.shows("unlinked", "unlocked a")

	for _, end := range []func(){func() { s.SetSpec(`"nodes":null`) }, func() { s.Patch(s.Cluster, e2e.ConfirmDelete); s.Delete(s.Cluster); s.AwaitGone(s.Cluster) }} {
		s.SetSpec(`"nodes":{"mode":"Enforce"}`)
		s.shows("unlinked NoSchedule", "unlocked a")
		s.enforced(true)
		end()
		s.shows("", "")
		s.enforced(false)
	}
}

// The agent is the real one here, on swtpm, and kubectl runs it as a kubelet would.
func TestThePlugInKeepsItsCertificateWhileTheBrokerIsAway(t *testing.T) {
	s := newSite(t, `"mode":"Enforce","apiServer":"`+e2e.Plane.Config.Host+`"`)
	n, enrolment := s.PoweredOffNode(), s.Ignite()
	enrolment.Servers = []pin.Server{s.at}
	s.Must(n.BootLogged(s.Context(), e2e.DebianLog()))
	s.Await(func() error { return n.Provision(s.Context(), string(fixture.Must(json.Marshal(enrolment.Config)))) })
	s.Must(n.ReportVolume(s.Context()))
	for _, variable := range append(n.Env[1:], "AGENT="+n.Agent()) {
		name, value, _ := strings.Cut(variable, "=")
		s.Set(name, value)
	}
	s.Fails("$AGENT kubeconfig node", "handover.json is missing")
	s.Must(n.LeaveInitramfs(s.Context(), n.Volume()))
	s.Shell("tec approve --join " + enrolment.ID + " --node a")
	s.Await(func() error { _, err := s.Try("$AGENT kubeconfig node; grep -x NODE_NAME=a node/node.env"); return err })
	const whoAmI = "kubectl --kubeconfig node/kubelet.conf create --raw /apis/authentication.k8s.io/v1/selfsubjectreviews -f - <<<{}"
	s.Await(func() error { _, err := s.Try(whoAmI + " | grep system:node:a"); return err })
	first := s.Shell("$AGENT kubelet-credential --node A")

	s.broker.Kill()
	kept := `"$TEC_RUN/kubelet.json"`
	past := func(field string) { s.Shell(`sed -i 's/"` + field + `":"[0-9]*/"` + field + `":"2000/' ` + kept) }
	past("Due")
	certificate := func(out string) string { before, _, _ := strings.Cut(out, "expirationTimestamp"); return before }
	if certificate(s.Shell("$AGENT kubelet-credential --node a")) != certificate(first) {
		t.Fatal("it is another certificate")
	}
	past("Ends")
	s.Fails("$AGENT kubelet-credential --node a", "the kubelet has no certificate", "connection refused")
	s.startBroker()
	s.Await(func() error { past("Due"); _, err := s.Try(whoAmI); return err })

	// swtpm counts its resets, and a state that is put back has fewer.
	s.Shell("cp " + n.Dir + "/tpm2-00.permall old-state")
	reboot := func() {
		s.Must(n.BootLogged(s.Context(), e2e.DebianLog()))
		s.Must(n.LeaveInitramfs(s.Context(), n.Volume()))
	}
	reboot()
	reboot()
	s.Shell("$AGENT kubeconfig node")
	n.PowerOff()
	s.Shell("cp old-state " + n.Dir + "/tpm2-00.permall")
	reboot()
	s.Fails("$AGENT kubelet-credential --node a", "rolled back")
}

func TestAClusterObjectThatGoesBeforeItIsInstalledLeavesNothingStuck(t *testing.T) {
	s := newSite(t, `"mode":"Audit"`)
	s.Must(e2e.Plane.Client.Delete(s.Context(), s.Cluster))
	s.AwaitGone(s.Cluster)

	var refused atomic.Int32
	s.Operator.SetHook(func(req *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if strings.HasSuffix(req.URL.Path, s.Cluster.Name+"/status") && req.URL.Query().Get("fieldManager") == string(kube.OperatorManager) {
			refused.Add(1)
			return harness.Failure(req, http.StatusInternalServerError, "InternalError"), nil
		}
		return send()
	})
	s.Cluster = s.NewCluster()
	s.Cluster.Spec.Nodes.Mode = v1alpha1.NodesAudit
	s.Create(s.Cluster)
	s.Await(func() error { return e2e.Unless(refused.Load() >= 5, "the installation is not tried again") })
	s.Must(e2e.Plane.Client.Delete(s.Context(), s.Cluster, e2e.Orphan))
	s.AwaitGone(s.Cluster)
}
