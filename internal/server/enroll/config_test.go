package enroll

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	ignition "github.com/coreos/ignition/v2/config/v3_6"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestIgnitionAcceptsTheStubWhichUsesTLSIfThereIsACA(t *testing.T) {
	for scheme, ca := range map[string]string{"http": "", "https": fixture.NewMaker("ca", nil).PEM()} {
		config, report, err := ignition.Parse(fixture.Must(json.Marshal(Stub("tec.example:8000", []byte(ca)))))
		if err != nil || len(report.Entries) > 0 || *config.Ignition.Config.Merge[0].Source != scheme+"://tec.example:8000"+pin.IgnitionPath {
			t.Fatalf("%s: %+v, %v, %v", scheme, config, report, err)
		}
		if cas := config.Ignition.Security.TLS.CertificateAuthorities; ca != "" && !strings.HasSuffix(*cas[0].Source, base64.StdEncoding.EncodeToString([]byte(ca))) {
			t.Errorf("it trusts %s", *cas[0].Source)
		}
	}
}

func TestATokenNamesTrusteesAndThenStandbysEachWithItsCA(t *testing.T) {
	own, other := pin.Server{URL: "https://own", Cert: fixture.NewMaker("own", nil).PEM()}, fixture.NewMaker("other", nil).PEM()
	spec := v1alpha1.TrustedExecutionClusterSpec{
		FallbackBrokers:  []v1alpha1.FallbackBroker{{URL: "https://standby/"}, {URL: "http://plain"}},
		ExternalTrustees: []v1alpha1.ExternalTrustee{{URL: "https://drained", Drain: true}, {URL: "https://trustee", CA: "\ufeff" + strings.ReplaceAll(other, "\n", "\r\n  ")}},
	}
	want := []pin.Server{own, {URL: "https://trustee", Cert: other}, {URL: "https://standby", Cert: own.Cert}, {URL: "http://plain"}}
	if got, err := withOthers(own, spec); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	// With no certificate the node would trust the system's roots.
	spec.FallbackBrokers[0].CA = "junk"
	if _, err := withOthers(own, spec); err == nil || !strings.Contains(err.Error(), "spec.fallbackBrokers") {
		t.Error(err)
	}
}
