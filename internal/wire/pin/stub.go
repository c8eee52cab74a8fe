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

// Preview is what a node would be told, and asked for, if it enrolled now.
type Preview struct {
	// Brokers give out disk keys, and Registration, unless nil, takes attestation keys.
	Brokers      []Server `json:"brokers"`
	Registration *Server  `json:"registration,omitempty"`

	NeedsEventLog   bool `json:"needs_event_log"`
	NeedsSecureBoot bool `json:"needs_secure_boot"`
	NeedsEK         bool `json:"needs_ek"`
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
	// PreviewPath takes the same request, creates nothing, and answers with a Preview.
	PreviewPath = "/preview"
	// InlinePEM starts the source of a stub's CA.
	InlinePEM = "data:text/plain;base64,"
)
