package join_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/policy/membership"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// turns has the tests run one at a time, since Nodes belong to no namespace.
var turns sync.Mutex

const install = `tec manifests --nodes -n "$NAMESPACE" | kubectl apply -f -`

// site is an installation with Debian's image approved, and a broker that serves TLS.
type site struct {
	*e2e.Desk
	at          pin.Server
	port        int32
	certificate tls.Certificate
	broker      *e2e.Running
}

// newSite turns nothing on if nodes, which are members of spec.nodes, is empty.
func newSite(t *testing.T, nodes string) *site {
	e := e2e.NewEnv(t)
	e.StartOperator()
	e.Install()
	e.IgnitionURL, e.AKURL = e.StartServer(component.Register, 0, nil), e.StartServer(component.AKRegister, e.Cluster.Spec.AttestationKeyRegisterPort, nil)+"/register-ak"
	e.Approve("a", e2e.Labelled(e2e.GoodBoot))
	e.Approve("debian", e2e.DebianImage())
	cert, key := fixture.Certificate(e.Host)
	s := &site{Desk: e.NewDesk(e2e.Plane), port: fixture.Must(harness.FreePorts(e.Host, 1))[0], certificate: fixture.Must(tls.X509KeyPair(cert, key))}
	s.at = pin.Server{URL: "https://" + harness.Address(e.Host, s.port), Cert: string(cert)}
	e.BrokerURL = "http://" + harness.Address(e.Host, s.port) // it serves both, since the profile is Stock
	s.Set("NAMESPACE", e.Namespace)
	s.startBroker()

	turns.Lock()
	t.Cleanup(func() {
		defer turns.Unlock()
		e.Operator.Kill()
		// The policies stay, and the next test turns them to its own namespace.
		e.Must(client.IgnoreNotFound(e2e.Plane.Client.Patch(context.Background(), e.Cluster, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"nodes":null}}`)))))
		e.Must(e2e.Plane.Client.DeleteAllOf(context.Background(), &corev1.Node{}))
		e.Must(e2e.Plane.Client.DeleteAllOf(context.Background(), &certificatesv1.CertificateSigningRequest{}))
	})
	if nodes != "" {
		s.Shell(install)
		s.SetSpec(`"nodes":{%s}`, nodes)
		s.AwaitReason(s.Cluster, v1alpha1.NodesAttested, v1alpha1.ReasonAllPass)
	}
	return s
}

func (s *site) startBroker() {
	s.LaunchServer(component.Broker, s.port, nil, func(o *server.Options) {
		o.Certificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &s.certificate, nil }
	})
	s.broker = s.LastStarted
	s.Await(func() error { _, err := harness.GetWith(s.Context(), s.client().HTTP, s.at.URL+"/readyz"); return err })
}

func (s *site) client() *agent.Client {
	c := fixture.Must(agent.NewClient(s.at))
	c.HTTP.Transport.(*http.Transport).DisableKeepAlives = true
	return c
}

// node has its key in memory, and has left its initramfs.
type node struct {
	id     string
	tpm    *fixture.SoftTPM
	volume fixture.Digest
}

func (n node) machine() string { return v1alpha1.MachineName(n.id) }

// enrolled is a node that nobody has vouched for.
func (s *site) enrolled() node {
	s.Helper()
	e := s.Enrol().Logged(e2e.DebianLog())
	n := node{e.ID, e.TPM.Running(fixture.Sum(e.ID)), fixture.Sum(e.ID)}
	s.Await(func() error {
		return harness.ReportVolume(s.Context(), e.TPM, pin.Settings{Servers: []pin.Server{s.at}, Path: kbs.ResourcePath(n.id)}, n.volume)
	})
	return n
}

func (s *site) vouched() node {
	n := s.enrolled()
	s.Shell("tec approve --join " + n.machine())
	return n
}

func (s *site) ask(n node, csr []byte) (kbs.NodeAnswer, error) {
	return s.client().Running(s.Context(), n.tpm, kbs.NodeRequest{Machine: n.id, VolumeEvents: []string{n.volume.String()}, CSR: csr})
}

// refuses waits until the node's request, as the Node of that name or with "" as a heartbeat, is refused with those words.
func (s *site) refuses(n node, name string, words ...string) {
	s.Helper()
	s.Await(func() error {
		var csr []byte
		if name != "" {
			csr, _ = e2e.SigningRequest(name, nil)
		}
		answer, err := s.ask(n, csr)
		if answer.Certificate != "" {
			s.Fatal("it got a certificate as", name)
		}
		return e2e.Refusal(err, http.StatusUnauthorized, words...)
	})
}

// beat has the node send heartbeats, whatever the answer, until stop is called.
func (s *site) beat(n node) (stop func()) {
	ctx, cancel := context.WithCancel(s.Context())
	var beating sync.WaitGroup
	beating.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(300 * time.Millisecond) {
			_, _ = s.ask(n, nil)
		}
	})
	stop = func() { cancel(); beating.Wait() }
	s.Cleanup(stop)
	return stop
}

// credential gets the node a certificate, and gives a client that has only that.
func (s *site) credential(n node, name string) client.Client {
	s.Helper()
	csr, key := e2e.SigningRequest(name, nil)
	config := rest.AnonymousClientConfig(e2e.Plane.Config)
	s.Await(func() error {
		answer, err := s.ask(n, csr)
		config.CertData, config.KeyData = []byte(answer.Certificate), key
		return err
	})
	return fixture.Must(client.New(config, client.Options{}))
}

// as is a client of someone else's, who may do anything.
func as(user string, groups ...string) client.Client {
	config := rest.CopyConfig(e2e.Plane.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: user, Groups: append(groups, "system:masters")}
	return fixture.Must(client.New(config, client.Options{}))
}

// joined is a node that has registered as a kubelet does, and passes.
func (s *site) joined(name string) (node, client.Client) {
	s.Helper()
	n := s.vouched()
	kubelet := s.credential(n, name)
	s.Must(kubelet.Create(s.Context(), e2e.NodeNamed(name, e2e.StartingTaint)))
	return n, kubelet
}

// shown is a Node's state, then each other label of ours, and then each taint's effect.
func shown(node *corev1.Node) string {
	words := []string{node.Labels[v1alpha1.NodeStateLabel], node.Labels[v1alpha1.AttestedLabel], node.Labels[v1alpha1.NodeImageLabel]}
	for _, t := range node.Spec.Taints {
		if membership.IsOurs(t) {
			words = append(words, string(t.Effect))
		}
	}
	return strings.Join(slices.DeleteFunc(words, func(w string) bool { return w == "" }), " ")
}

const passing = "passing true debian"

// shows waits until all the Nodes, in the order of their names, are shown so.
func (s *site) shows(want ...string) {
	s.Helper()
	s.Await(func() error {
		var got []string
		for _, node := range s.nodes() {
			got = append(got, shown(&node))
		}
		return e2e.Unless(slices.Equal(got, want), fmt.Sprintf("the Nodes are %q, not %q", got, want))
	})
}

func (s *site) nodes() []corev1.Node {
	var all corev1.NodeList
	s.Must(e2e.Plane.Client.List(s.Context(), &all))
	return all.Items
}

// enforced waits until the API server has taken the policies up, or has dropped them.
func (s *site) enforced(want bool) {
	s.Helper()
	kubelet := as("system:node:probe", "system:nodes")
	s.Await(func() error {
		said := e2e.ErrorText(kubelet.Create(s.Context(), e2e.NodeNamed("probe"), client.DryRunAll))
		return e2e.Unless(strings.Contains(said, "must start with the taint") == want && (want || said == "no error"), said)
	})
}
