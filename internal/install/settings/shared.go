package settings

import (
	"fmt"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
)

// Shared names the servers that are in each other's way. Each has a Service of its own, so they may have the same port
// unless they are embedded. They may have the same address only behind a proxy that reads the path.
func Shared(spec v1alpha1.TrustedExecutionClusterSpec, embedded bool) (found []string) {
	for i, a := range component.Servers {
		for _, b := range component.Servers[i+1:] {
			address := a.Address(spec)
			direct := func(s *component.Server) bool {
				return s.TLSSecret(spec) == s.ManagedSecret() || strings.HasSuffix(address, fmt.Sprint(":", s.ServicePort(spec)))
			}
			if embedded && a.ServicePort(spec) == b.ServicePort(spec) {
				found = append(found, fmt.Sprintf("%s and %s both listen on the port %d", a.Command, b.Command, a.ServicePort(spec)))
			} else if address != "" && strings.EqualFold(address, b.Address(spec)) && (direct(a) || direct(b)) {
				found = append(found, fmt.Sprintf("%s and %s both have the address %s, and each needs a host or a port of its own", a.Command, b.Command, address))
			}
		}
	}
	return found
}
