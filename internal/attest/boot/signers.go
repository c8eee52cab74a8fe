package boot

import (
	"bytes"
	"crypto/sha256"
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/wire/eventlog"
)

// maxImageSigners is how many certificates of one program are kept.
const maxImageSigners = 8

// variable names one of UEFI's.
type variable struct {
	vendor guid
	name   string
}

var (
	// settings are measured into PCR 7 and vouch for nothing. They change with an update of the firmware's lists.
	settings = []variable{
		{globalGUID, "SecureBoot"}, {globalGUID, "PK"}, {globalGUID, "KEK"}, {globalGUID, "AuditMode"}, {globalGUID, "DeployedMode"},
		{secDBGUID, "dbx"}, {secDBGUID, "dbt"}, {secDBGUID, "dbr"}, {shimGUID, "SbatLevel"}, {shimGUID, "MokListTrusted"},
	}
	firmwareList = variable{secDBGUID, "db"}
	shimLists    = []variable{{secDBGUID, "vendor_db"}, {shimGUID, "MokList"}, {shimGUID, "MokListRT"}}
	// shimCertificate, unlike a list's entry, has no owner before it.
	shimCertificate = variable{shimGUID, "Shim"}
)

// content gives the variable's data, if the event's digest shows that it measures this one.
func (v variable) content(event eventlog.Event) ([]byte, bool) {
	const lengths = 8 + 8
	name := UTF16(v.name)
	start := len(v.vendor) + lengths + len(name)
	if len(event.Data) < start || !bytes.Equal(event.Data[start-len(name):start], name) {
		return nil, false
	}
	return event.Data[start:], variableEvent(v.vendor, v.name, event.Data[start:]) == FromBytes(event.Digest)
}

// Signers picks from PCR 7 whoever has vouched for code. A node can blank an event's data, so
// whatever is not shown to be a setting counts as a signer.
func Signers(events []eventlog.Event) (signers []v1alpha1.BootSigner) {
	var dbSeen, separated bool
	// Firmware starts with SecureBoot, PK, KEK, db and dbx, before it runs anyone's code.
	const firstSettings = 5
	for i, event := range events {
		var data []byte
		is := func(v variable) (ok bool) {
			data, ok = v.content(event)
			return ok
		}
		entry := func() Digest { return FromBytes(sha256.Sum256(data[min(len(guid{}), len(data)):])) }
		switch digest := FromBytes(event.Digest); {
		case digest == Separator:
			separated = true
		case i < firstSettings && !separated:
			dbSeen = dbSeen || is(firmwareList)
		case slices.ContainsFunc(settings, is):
		case !dbSeen && !separated && is(firmwareList): // the whole list, which comes before any use of it
			dbSeen = true
		case is(firmwareList):
			signers = appendNew(signers, v1alpha1.BootSigner{Key: entry()})
		case slices.ContainsFunc(shimLists, is):
			signers = appendNew(signers, v1alpha1.BootSigner{Key: entry(), Shim: true})
		case is(shimCertificate):
			signers = appendNew(signers, v1alpha1.BootSigner{Key: Sum(data), Shim: true})
		default:
			signers = appendNew(signers, v1alpha1.BootSigner{Key: digest})
		}
	}
	return signers
}

// signers are the certificates in a program's signatures. They are not verified: approving the image approves them.
func (p *PE) signers() (keys []Digest) {
	for _, certificate := range slices.Concat(signerChains(p.signatures)...) {
		keys = appendNew(keys, Sum(certificate.Raw))
	}
	return keys[:min(len(keys), maxImageSigners)]
}
