package pin

// These are our additions to PUT /register-ak. A node sends an Endorsement; if the
// answer has a Challenge, it sends the same again with a Proof.

// Endorsement is a node's claim about its TPM.
type Endorsement struct {
	// EKPublic and AKPublic are each a TPMT_PUBLIC.
	EKPublic []byte `json:"ek_public"`
	AKPublic []byte `json:"ak_public"`
	// Certificate is the endorsement key's, as the TPM stores it. Intermediates are
	// more, in DER, one after the other.
	Certificate   []byte `json:"certificate,omitempty"`
	Intermediates []byte `json:"intermediates,omitempty"`
}

// Challenge holds the two arguments of TPM2_ActivateCredential.
type Challenge struct {
	Credential []byte `json:"credential"`
	Secret     []byte `json:"secret"`
	Expires    int64  `json:"expires"`
}

// Proof answers it. An empty secret says that the TPM would not.
type Proof struct {
	Secret  []byte `json:"secret"`
	Expires int64  `json:"expires"`
}
