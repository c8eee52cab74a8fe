package enrol_test

import (
	"crypto"
	"crypto/x509"
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-tpm/tpm2"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

const ekHandle, akHandle = 0x81010001, 0x81010002

func fingerprintOf(key crypto.PublicKey) v1alpha1.Fingerprint {
	return v1alpha1.Fingerprint("sha256:" + fixture.Sum(string(fixture.Must(x509.MarshalPKIXPublicKey(key)))).String())
}

// reopens has the node boot again, and get its key.
func reopens(e *e2e.Env, n *harness.Node, token []byte) {
	e.Helper()
	e.Must(n.Boot(e.Context(), e2e.GoodBoot))
	e.Await(func() error {
		_, err := harness.Run(e.Context(), n.Env, token, filepath.Join(e2e.Installed(), "tec-agent"), "decrypt")
		return err
	})
}

func firstBoot(e *e2e.Env, n *harness.Node) (token []byte, bound *v1alpha1.Binding) {
	e.Helper()
	enrolment := e.Ignite()
	e.Await(func() (err error) { token, err = bind(e, n, enrolment); return err })
	return token, e2e.Get(e, e.Machine(enrolment.ID)).Status.Binding
}

func TestTPMsThatOthersHaveUsedEnrolByTheirCertifiedKey(t *testing.T) {
	e, root := e2e.NewFleet(t), fixture.NewMaker("root", nil)
	line := fixture.NewMaker("line", root)
	setEnrollment(e, endorsedBy(root.PEM()))
	var n *harness.Node
	var want crypto.PublicKey
	certify := func(index tpm2.TPMHandle, template tpm2.TPMTPublic) {
		want = endorsementKey(e, n, template)
		burn(e, n, index, root.Certify(want))
	}
	usual := func() { certify(rsaCertificateIndex, tpm2.RSAEKTemplate) }
	rsa3072, p384 := highRange(tpm2.TPMAlgSHA384, 3072, 0), highRange(tpm2.TPMAlgSHA384, 0, tpm2.TPMECCNistP384)
	nonce := []byte("the maker's nonce")
	rsaNonced, eccNonced, ownP384 := tpm2.RSAEKTemplate, tpm2.ECCEKTemplate, p384
	rsaNonced.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgRSA, &tpm2.TPM2BPublicKeyRSA{Buffer: slices.Concat(nonce, make([]byte, 256-len(nonce)))})
	eccNonced.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgECC, &tpm2.TPMSECCPoint{
		X: tpm2.TPM2BECCParameter{Buffer: slices.Concat(nonce, make([]byte, 32-len(nonce)))}, Y: tpm2.TPM2BECCParameter{Buffer: make([]byte, 32)},
	})
	ownP384.ObjectAttributes.NoDA = true

	for name, prepare := range map[string]func(){
		"an RSA-3072 key at the usual handle":  func() { persist(e, n, ekHandle, rsa3072, ""); certify(0x01c0001c, rsa3072) },
		"an ECC key at the attestation key's":  func() { persist(e, n, akHandle, tpm2.ECCEKTemplate, ""); usual() },
		"an attestation key with a password":   func() { persist(e, n, akHandle, signing(tpm2.TPMAlgSHA256), "theirs"); usual() },
		"an attestation key with another hash": func() { persist(e, n, akHandle, signing(tpm2.TPMAlgSHA384), ""); usual() },
		"another key than the certified one":   func() { persist(e, n, ekHandle, rsaNonced, ""); usual() },
		"a certified key with no template":     func() { persist(e, n, 0x81010077, ownP384, ""); certify(0x01c00016, ownP384) },
		"a padded serial number": func() {
			want = endorsementKey(e, n, tpm2.RSAEKTemplate)
			burn(e, n, rsaCertificateIndex, root.WithSerial(root.Certify(want), 0, 2, 3, 4))
		},
		"an RSA nonce and template": func() {
			template := tpm2.RSAEKTemplate
			template.ObjectAttributes.NoDA = true
			burn(e, n, 0x01c00003, nonce)
			burn(e, n, 0x01c00004, tpm2.Marshal(template))
			template.Unique = rsaNonced.Unique
			certify(rsaCertificateIndex, template)
		},
		"an ECC nonce alone":    func() { burn(e, n, 0x01c0000b, nonce); certify(p256CertificateIndex, eccNonced) },
		"high-range RSA-2048":   func() { certify(0x01c00012, highRange(tpm2.TPMAlgSHA256, 2048, 0)) },
		"high-range P-256":      func() { certify(0x01c00014, highRange(tpm2.TPMAlgSHA256, 0, tpm2.TPMECCNistP256)) },
		"high-range P-521":      func() { certify(0x01c00018, highRange(tpm2.TPMAlgSHA512, 0, tpm2.TPMECCNistP521)) },
		"a high-range template": func() { burn(e, n, 0x01c00031, tpm2.Marshal(ownP384)); certify(0x01c00030, ownP384) },
		"a stale first certificate": func() {
			burn(e, n, rsaCertificateIndex, root.Certify(&fixture.NewSoftTPM(nil).Key.PublicKey))
			certify(0x01c00016, p384)
		},
		"a padded chain that is split after a gap": func() {
			want = endorsementKey(e, n, tpm2.ECCEKTemplate)
			burn(e, n, p256CertificateIndex, line.Certify(want))
			burn(e, n, chainIndex+1, slices.Concat(root.Certificate.Raw, []byte{0xff, 0xff}, line.Certificate.Raw[:100]))
			burn(e, n, chainIndex+0x20, line.Certificate.Raw[100:])
		},
		"an owner's password": func() { usual(); changePassword(e, n, tpm2.TPMRHOwner, "", "theirs") },
		"an owner's password, and an attestation key with one": func() {
			persist(e, n, akHandle, signing(tpm2.TPMAlgSHA256), "theirs")
			usual()
			changePassword(e, n, tpm2.TPMRHOwner, "", "theirs")
		},
		"an endorsement password and a stored high-range key": func() {
			persist(e, n, 0x81010016, p384, "")
			certify(0x01c00016, p384)
			changePassword(e, n, tpm2.TPMRHEndorsement, "", "theirs")
		},
	} {
		t.Log(name)
		n = e.RealNode(e2e.GoodBoot)
		prepare()
		before := storedKeys(e, n)
		token, bound := firstBoot(e, n)
		after := storedKeys(e, n)
		if bound.EK != fingerprintOf(want) || loadedHandles(e, n) > 0 || len(after) > len(before)+1 {
			t.Errorf("%s: %+v, with %d keys stored", name, bound, len(after))
		}
		for handle, key := range before {
			if after[handle] != key {
				t.Errorf("%s: the key at %#x is gone", name, handle)
			}
		}
		reopens(e, n, token)
		n.PowerOff()
	}
}

func TestANodeKeepsItsAttestationKeyWhileOthersChangeItsTPM(t *testing.T) {
	e := e2e.NewFleet(t)

	// The stock pin's key, or an earlier release's.
	n := e.RealNode(e2e.GoodBoot)
	earlier := persist(e, n, akHandle, signing(tpm2.TPMAlgSHA256), "")
	before := storedKeys(e, n)
	token, bound := firstBoot(e, n)
	if bound.Fingerprint != fingerprintOf(earlier) || !maps.Equal(before, storedKeys(e, n)) {
		t.Fatalf("%+v", bound)
	}
	changePassword(e, n, tpm2.TPMRHOwner, "", "theirs")
	changePassword(e, n, tpm2.TPMRHEndorsement, "", "theirs")
	reopens(e, n, token)

	// One at a spare handle, when another comes to the usual one. The bare endorsement key is the stored one.
	n = e.RealNode(e2e.GoodBoot)
	persist(e, n, akHandle, tpm2.ECCEKTemplate, "")
	bare := persist(e, n, ekHandle, highRange(tpm2.TPMAlgSHA384, 3072, 0), "")
	if token, bound = firstBoot(e, n); bound.EK != fingerprintOf(bare) {
		t.Fatalf("%+v", bound)
	}
	evict(e, n, akHandle)
	persist(e, n, akHandle, signing(tpm2.TPMAlgSHA256), "")
	reopens(e, n, token)

	// A derived one, when the owner's password goes, and then a key is stored.
	n = e.RealNode(e2e.GoodBoot)
	changePassword(e, n, tpm2.TPMRHOwner, "", "theirs")
	token, _ = firstBoot(e, n)
	changePassword(e, n, tpm2.TPMRHOwner, "theirs", "")
	reopens(e, n, token)
	persist(e, n, akHandle, signing(tpm2.TPMAlgSHA256), "")
	reopens(e, n, token)
}

func TestATPMEnrolsWithOneHierarchyAndNamesThePasswordsOfBoth(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.RealNode(e2e.GoodBoot)
	changePassword(e, n, tpm2.TPMRHEndorsement, "", "theirs")
	token, bound := firstBoot(e, n)
	if reopens(e, n, token); bound.EK != "" {
		t.Fatalf("%+v", bound)
	}
	evict(e, n, akHandle)
	changePassword(e, n, tpm2.TPMRHOwner, "", "theirs")
	_, err := bind(e, n, e.Ignite())
	e.Contains(e2e.ErrorText(err), "owner hierarchy has a password", "endorsement hierarchy has a password")
}
