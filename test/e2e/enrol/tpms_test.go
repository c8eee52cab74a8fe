package enrol_test

import (
	"crypto"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rsa"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-tpm/tpm2"

	"github.com/tecoperator/tec-operator/internal/node/tpm"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// Where a maker puts the certificates.
const (
	rsaCertificateIndex  = 0x01c00002
	p256CertificateIndex = 0x01c0000a
	chainIndex           = 0x01c00100
)

func tpmOf(e *e2e.Env, n *harness.Node) *tpm.TPM {
	t := fixture.Must(tpm.Open(n.Socket))
	e.Cleanup(func() { _ = t.Close() })
	return t
}

func endorsementKey(e *e2e.Env, n *harness.Node, template tpm2.TPMTPublic) crypto.PublicKey {
	t := tpmOf(e, n)
	created := fixture.Must(tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHEndorsement, InPublic: tpm2.New2B(template)}.Execute(t))
	fixture.Must(tpm2.FlushContext{FlushHandle: created.ObjectHandle}.Execute(t))
	return fixture.Must(tpm2.Pub(*fixture.Must(created.OutPublic.Contents())))
}

// burn writes an index of the TPM's memory, as its maker would.
func burn(e *e2e.Env, n *harness.Node, index tpm2.TPMHandle, content []byte) {
	t := tpmOf(e, n)
	fixture.Must(tpm2.NVDefineSpace{AuthHandle: tpm2.TPMRHOwner, PublicInfo: tpm2.New2B(tpm2.TPMSNVPublic{
		NVIndex: index, NameAlg: tpm2.TPMAlgSHA256, DataSize: uint16(len(content)),
		Attributes: tpm2.TPMANV{OwnerWrite: true, OwnerRead: true, AuthRead: true, NoDA: true},
	})}.Execute(t))
	for i, chunk := range slices.Collect(slices.Chunk(content, 512)) {
		name := fixture.Must(tpm2.NVReadPublic{NVIndex: index}.Execute(t)).NVName
		fixture.Must(tpm2.NVWrite{
			AuthHandle: tpm2.TPMRHOwner, NVIndex: tpm2.NamedHandle{Handle: index, Name: name}, Data: tpm2.TPM2BMaxNVBuffer{Buffer: chunk}, Offset: uint16(512 * i),
		}.Execute(t))
	}
}

// persist stores a primary key, as other software may have.
func persist(e *e2e.Env, n *harness.Node, handle tpm2.TPMHandle, template tpm2.TPMTPublic, password string) crypto.PublicKey {
	t := tpmOf(e, n)
	created := fixture.Must(tpm2.CreatePrimary{
		PrimaryHandle: tpm2.TPMRHEndorsement, InPublic: tpm2.New2B(template),
		InSensitive: tpm2.TPM2BSensitiveCreate{Sensitive: &tpm2.TPMSSensitiveCreate{UserAuth: tpm2.TPM2BAuth{Buffer: []byte(password)}}},
	}.Execute(t))
	fixture.Must(tpm2.EvictControl{Auth: tpm2.TPMRHOwner, ObjectHandle: tpm2.NamedHandle{Handle: created.ObjectHandle, Name: created.Name}, PersistentHandle: handle}.Execute(t))
	fixture.Must(tpm2.FlushContext{FlushHandle: created.ObjectHandle}.Execute(t))
	return fixture.Must(tpm2.Pub(*fixture.Must(created.OutPublic.Contents())))
}

func evict(e *e2e.Env, n *harness.Node, handle tpm2.TPMHandle) {
	name := storedKeys(e, n)[handle]
	fixture.Must(tpm2.EvictControl{Auth: tpm2.TPMRHOwner, ObjectHandle: tpm2.NamedHandle{Handle: handle, Name: tpm2.TPM2BName{Buffer: []byte(name)}}, PersistentHandle: handle}.Execute(tpmOf(e, n)))
}

// storedKeys gives the name of the key at each persistent handle.
func storedKeys(e *e2e.Env, n *harness.Node) map[tpm2.TPMHandle]string {
	t, names := tpmOf(e, n), map[tpm2.TPMHandle]string{}
	listed := fixture.Must(tpm2.GetCapability{Capability: tpm2.TPMCapHandles, Property: 0x81000000, PropertyCount: 64}.Execute(t))
	for _, handle := range fixture.Must(listed.CapabilityData.Data.Handles()).Handle {
		names[handle] = string(fixture.Must(tpm2.ReadPublic{ObjectHandle: handle}.Execute(t)).Name.Buffer)
	}
	return names
}

func changePassword(e *e2e.Env, n *harness.Node, hierarchy tpm2.TPMHandle, from, to string) {
	fixture.Must(tpm2.HierarchyChangeAuth{
		AuthHandle: tpm2.AuthHandle{Handle: hierarchy, Auth: tpm2.PasswordAuth([]byte(from))}, NewAuth: tpm2.TPM2BAuth{Buffer: []byte(to)},
	}.Execute(tpmOf(e, n)))
}

// highRange is a template of the EK profile's high range, for RSA of that size or else for that curve.
// Its policy is worked out as the profile's annex defines it, where the agent has a table.
func highRange(hash tpm2.TPMAlgID, rsaBits tpm2.TPMKeyBits, curve tpm2.TPMECCCurve) tpm2.TPMTPublic {
	h := fixture.Must(hash.Hash())
	sum := func(parts ...string) string {
		digest := h.New()
		digest.Write([]byte(strings.Join(parts, "")))
		return string(digest.Sum(nil))
	}
	zero := string(make([]byte, h.Size()))
	a := sum(sum(zero, "\x00\x00\x01\x51\x40\x00\x00\x0b")) // PolicySecret of the endorsement hierarchy
	index := fixture.Must(tpm2.NVName(&tpm2.TPMSNVPublic{
		NVIndex: 0x01c07f01 + tpm2.TPMHandle(hash-tpm2.TPMAlgSHA256), NameAlg: hash, AuthPolicy: tpm2.TPM2BDigest{Buffer: []byte(a)}, DataSize: uint16(h.Size() + 2),
		Attributes: tpm2.TPMANV{PolicyWrite: true, WriteAll: true, PPRead: true, OwnerRead: true, AuthRead: true, PolicyRead: true, NoDA: true, Written: true},
	}))
	c := sum(zero, "\x00\x00\x01\x92", string(index.Buffer)) // PolicyAuthorizeNV
	template, aes := tpm2.RSAEKTemplate, fixture.Must(tpm2.RSAEKTemplate.Parameters.RSADetail()).Symmetric
	if hash != tpm2.TPMAlgSHA256 {
		aes.KeyBits = tpm2.NewTPMUSymKeyBits(tpm2.TPMAlgAES, tpm2.TPMKeyBits(256))
	}
	template.NameAlg, template.ObjectAttributes.UserWithAuth, template.Unique = hash, true, tpm2.TPMUPublicID{}
	template.AuthPolicy.Buffer = []byte(sum(zero, "\x00\x00\x01\x71", a, c)) // PolicyOR
	if template.Parameters = tpm2.NewTPMUPublicParms(tpm2.TPMAlgRSA, &tpm2.TPMSRSAParms{Symmetric: aes, KeyBits: rsaBits}); rsaBits == 0 {
		template.Type, template.Parameters = tpm2.TPMAlgECC, tpm2.NewTPMUPublicParms(tpm2.TPMAlgECC, &tpm2.TPMSECCParms{Symmetric: aes, CurveID: curve})
	}
	return template
}

// signing is the template of an attestation key as tpm2_createak makes it, with that hash.
func signing(hash tpm2.TPMAlgID) tpm2.TPMTPublic {
	return tpm2.TPMTPublic{
		Type: tpm2.TPMAlgRSA, NameAlg: tpm2.TPMAlgSHA256,
		ObjectAttributes: tpm2.TPMAObject{FixedTPM: true, FixedParent: true, SensitiveDataOrigin: true, UserWithAuth: true, Restricted: true, SignEncrypt: true},
		Parameters: tpm2.NewTPMUPublicParms(tpm2.TPMAlgRSA, &tpm2.TPMSRSAParms{KeyBits: 2048, Scheme: tpm2.TPMTRSAScheme{
			Scheme: tpm2.TPMAlgRSASSA, Details: tpm2.NewTPMUAsymScheme(tpm2.TPMAlgRSASSA, &tpm2.TPMSSigSchemeRSASSA{HashAlg: hash}),
		}}),
	}
}

// manufactured is a node whose TPM swtpm_setup has given an RSA and a P-384 endorsement
// key, with certificates. It also gives that maker's root, and a file with its intermediate.
func manufactured(e *e2e.Env) (n *harness.Node, root, intermediate string) {
	e.Helper()
	n, dir := e.PoweredOffNode(), e.TempDir()
	for name, content := range map[string]string{
		"setup.conf": fmt.Sprintf("create_certs_tool = swtpm_localca\ncreate_certs_tool_config = %[1]s/ca.conf\ncreate_certs_tool_options = %[1]s/options\n", dir),
		"ca.conf":    fmt.Sprintf("statedir = %[1]s\nsigningkey = %[1]s/key.pem\nissuercert = %[1]s/issuer.pem\ncertserial = %[1]s/serial\n", dir),
		"options":    "",
	} {
		e.Must(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	_, err := harness.Run(e.Context(), nil, nil, "swtpm_setup", "--tpm2", "--tpmstate", n.Dir, "--create-ek-cert", "--pcr-banks", "sha256", "--config", filepath.Join(dir, "setup.conf"))
	e.Must(err)
	e.Must(n.Boot(e.Context(), e2e.GoodBoot))
	return n, string(fixture.Must(os.ReadFile(filepath.Join(dir, "swtpm-localca-rootca-cert.pem")))), filepath.Join(dir, "issuer.pem")
}

// loadedHandles counts the TPM's transient objects and sessions.
func loadedHandles(e *e2e.Env, n *harness.Node) (count int) {
	for _, kind := range []tpm2.TPMHT{tpm2.TPMHTTransient, tpm2.TPMHTHMACSession, tpm2.TPMHTPolicySession} {
		listed := fixture.Must(tpm2.GetCapability{Capability: tpm2.TPMCapHandles, Property: uint32(kind) << 24, PropertyCount: 64}.Execute(tpmOf(e, n)))
		count += len(fixture.Must(listed.CapabilityData.Data.Handles()).Handle)
	}
	return count
}

// activateInSoftware answers a challenge as TPM2_ActivateCredential would, for any key's name.
func activateInSoftware(ek *rsa.PrivateKey, name []byte, challenge *pin.Challenge) []byte {
	seed := fixture.Must(rsa.DecryptOAEP(sha256.New(), nil, ek, challenge.Secret, []byte("IDENTITY\x00")))
	block := fixture.Must(aes.NewCipher(tpm2.KDFa(crypto.SHA256, seed, "STORAGE", name, nil, 128)))
	secret := slices.Clone(challenge.Credential[2+sha256.Size:])
	cipher.NewCFBDecrypter(block, make([]byte, aes.BlockSize)).XORKeyStream(secret, secret) //nolint:staticcheck // the TPM's own mode
	return secret[2:]
}
