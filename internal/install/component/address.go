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

// Address is where nodes reach the server, or is "" if the spec has no usable one.
func (s *Server) Address(spec v1alpha1.TrustedExecutionClusterSpec) (address string) {
	switch s {
	case Register:
		address, _ = RegisterAddress(spec)
	case AKRegister:
		address, _ = pin.ParseAddress(spec.PublicAttestationKeyRegisterAddr)
	default:
		address, _ = pin.ParseAddress(spec.PublicTrusteeAddr)
	}
	return address
}

// Hosts are the names under which a server is reached.
func (s *Server) Hosts(namespace string, spec v1alpha1.TrustedExecutionClusterSpec) []string {
	service := s.Service + "." + namespace + ".svc"
	hosts := []string{service, service + ".cluster.local"}
	if address := s.Address(spec); address != "" {
		hosts = append(hosts, strings.TrimSuffix((&url.URL{Host: address}).Hostname(), "."))
	}
	return hosts
}
