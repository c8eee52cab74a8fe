package component

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/pin"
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
