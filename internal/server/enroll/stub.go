package enroll

import (
	"encoding/base64"

	ignition "github.com/coreos/ignition/v2/config/v3_6/types"
)

// StubConfig is an Ignition config with nothing but its head. Ignition's own type
// would also print each empty section.
type StubConfig struct {
	Ignition struct {
		Version string `json:"version"`
		Config  struct {
			Merge []resource `json:"merge"`
		} `json:"config"`
		Security *stubSecurity `json:"security,omitempty"`
	} `json:"ignition"`
}

type stubSecurity struct {
	TLS struct {
		CertificateAuthorities []resource `json:"certificateAuthorities"`
	} `json:"tls"`
}

type resource struct {
	Source string `json:"source"`
}

// Stub has a node merge the registration server's answer: over TLS if there is a CA.
func Stub(address string, ca []byte) (stub StubConfig) {
	scheme := "http://"
	if len(ca) > 0 {
		scheme, stub.Ignition.Security = "https://", &stubSecurity{}
		stub.Ignition.Security.TLS.CertificateAuthorities = []resource{{"data:text/plain;base64," + base64.StdEncoding.EncodeToString(ca)}}
	}
	stub.Ignition.Version = ignition.MaxVersion.String()
	stub.Ignition.Config.Merge = []resource{{scheme + address + IgnitionPath}}
	return stub
}
