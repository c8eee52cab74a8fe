// Package kbs is the wire format of Trustee's key broker protocol, as the stock
// attester speaks it. The broker and the agent share it.
package kbs

import "encoding/json"

// Fixed values of the protocol.
const (
	BasePath   = "/kbs/v0"
	Version    = "0.4.0"
	TEETPM     = "tpm"
	CookieName = "kbs-session-id"
	// PCRCount is how many registers a quote covers.
	PCRCount = 24
	// MaxEventLog is the size of the largest event log that we take.
	MaxEventLog = 512 << 10
	// MaxBootFiles is the size of those files together. With the largest log, they fit in one request.
	MaxBootFiles = 192 << 10
)

// AuthRequest opens an exchange.
type AuthRequest struct {
	Version     string          `json:"version"`
	TEE         string          `json:"tee"`
	ExtraParams json.RawMessage `json:"extra-params"`
}

// Challenge answers it. The nonce is opaque text.
type Challenge struct {
	Nonce       string          `json:"nonce"`
	ExtraParams json.RawMessage `json:"extra-params"`
}

// AttestRequest answers the challenge.
type AttestRequest struct {
	// InitData is a claim that nothing on a stock node measures. We read nothing
	// from it.
	InitData    *InitData   `json:"init-data"`
	RuntimeData RuntimeData `json:"runtime-data"`
	Evidence    Evidence    `json:"tee-evidence"`
}

// Host is what a node says of itself.
type Host struct {
	Hostname string   `json:"hostname,omitempty"`
	Serial   string   `json:"serial,omitempty"`
	UUID     string   `json:"uuid,omitempty"`
	MACs     []string `json:"macs,omitempty"`
	Brokers  []string `json:"brokers,omitempty"`
}

// VMAttestRequest is a confidential VM's AttestRequest. The form of its evidence depends on the VM.
type VMAttestRequest struct {
	RuntimeData RuntimeData `json:"runtime-data"`
	Evidence    struct {
		Primary    json.RawMessage `json:"primary_evidence"`
		Additional string          `json:"additional_evidence"`
	} `json:"tee-evidence"`
}

// InitData is configuration that a node claims to have started with.
type InitData struct {
	Format string `json:"format"`
	Body   string `json:"body"`
}

// RuntimeData is what the quote is bound to.
type RuntimeData struct {
	Nonce string    `json:"nonce"`
	Key   PublicKey `json:"tee-pubkey"`
}

// Evidence holds the quote.
type Evidence struct {
	Primary TPMEvidence `json:"primary_evidence"`
	// Additional is other devices' evidence. It is hashed as received.
	Additional string `json:"additional_evidence"`
}

// TPMEvidence is evidence of the kind "tpm".
type TPMEvidence struct {
	// AKPublic is a DER SubjectPublicKeyInfo.
	AKPublic []byte   `json:"ak_public"`
	Quote    TPMQuote `json:"tpm_quote"`
	// EventLog is the firmware's log. It is our addition, which Trustee ignores.
	EventLog []byte `json:"event_log,omitempty"`
	// BootFiles is the content of the text files and fonts that GRUB has read. It is our addition too.
	BootFiles [][]byte `json:"boot_files,omitempty"`
	// Host is another. The quote does not cover it.
	Host Host `json:"host,omitzero"`
}

// TPMQuote is an unverified quote.
type TPMQuote struct {
	// Message is a TPMS_ATTEST, and Signature a TPMT_SIGNATURE over it.
	Message   []byte `json:"message"`
	Signature []byte `json:"signature"`
	// PCRs are the SHA-256 bank's values in hex.
	PCRs []string `json:"pcrs"`
}

// AttestAnswer holds a JWT. The stock client parses it and uses only the cookie.
type AttestAnswer struct {
	Token string `json:"token"`
}

// Problem is the body of a refusal. The stock client attests again after a 401
// only if both members are there.
type Problem struct {
	Type   string `json:"type"`
	Detail string `json:"detail"`
}

// ProblemKind is the last part of a Problem's type.
type ProblemKind string

// The kinds of Problem, under Trustee's names where it has one.
const (
	AttestationError ProblemKind = "AttestationError"
	PolicyDeny       ProblemKind = "PolicyDeny"
	TokenNotFound    ProblemKind = "TokenNotFound"
	InvalidRequest   ProblemKind = "InvalidRequest"
	InvalidPath      ProblemKind = "InvalidRequestPath"
	Unavailable      ProblemKind = "ServiceUnavailable"
)

// NewProblem makes the body of a refusal.
func NewProblem(kind ProblemKind, detail string) Problem {
	return Problem{Type: "https://github.com/confidential-containers/kbs/errors/" + string(kind), Detail: detail}
}

// ResourcePath is where a Machine's disk key is served.
func ResourcePath(machineID string) string { return "default/" + machineID + "/root" }
