package upgrade_test

import (
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/controller/approvedimage"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/trustee"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
	"github.com/tecoperator/tec-operator/test/trusteetest"
)

// The cluster object has no profile and no managedTLS, so it gains TLS.
func TestNodesOnHTTPUnlockBesideTLS(t *testing.T) {
	c := newCluster(t)
	c.load()
	spec := e2e.Get(c.Env, c.Cluster).Spec
	c.StartOperator(func(o *controller.Options) {
		o.Target.Config, o.Embedded, o.ListenHost, o.Measure = e2e.Plane.Config, true, c.Host, approvedimage.InJob
	})
	address, stock := harness.Address(c.Host, spec.TrusteeKbsPort), nodes()["stock"]
	c.BrokerURL = "http://" + address
	c.AwaitReady(c.BrokerURL)
	c.Await(func() error {
		_, err := c.Unlock(e2e.Node{ID: stock.ID, TPM: stock.tpm("pin")})
		c.Must(err)
		return c.migrated()
	})
	c.Until(c.Secret(component.CASecret), "there", func() bool { return true })
	secure := fixture.Must(agent.NewClient(pin.Server{URL: "https://" + address, Cert: string(e2e.Get(c.Env, c.Secret(component.CASecret)).Data["tls.crt"])}))
	defer secure.Close()
	secure.HTTP.Transport.(*http.Transport).TLSClientConfig.ServerName, _, _ = strings.Cut(spec.PublicTrusteeAddr, ":") // the stored address
	c.Await(func() error {
		_, err := secure.Unlock(c.Context(), stock.tpm("pin"), pin.Settings{Path: kbs.ResourcePath(stock.ID)})
		return err
	})
	c.AwaitReason(c.Cluster, v1alpha1.Enrolling, v1alpha1.ReasonRecipientsNeeded)
	if !equality.Semantic.DeepEqual(c.Cluster.Spec, spec) {
		t.Fatalf("the spec has changed: %+v", c.Cluster.Spec)
	}

	// A node is held at once to what its last boot under the earlier release proved.
	if logged, bare := e2e.Get(c.Env, c.machineOf("logged")).State().Proven, e2e.Get(c.Env, c.machineOf("stock")).State().Proven; logged == nil || !logged.SecureBoot || bare.SecureBoot {
		t.Fatalf("%+v and %+v", logged, bare)
	}
}

func TestTrusteeServesOnAsTheBrokerAndAsAFurtherServer(t *testing.T) {
	c := newCluster(t)
	c.load()
	auth := c.Secret(trustee.AuthSecret)
	auth.Data = fixture.Must(trustee.CompleteAuth(nil))
	c.Create(auth)
	site := trusteetest.NewSite(t, c.Host, "spare", auth.Data, true)
	spare := trusteetest.StartStandIn(site.Config)
	t.Cleanup(spare.Kill)
	c.SetSpec(`"keyBroker":"Trustee","externalTrustees":[{"name":"spare","url":%q,"ca":%q}]`, site.Endpoint.URL, site.Endpoint.CA)
	c.startOperator()
	c.Until(c.Deployment("trustee-deployment"), "there", func() bool { return true })

	pod := trusteetest.NewPod(t, e2e.Plane.Client, c.Namespace, c.Host, fixture.Must(harness.FreePorts(c.Host, 1))[0])
	if scheme := pod.Container().ReadinessProbe.HTTPGet.Scheme; scheme != corev1.URISchemeHTTP {
		t.Fatalf("Trustee speaks %s", scheme)
	}
	stock := nodes()["stock"]
	for _, s := range []*trusteetest.StandIn{pod.StandIn(t), spare} {
		c.Await(func() error {
			held := s.State()
			return e2e.Unless(held.Resources[kbs.ResourcePath(stock.ID)] == string(c.storedKey(stock).Resource()) &&
				held.Mentions(stock.tpm("pin").Boot.PCR(4).String()), "a Trustee lacks the stock node's key or boot")
		})
	}
	c.AwaitReason(c.Cluster, v1alpha1.Enrolling, v1alpha1.ReasonStockProfileNeeded)
}
