package component

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// RegisterAddress is where nodes reach the registration server.
func RegisterAddress(spec v1alpha1.TrustedExecutionClusterSpec) (string, error) {
	given := cmp.Or(spec.PublicRegisterServerAddr, spec.PublicTrusteeAddr)
	if given == "" {
		return "", errors.New("the cluster object has no spec.publicTrusteeAddr yet")
	}
	address, err := pin.ParseAddress(given)
	if err != nil || spec.PublicRegisterServerAddr != "" {
		return address, err
	}
	return net.JoinHostPort((&url.URL{Host: address}).Hostname(), fmt.Sprint(Register.ServicePort(spec))), nil
}

// Hosts are the names under which a server is reached.
func (s *Server) Hosts(namespace string, spec v1alpha1.TrustedExecutionClusterSpec) []string {
	public := spec.PublicTrusteeAddr
	switch s {
	case Register:
		public, _ = RegisterAddress(spec) // with none, it has its Service's names alone
	case AKRegister:
		public = spec.PublicAttestationKeyRegisterAddr
	}
	service := s.Service + "." + namespace + ".svc"
	hosts := []string{service, service + ".cluster.local"}
	if address, err := pin.ParseAddress(public); err == nil {
		hosts = append(hosts, strings.TrimSuffix((&url.URL{Host: address}).Hostname(), "."))
	}
	return hosts
}
