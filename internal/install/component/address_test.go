package component_test

import (
	"slices"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
)

func TestTheRegistrationServerDefaultsToTheBrokersHost(t *testing.T) {
	for _, c := range []struct{ broker, register, want, host string }{
		{"kbs.example:8080", "", "kbs.example:8000", "kbs.example"},
		{"[fd00::1]:8080", "", "[fd00::1]:8000", "fd00::1"},
		{"kbs.example", "join.example.:443", "join.example.:443", "join.example"},
		{"", "", "", ""},
		{"http://kbs.example", "", "", ""},
	} {
		spec := v1alpha1.TrustedExecutionClusterSpec{PublicTrusteeAddr: c.broker, PublicRegisterServerAddr: c.register}
		got, err := component.RegisterAddress(spec)
		if hosts := component.Register.Hosts("tec", spec); got != c.want || (err != nil) != (c.want == "") || slices.Contains(hosts, c.host) != (c.host != "") {
			t.Errorf("%+v: %q, %v, with the hosts %v", c, got, err, hosts)
		}
	}
}
