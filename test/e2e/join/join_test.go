package join_test

import (
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestANodeJoinsOnlyAsItselfAndOnSomeonesWord(t *testing.T) {
	s := newSite(t, `"mode":"Enforce"`)
	n := s.enrolled()
	s.refuses(n, "a", "Nobody vouches", "tec approve --join "+n.machine())
	s.Shell("tec approve --join " + n.machine())

	foreign := n
	foreign.volume = fixture.Sum("another volume")
	foreign.tpm = n.tpm.Logged(e2e.DebianLog()).Running(foreign.volume)
	s.refuses(foreign, "a", "PCR 15")
	early := n
	early.tpm = n.tpm.Logged(e2e.DebianLog())
	s.refuses(early, "a", "PCR 11")
	_, err := s.client().Unlock(s.Context(), n.tpm, pin.Settings{Path: kbs.ResourcePath(n.id)})
	s.Refused(err, http.StatusUnauthorized, "only to the initramfs")
	_, err = s.AgentClient(s.BrokerURL).Running(s.Context(), n.tpm, kbs.NodeRequest{Machine: n.id})
	s.Refused(err, http.StatusUnauthorized, "TLS")

	// The cookie of a heartbeat that passed opens nothing.
	c := s.client()
	session := fixture.Must(c.Auth(s.Context()))
	fixture.Must(c.Running(s.Context(), n.tpm, kbs.NodeRequest{Machine: n.id, VolumeEvents: []string{n.volume.String()}}))
	_, err = session.Key(s.Context(), kbs.ResourcePath(n.id))
	s.Refused(err, http.StatusUnauthorized, "has not attested")

	kubelet := s.credential(n, "a")
	s.enforced(true)
	s.Contains(e2e.ErrorText(kubelet.Create(s.Context(), e2e.NodeNamed("a"))), "registerWithTaints")
	s.Must(kubelet.Create(s.Context(), e2e.NodeNamed("a", e2e.StartingTaint)))
	s.shows(passing)
	s.refuses(n, "b", "is the Node a")
	s.credential(n, "a")
	s.Fails(`kubectl patch tecm `+n.machine()+` --type merge -p '{"spec":{"state":{"node":"b"}}}'`, "tec reset --node")

	other := s.vouched()
	s.refuses(other, "a", "another Machine's")
	s.Fails("tec approve --join "+other.machine()+" --node a", "another Machine's")
	s.Create(e2e.NodeNamed("running"))
	s.refuses(other, "running", "There is a Node running already")
	s.shows(passing, "unlinked NoSchedule")
	s.Shell("tec approve --join " + other.machine() + " --node node/Running")
	s.credential(other, "running")
	s.shows(passing, passing)

	s.Shell("tec revoke --machine a")
	s.shows("failing NoSchedule", passing)
	s.refuses(n, "", "revoked")
}

func TestOfMachinesThatClaimOneNameOneGetsIt(t *testing.T) {
	s := newSite(t, `"mode":"Audit"`)
	nodes, granted := []node{s.vouched(), s.vouched(), s.vouched()}, make(chan bool)
	for _, n := range nodes {
		go func() {
			csr, _ := e2e.SigningRequest("same", nil)
			for {
				_, err := s.ask(n, csr)
				if err == nil || strings.Contains(err.Error(), "another Machine's") || s.Context().Err() != nil {
					granted <- err == nil
					return
				}
			}
		}()
	}
	if got := []bool{<-granted, <-granted, <-granted}; len(slices.DeleteFunc(got, func(ok bool) bool { return !ok })) != 1 {
		t.Fatal("not exactly one has the name")
	}
}

// file has someone ask for a kubelet's certificate.
func (s *site) file(c client.Client, name, signer string, template *x509.CertificateRequest) *certificatesv1.CertificateSigningRequest {
	s.Helper()
	der, _ := e2e.SigningRequest(name, template)
	usage := certificatesv1.UsageClientAuth
	if signer == certificatesv1.KubeletServingSignerName {
		usage = certificatesv1.UsageServerAuth
	}
	csr := &certificatesv1.CertificateSigningRequest{ObjectMeta: metav1.ObjectMeta{GenerateName: "csr-"}, Spec: certificatesv1.CertificateSigningRequestSpec{
		Request: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}), SignerName: signer, Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, usage},
	}}
	s.Must(c.Create(s.Context(), csr))
	return csr
}

func (s *site) signed(csr *certificatesv1.CertificateSigningRequest) {
	s.Helper()
	s.Until(csr, "signed", func() bool { return len(csr.Status.Certificate) > 0 })
}

func TestNobodyElseApprovesButForTheExemptAndInAnEmergency(t *testing.T) {
	const clientSigner = certificatesv1.KubeAPIServerClientKubeletSignerName
	s := newSite(t, `"mode":"Enforce"`)
	plane := e2e.NodeNamed("plane")
	plane.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
	s.Create(plane)
	s.Until(s.Cluster, "aware of it", func() bool { return slices.Equal(s.Cluster.Status.Nodes.Exempt, []string{"plane"}) })
	s.shows("unlinked")
	s.enforced(true)
	broker := s.Deployment("trustee-deployment")
	s.Until(broker, "kept to the control plane", func() bool {
		return broker.Spec.Template.Spec.Affinity != nil && len(broker.Spec.Template.Spec.Tolerations) == 1
	})

	// These may do anything, so the controller manager approves whatever it is allowed to.
	s.signed(s.file(as("system:node:plane", "system:nodes"), "plane", clientSigner, nil))
	s.signed(s.file(as("system:bootstrap:abcdef", v1alpha1.ExemptGroup), "new-plane", clientSigner, nil))
	token, renewal := s.file(as("system:bootstrap:abcdef"), "stranger", clientSigner, nil), s.file(as("system:node:old", "system:nodes"), "old", clientSigner, nil)
	s.Fails("kubectl certificate approve "+token.Name, "Only tec-operator approves", v1alpha1.ExemptGroup)
	s.Fails("kubectl certificate approve "+renewal.Name, "Only tec-operator approves")
	s.Shell("kubectl certificate approve " + token.Name + " --as=me --as-group=system:masters --as-group=" + v1alpha1.ExemptGroup)
	s.signed(token)
	if len(e2e.Get(s.Env, renewal).Status.Conditions) > 0 {
		t.Fatalf("a worker renewed its own certificate: %+v", renewal.Status)
	}

	// The other way in needs no operator either.
	s.Operator.Kill()
	s.SetSpec(`"nodes":{"mode":"Audit"}`)
	s.enforced(false)
	s.Shell("kubectl certificate approve " + renewal.Name)
	s.StartOperator()
	s.Until(broker, "let go", func() bool {
		e2e.Get(s.Env, s.Deployment(broker.Name)).DeepCopyInto(broker)
		return broker.Spec.Template.Spec.Affinity == nil
	})
}

func TestServingCertificatesAreForTheNodesOwnNames(t *testing.T) {
	s := newSite(t, `"mode":"Enforce","addressRanges":["192.0.2.0/24"]`)
	n, kubelet := s.joined("a")
	neighbour := e2e.NodeNamed("b")
	neighbour.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.0.2.2"}}
	s.Create(neighbour)
	s.shows(passing, "unlinked NoSchedule")
	serving := func(address string) *certificatesv1.CertificateSigningRequest {
		return s.file(kubelet, "a", certificatesv1.KubeletServingSignerName, &x509.CertificateRequest{DNSNames: []string{"a"}, IPAddresses: []net.IP{net.ParseIP(address)}})
	}
	theirs := serving("192.0.2.2")
	s.Contains(s.AwaitEvent(n.machine(), v1alpha1.ReasonServingWaits), theirs.Name, "another Node's")
	if s.signed(serving("192.0.2.1")); len(e2e.Get(s.Env, theirs).Status.Conditions) > 0 {
		t.Fatalf("%+v", theirs.Status)
	}
}
