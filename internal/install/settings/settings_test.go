package settings_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/settings"
	"github.com/tecoperator/tec-operator/test/fixture"
)

var certificate, _ = fixture.Certificate("127.0.0.1")

// specOf reads the members of a spec, in which GOOD is a certificate, and HALF one with a damaged one after it.
func specOf(members string) (spec v1alpha1.TrustedExecutionClusterSpec) {
	quoted := func(s string) string { return string(fixture.Must(json.Marshal(s))) }
	members = strings.NewReplacer("GOOD", quoted(string(certificate)), "HALF", quoted(string(certificate)+string(certificate[:100]))).Replace(members)
	fixture.Check(yaml.UnmarshalStrict([]byte("{"+members+"}"), &spec))
	return spec
}

func TestWhatCannotWorkIsNamedAndLeftOut(t *testing.T) {
	const sound = `publicTrusteeAddr: " kbs:1/ ", publicRegisterServerAddr: "fd00::1", trusteeKbsPort: 65535, fallbackBrokers: [{url: "https://[::1]:1/"}], ` +
		`externalTrustees: [{name: t, url: "https://t", ca: GOOD}], enrollment: {ekChain: GOOD, google: {projects: [p], endorsementCAs: [GOOD]}}`
	for _, c := range []struct{ given, want, fault string }{
		{``, ``, ""},
		{sound, sound, ""},
		{`publicTrusteeAddr: "http://kbs:8080/"`, `publicTrusteeAddr: "kbs:8080"`, "spec.publicTrusteeAddr"},
		{`publicTrusteeAddr: ` + strings.Repeat("a", 301), ``, "longer than 300"},
		{`publicRegisterServerAddr: "https://kbs/path"`, ``, "spec.publicRegisterServerAddr"},
		{`publicAttestationKeyRegisterAddr: "kbs:65536"`, ``, "spec.publicAttestationKeyRegisterAddr"},
		{`trusteeKbsPort: -1`, ``, "spec.trusteeKbsPort is -1"},
		{`registerServerPort: 65536`, ``, "spec.registerServerPort"},
		{`attestationKeyRegisterPort: 80010`, ``, "spec.attestationKeyRegisterPort"},
		{`fallbackBrokers: [{url: "https://a"}, {url: "https://b", ca: ca.pem}]`, `fallbackBrokers: [{url: "https://a"}]`, "spec.fallbackBrokers[1].ca holds no PEM"},
		{`fallbackBrokers: [{url: "https://a:0"}]`, ``, "spec.fallbackBrokers[0].url"},
		{`externalTrustees: [{name: t, url: "https://t", ca: " "}]`, ``, "spec.externalTrustees[0].ca"},
		{`externalTrustees: [{name: t, url: "https://t", adminURL: "https://t:99999"}]`, ``, "spec.externalTrustees[0].adminURL"},
		{`recovery: {url: "s3://b", endpoint: "https://s3:70000", retentionDays: 9}`, `recovery: {retentionDays: 9}`, "spec.recovery.endpoint"},
		{`enrollment: {endorsementCAs: [GOOD, ""]}`, `enrollment: {endorsementCAs: [GOOD]}`, "spec.enrollment.endorsementCAs[1]"},
		{`enrollment: {endorsementCAs: [HALF]}`, `enrollment: {endorsementCAs: [GOOD]}`, "damaged certificate at line"},
		{`enrollment: {mode: Endorsed, google: {projects: [p], endorsementCAs: [root.pem]}}`, `enrollment: {mode: Endorsed}`, "spec.enrollment.google.endorsementCAs[0]"},
		{`enrollment: {ekChain: chain.pem}`, ``, "spec.enrollment.ekChain"},
	} {
		given := specOf(c.given)
		got, faults := settings.Usable(given)
		if !reflect.DeepEqual(got, specOf(c.want)) || !reflect.DeepEqual(given, specOf(c.given)) || !names(faults, c.fault) {
			t.Errorf("%s: %q, and %+v is left", c.given, faults, got)
		}
	}
}

// names reports whether there is just that fault, or none for "".
func names(faults []string, words string) bool {
	return len(faults) == min(len(words), 1) && strings.Contains(strings.Join(faults, ""), words)
}

func TestServersShareAPortOrAnAddressOnlyWhereThatWorks(t *testing.T) {
	const apart = `trusteeKbsPort: 443, registerServerPort: 443, publicTrusteeAddr: "a:443", publicRegisterServerAddr: "b:443"`
	const proxied = `publicTrusteeAddr: a, publicAttestationKeyRegisterAddr: A`
	for _, c := range []struct {
		given    string
		embedded bool
		fault    string
	}{
		{``, true, ""},
		{apart, false, ""},
		{apart, true, "broker and register-server both listen on the port 443"},
		{`registerServerPort: 8001`, true, "the port 8001"},
		{`profile: Stock, trusteeKbsPort: 8000, publicTrusteeAddr: "a:8000"`, false, "broker and register-server both have the address a:8000"},
		{`profile: Stock, publicTrusteeAddr: "a:8080", publicAttestationKeyRegisterAddr: "a:8080/"`, false, "the address a:8080"},
		{proxied, false, "broker and attestation-key-register"},
		{`profile: Stock, ` + proxied, false, ""},
	} {
		if faults := settings.Shared(specOf(c.given), c.embedded); !names(faults, c.fault) {
			t.Errorf("%+v: %q", c, faults)
		}
	}
}
