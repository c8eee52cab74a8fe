package tdx

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/sha256"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	"github.com/google/go-tdx-guest/abi"
	"github.com/google/go-tdx-guest/pcs"
	pb "github.com/google/go-tdx-guest/proto/tdx"
	"github.com/google/go-tdx-guest/verify"

	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// A TD quote is a header, a body and what vouches for them. Version 5 puts the body's type and
// size before it. go-tdx-guest knows version 4 alone, so it reads version 5 laid out as that,
// and the signatures are checked here.
const (
	tdHeader     = 48
	tdDescriptor = 6
	tdBody10     = 584
	// TDX 1.5 appends the module's present version, and a hash of the service TDs. Neither is
	// judged: hosts bind a migration service to TDs whose attributes forbid migration too.
	tdBody15 = tdBody10 + 16 + 48
	// Its extended body goes on with the index of the VM that the report is for. The rest is not judged:
	// the TD's id, its devices, and where it ran before any migration, which its attributes must allow.
	tdBody15Ex = tdBody15 + 1 + 236
)

// tdBodies gives the size of each type of body.
var tdBodies = map[uint16]uint32{2: tdBody10, 3: tdBody15, 4: tdBody15Ex}

var errShortTDQuote = errors.New("the evidence has no whole TD quote")

// tdFrame is an unverified quote.
type tdFrame struct {
	asV4 []byte
	// signedV5 is what a quote of version 5 signs.
	signedV5 []byte
}

func frameTDQuote(raw []byte) (tdFrame, error) {
	le := binary.LittleEndian
	if len(raw) < tdHeader+tdDescriptor {
		return tdFrame{}, errShortTDQuote
	}
	if version := le.Uint16(raw); version == 4 {
		return tdFrame{asV4: raw}, checkTDLengths(raw)
	} else if version != 5 {
		return tdFrame{}, fmt.Errorf("the TD quote is of version %d; only versions 4 and 5 are supported", version)
	}
	kind, size := le.Uint16(raw[tdHeader:]), le.Uint32(raw[tdHeader+2:])
	if want, known := tdBodies[kind]; !known || size != want {
		return tdFrame{}, fmt.Errorf("the TD quote has a body of type %d and %d bytes; only types 2, 3 and 4 are supported, of 584, 648 and 885 bytes", kind, size)
	}
	end := tdHeader + tdDescriptor + int(size)
	if len(raw) < end {
		return tdFrame{}, errShortTDQuote
	}
	body := raw[tdHeader+tdDescriptor : end]
	// As with SEV-SNP's VMPL: only the paravisor's own report says which vTPM it serves.
	if size == tdBody15Ex && body[tdBody15] != 0 {
		return tdFrame{}, fmt.Errorf("the TD quote is for the nested VM %d, and not for the paravisor", body[tdBody15])
	}
	f := tdFrame{
		asV4:     slices.Concat([]byte{4, 0}, raw[2:tdHeader], body[:tdBody10], raw[end:]),
		signedV5: raw[:end],
	}
	return f, checkTDLengths(f.asV4)
}

// checkTDLengths checks those that go-tdx-guest's parser takes on trust.
func checkTDLengths(b []byte) error {
	const (
		signedData = tdHeader + tdBody10 + 4 // after a length
		authData   = 64 + 64 + 6 + 384 + 64  // in it: after a signature, a key, a tag, the QE's report and its signature
		chainTag   = 6
	)
	if len(b) < signedData {
		return errShortTDQuote
	}
	size := int64(binary.LittleEndian.Uint32(b[signedData-4:]))
	if size > int64(len(b)-signedData) || size < authData+2 ||
		size < authData+2+int64(binary.LittleEndian.Uint16(b[signedData+authData:]))+chainTag {
		return errShortTDQuote
	}
	return nil
}

func (v verifier) verifyTDQuote(raw []byte) (*tdPlatform, error) {
	frame, err := frameTDQuote(raw)
	if err != nil {
		return nil, err
	}
	parsed, err := abi.QuoteToProto(frame.asV4)
	if err != nil {
		return nil, fmt.Errorf("the TD quote is malformed: %s", text.Line(err.Error(), 200))
	}
	quote, ok := parsed.(*pb.QuoteV4)
	if !ok {
		return nil, errors.New("the TD quote is malformed")
	}
	certification := quote.GetSignedData().GetCertificationData().GetQeReportCertificationData()
	p := &tdPlatform{body: quote.GetTdQuoteBody(), enclave: certification.GetQeReport()}
	var rest []byte
	if p.pck, rest, err = nextCertificate(certification.GetPckCertificateChainData().GetPckCertChain()); err != nil {
		return nil, err
	}
	if p.issuer, _, err = nextCertificate(rest); err != nil {
		return nil, err
	}
	if frame.signedV5 != nil {
		err = v.verifyV5(frame.signedV5, quote.GetSignedData(), p)
	} else {
		// Without GetCollateral, this checks the chain and the signatures and fetches nothing.
		err = verify.TdxQuote(quote, &verify.Options{TrustedRoots: v.roots, Now: v.now})
	}
	if err != nil {
		return nil, fmt.Errorf("the TD quote does not verify up to Intel's root: %s", text.Line(err.Error(), 300))
	}
	p.certified, err = pcs.PckCertificateExtensions(p.pck)
	return p, err
}

// verifyV5 follows the chain down: Intel's root, the platform's certificate, the quoting
// enclave's report, the key that this names, and the quote.
func (v verifier) verifyV5(signed []byte, proof *pb.Ecdsa256BitQuoteV4AuthData, p *tdPlatform) error {
	issuers := x509.NewCertPool()
	issuers.AddCert(p.issuer)
	chains, err := p.pck.Verify(x509.VerifyOptions{Roots: v.roots, Intermediates: issuers, CurrentTime: v.now})
	if err != nil {
		return err
	}
	// Intel's root certifies other things too, and revocation is looked up under this issuer.
	if len(chains[0]) != 3 || p.pck.Subject.CommonName != "Intel SGX PCK Certificate" || p.issuer.Subject.CommonName != "Intel SGX PCK Platform CA" {
		return errors.New("its certificate is not a PCK certificate of the Platform CA")
	}
	certification := proof.GetCertificationData().GetQeReportCertificationData()
	report, err := abi.EnclaveReportToAbiBytes(p.enclave)
	if err != nil {
		return err
	}
	if !signedBy(p.pck.PublicKey, report, certification.GetQeReportSignature()) {
		return errors.New("the platform did not sign the quoting enclave's report")
	}
	named := sha256.Sum256(slices.Concat(proof.GetEcdsaAttestationKey(), certification.GetQeAuthData().GetData()))
	if !bytes.Equal(p.enclave.GetReportData(), kbs.Fit(named[:], 64)) {
		return errors.New("the quoting enclave's report names another key")
	}
	key, err := ecdsa.ParseUncompressedPublicKey(elliptic.P256(), slices.Concat([]byte{4}, proof.GetEcdsaAttestationKey()))
	if err != nil || !signedBy(key, signed, proof.GetSignature()) {
		return errors.New("the quoting enclave's key did not sign it")
	}
	return nil
}

// signedBy checks a signature as Intel spells one: ECDSA over SHA-256, as two bare numbers.
func signedBy(signer crypto.PublicKey, message, signature []byte) bool {
	key, ok := signer.(*ecdsa.PublicKey)
	der, err := abi.SignatureToDER(signature)
	digest := sha256.Sum256(message)
	return ok && err == nil && ecdsa.VerifyASN1(key, digest[:], der)
}

func nextCertificate(chain []byte) (cert *x509.Certificate, rest []byte, err error) {
	block, rest := pem.Decode(chain)
	if block == nil {
		return nil, nil, errors.New("a certificate is missing from the chain")
	}
	cert, err = x509.ParseCertificate(block.Bytes)
	return cert, rest, err
}
