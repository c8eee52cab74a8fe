package evidence

import (
	"bytes"
	"slices"

	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// VerifyWhole is Verify for a vTPM, whose quote holds the whole of the digest. An
// old attester may have spelled what it hashed in more than one way.
func VerifyWhole(e kbs.TPMEvidence, reportData ...[]byte) (*Quote, error) {
	return verify(e, func(extraData []byte) bool {
		return slices.ContainsFunc(reportData, func(digest []byte) bool { return bytes.Equal(extraData, digest) })
	})
}
