package pin

import "github.com/tecoperator/tec-operator/internal/wire/kbs"

// ReferralPath is our addition to the broker. A node that is refused asks there whether its TPM is new to its
// disk, and where to file its key. A token names no other server, whichever release or pin made it.
const ReferralPath = kbs.BasePath + "/referral"

// ReferralRequest is the body of a POST.
type ReferralRequest struct {
	// Path is the disk key's.
	Path string `json:"path"`
	// AttestationKey is a PEM, or "" if the TPM has none yet.
	AttestationKey string `json:"attestation_key,omitempty"`
	// Token is the JWE from the disk, which only the disk key can have made. A node first asks without it.
	Token string `json:"token,omitempty"`
}

// Referral is its answer.
type Referral struct {
	// Bound says that the key is that Machine's already, so that there is nothing to file.
	Bound bool `json:"bound,omitempty"`
	// Registration and Voucher come for a token that opens. The voucher lets that one key ask for that one Machine.
	Registration *Registration `json:"registration,omitempty"`
	Voucher      *Proof        `json:"voucher,omitempty"`
}
