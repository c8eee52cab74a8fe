package image

import (
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// referrals lets a registry send us on to the IP addresses that the administrator has allowed.
//
// The registry library follows no redirect, and asks no token realm, at a private address, and has no
// setting for exceptions. So it is shown a name in place of each allowed address, and goes on refusing the rest.
type referrals struct {
	registry Registry
	// host is the registry's own, which must keep its spelling to be sent credentials.
	host string
	next http.RoundTripper
	// addresses holds what each name stands for.
	addresses sync.Map
}

// referral finds the host[:port] in a Location or a WWW-Authenticate header.
var referral = regexp.MustCompile(`(?i)((?:^|realm="?)(?:https?:)?//)([^/?#",\s]+)`)

func (r *referrals) RoundTrip(req *http.Request) (*http.Response, error) {
	found, _ := r.addresses.Load(req.URL.Host)
	if address, ok := found.(string); ok {
		req = req.Clone(req.Context())
		req.URL.Host, req.Host = address, address
	}
	answer, err := r.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	for _, header := range [][]string{answer.Header["Location"], answer.Header["Www-Authenticate"]} {
		for i, value := range header {
			header[i] = referral.ReplaceAllStringFunc(value, func(found string) string {
				parts := referral.FindStringSubmatch(found)
				return parts[1] + r.shown(parts[2])
			})
		}
	}
	return answer, nil
}

func (r *referrals) shown(hostPort string) string {
	host := (&url.URL{Host: hostPort}).Hostname()
	allowed := slices.Contains(r.registry.Allowed, host) || slices.Contains(slices.Concat(r.registry.Allowed, r.registry.Insecure), hostPort)
	if _, err := netip.ParseAddr(host); err != nil || !allowed || hostPort == r.host {
		return hostPort
	}
	name := strings.NewReplacer(":", "-", "[", "", "]", "").Replace(hostPort) + ".allowed.invalid"
	r.addresses.Store(name, hostPort)
	return name
}
