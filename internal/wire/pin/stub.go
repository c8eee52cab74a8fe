package pin

// Stub is the Ignition config that "tec ignition" prints, with nothing but its head. Ignition's own type
// would also print each empty section.
type Stub struct {
	Ignition struct {
		Version string `json:"version"`
		Config  struct {
			Merge []Resource `json:"merge"`
		} `json:"config"`
		Security struct {
			TLS struct {
				CertificateAuthorities []Resource `json:"certificateAuthorities"`
			} `json:"tls"`
		} `json:"security,omitzero"`
	} `json:"ignition"`
}

// Resource is something that Ignition fetches.
type Resource struct {
	Source      string   `json:"source"`
	HTTPHeaders []Header `json:"httpHeaders,omitempty"`
}

// Header is one of its request's.
type Header struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

const (
	// IgnitionPath is the route that a stub merges.
	IgnitionPath = "/ignition-clevis-pin-trustee"
	// InlinePEM starts the source of a stub's CA.
	InlinePEM = "data:text/plain;base64,"
)
