// Package pin holds the formats of the clevis pin "trustee": its config, its key
// registration, and the token that it keeps in a LUKS header.
package pin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/tecoperator/tec-operator/internal/wire/certs"
)

// Name is the pin's name in clevis and in Ignition.
const Name = "trustee"

// Server is an address and the CA to trust for it. The stock pin needs both as
// strings, so neither is ever left out.
type Server struct {
	URL  string `json:"url"`
	Cert string `json:"cert"`
}

// Settings say where a key comes from. They are kept in the token.
type Settings struct {
	Servers []Server `json:"servers"`
	Path    string   `json:"path"`
	// InitData is a JSON object of strings in a config, and TOML in a token.
	InitData *string `json:"initdata"`
	Rounds   *Rounds `json:"num_retries"`
	// Network is our addition: the static addresses that the node had when it made the token.
	Network []Link `json:"network,omitempty"`
	// DerivedAK is another: the fingerprint of the node's attestation key, if its TPM could not store that.
	DerivedAK string `json:"derived_ak,omitempty"`
}

// Link is an interface's static settings.
type Link struct {
	MAC       string         `json:"mac"`
	Addresses []netip.Prefix `json:"addresses"`
	Routes    []Route        `json:"routes,omitempty"`
	DNS       []netip.Addr   `json:"dns,omitempty"`
}

// Route is one through a gateway.
type Route struct {
	To  netip.Prefix `json:"to"`
	Via netip.Addr   `json:"via"`
}

// Config is the argument of clevis encrypt.
type Config struct {
	Settings
	AttestationKey *AttestationKey `json:"attestation_key"`
	// Offline is a later stock pin's. Only false is accepted.
	Offline bool `json:"offline,omitempty"`
}

// AttestationKey says where to register the node's key.
type AttestationKey struct {
	Registration Registration `json:"registration"`
}

// Registration is that server, and the Machine to register for. An empty URL
// skips the registration.
type Registration struct {
	Server
	UUID string `json:"uuid"`
	// EKChain is our addition: intermediate certificates, as PEM, to send with the TPM's own.
	EKChain string `json:"ek_chain,omitempty"`
}

// RegisterRequest is the body of PUT /register-ak. The key, a PEM, has two names.
type RegisterRequest struct {
	AttestationKey string `json:"attestation_key,omitempty"`
	PublicKey      string `json:"public_key,omitempty"`
	UUID           string `json:"uuid"`

	Endorsement *Endorsement `json:"endorsement,omitempty"`
	Proof       *Proof       `json:"proof,omitempty"`
	// Voucher is a Referral's.
	Voucher *Proof `json:"voucher,omitempty"`
}

// RegisterAnswer is its answer.
type RegisterAnswer struct {
	Status    string     `json:"status"`
	Message   string     `json:"message,omitempty"`
	Challenge *Challenge `json:"challenge,omitempty"`
	// Waiting comes with a 202: the key is bound only if an administrator acts.
	Waiting bool `json:"waiting,omitempty"`
}

// Rounds is how many times to try all the servers.
type Rounds uint64

// The number of rounds when none is given, and the one spelled "infinity".
const (
	DefaultRounds Rounds = 10
	Forever       Rounds = math.MaxUint64
)

// ParseRounds reads a positive number or "infinity".
func ParseRounds(s string) (Rounds, error) {
	if s == "infinity" {
		return Forever, nil
	}
	n, err := strconv.ParseUint(s, 10, 32)
	if err != nil || n == 0 {
		return 0, fmt.Errorf(`the number of rounds is %.20q; it needs 1 to 4294967295, or "infinity"`, s)
	}
	return Rounds(n), nil
}

// UnmarshalJSON reads a number or a string.
func (r *Rounds) UnmarshalJSON(b []byte) (err error) {
	*r, err = ParseRounds(strings.Trim(string(b), `"`))
	return err
}

// MarshalJSON writes what the stock pin reads.
func (r Rounds) MarshalJSON() ([]byte, error) {
	if r == Forever {
		return []byte(`"infinity"`), nil
	}
	return strconv.AppendUint(nil, uint64(r), 10), nil
}

// ParseConfig reads and checks a config. Unlike a token it may have been typed, so a member that is not known is an error.
func ParseConfig(config []byte) (Config, error) {
	var c Config
	strict := json.NewDecoder(bytes.NewReader(config))
	strict.DisallowUnknownFields()
	// Only the first of these looks past the end of the object.
	if err := cmp.Or(json.Unmarshal(config, &Config{}), strict.Decode(&c)); err != nil {
		return c, fmt.Errorf("the pin's config is not valid: %w", err)
	} else if c.Offline {
		return c, errors.New(`the pin's "offline" is not supported`)
	}
	var damaged error
	check := func(member, bundle string) {
		if _, err := certs.ReadPEM([]byte(bundle)); bundle != "" && err != nil && damaged == nil {
			damaged = fmt.Errorf("the pin's %s %w", member, err)
		}
	}
	for _, server := range c.Servers {
		check(fmt.Sprintf(`"cert" for %.100s`, server.URL), server.Cert)
	}
	if c.AttestationKey != nil && c.AttestationKey.Registration.URL != "" {
		registration := &c.AttestationKey.Registration
		check(`"cert" for its registration`, registration.Cert)
		check(`"ek_chain"`, registration.EKChain)
		if err := registration.clean(); err != nil {
			return c, err
		}
	}
	return c, cmp.Or(c.clean(), damaged)
}

var resourcePath = regexp.MustCompile(`^[\w-][\w.-]*(/[\w-][\w.-]*){2}$`)

func (s *Settings) clean() error {
	if len(s.Servers) == 0 {
		return errors.New(`the pin needs at least one entry in "servers"`)
	}
	for i := range s.Servers {
		if err := s.Servers[i].clean(); err != nil {
			return err
		}
	}
	if s.Path = strings.Trim(s.Path, " \t\r\n/"); !resourcePath.MatchString(s.Path) {
		return fmt.Errorf(`the pin's "path" is %.100q; it needs three parts, as in default/ID/root`, s.Path)
	}
	return nil
}

func (s *Server) clean() error {
	s.URL = strings.TrimSpace(s.URL)
	if u, err := url.Parse(s.URL); err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return fmt.Errorf("%.100q is not an http or https URL", s.URL)
	}
	return nil
}

var hostName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*\.?$`)

// ParseAddress checks a host[:port] that will become part of a server's URL.
func ParseAddress(address string) (string, error) {
	address = strings.TrimRight(strings.TrimSpace(address), "/")
	if strings.Contains(address, ":") && net.ParseIP(address) != nil {
		address = "[" + address + "]"
	}
	u, err := url.Parse("http://" + address)
	if err == nil && u.Host == address && (hostName.MatchString(u.Hostname()) || net.ParseIP(u.Hostname()) != nil) {
		if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() == "" || (err == nil && port > 0) {
			return address, nil
		}
	}
	return "", fmt.Errorf("%.100q is not host[:port], with no scheme or path", address)
}
