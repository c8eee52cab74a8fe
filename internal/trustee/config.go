package trustee

import (
	_ "embed"
	"strconv"
	"strings"
	"text/template"
)

// The ConfigMap that holds Trustee's config, and its entry. Upstream's entry has another
// name, so that in a takeover its pod and ours each find their own.
const (
	ConfigMap   = "trustee-data"
	ConfigField = "kbs.toml"
)

//go:embed kbs-config.toml
var configText string

// What goes into the config is ASCII, which TOML quotes as Go does.
var configTemplate = template.Must(template.New("").Funcs(template.FuncMap{"quote": strconv.Quote}).Parse(configText))

// Config is what differs from one Trustee to the next.
type Config struct {
	// Listen is an IP address and a port. With no address it means all, of both families.
	Listen   string
	Audience string
	// KeyDir holds the entries of AuthSecret, but for AdminKeyField.
	KeyDir string
	// TLSDir holds tls.crt and tls.key. It is empty for plain HTTP.
	TLSDir string
}

// TOML is the config file.
func (c Config) TOML() (string, error) {
	sockets := []string{c.Listen}
	if strings.HasPrefix(c.Listen, ":") {
		// Trustee needs only one of them to open. The first does unless the kernel lacks IPv6.
		sockets = []string{"[::]" + c.Listen, "0.0.0.0" + c.Listen}
	}
	var out strings.Builder
	err := configTemplate.Execute(&out, struct {
		Config
		Sockets                            []string
		Issuer, AdminRole                  string
		AdminPublic, SignerKey, SignerCert string
	}{
		c, sockets, issuer, adminRole,
		c.KeyDir + "/" + AdminPublicField, c.KeyDir + "/" + SignerKeyField, c.KeyDir + "/" + SignerCertField,
	})
	return out.String(), err
}
