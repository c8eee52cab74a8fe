package e2e

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-tpm/tpm2"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func (e *env) setEnrollment(spec v1alpha1.Enrollment) {
	e.Helper()
	e.setSpec(`"enrollment":%s`, must(json.Marshal(spec)))
	e.until(e.secret(component.ChallengeSecret), "there", func() bool { return true })
}

func endorsedBy(authorities ...string) v1alpha1.Enrollment {
	return v1alpha1.Enrollment{Mode: v1alpha1.EnrollEndorsed, EndorsementCAs: authorities}
}

// certified is a node whose TPM stores what store makes of its RSA key's certificate.
func (e *env) certified(maker *fixture.Maker, store func([]byte) []byte) *harness.Node {
	n := e.realNode(goodBoot)
	e.burn(n, rsaCertificateIndex, store(maker.Certify(e.endorsementKey(n, tpm2.RSAEKTemplate))))
	return n
}

// bind has the agent register and fetch its key, as clevis does on a first boot.
func (e *env) bind(n *harness.Node, enrolment harness.Enrolment) (token []byte, err error) {
	return harness.Run(e.ctx, n.Env, []byte("secret"), filepath.Join(installed(), "tec-agent"), "encrypt", enrolment.RawConfig)
}

func (e *env) enrols(n *harness.Node) (*v1alpha1.AttestationKey, harness.Enrolment) {
	e.Helper()
	enrolment := e.ignite()
	e.await(func() error { _, err := e.bind(n, enrolment); return err })
	ak := e.keysOf(enrolment.ID)[0]
	e.awaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonMachineCreated)
	return ak, enrolment
}

// waits insists that the node gets no key, and that its console and its AttestationKey say why.
func (e *env) waits(n *harness.Node, reason v1alpha1.Reason) (*v1alpha1.AttestationKey, harness.Enrolment) {
	e.Helper()
	enrolment := e.ignite()
	_, err := e.bind(n, enrolment)
	e.contains(errorText(err), string(reason), "tec approve --key", "no disk key")
	ak := e.keysOf(enrolment.ID)[0]
	if e.awaitReason(ak, v1alpha1.Approved, reason, "tec approve --key "+ak.Name); get(e, e.machine(enrolment.ID)).Status.Binding != nil {
		e.Fatal("it is bound all the same")
	}
	return ak, enrolment
}

func TestEndorsedTPMEnrolsAndCanBeBanned(t *testing.T) {
	e := newFleet(t)
	n, root, intermediate := e.manufactured()
	e.setEnrollment(endorsedBy(root))
	n.Env = append(n.Env, "TEC_EK_CHAIN="+intermediate)
	ak, enrolment := e.enrols(n)
	ek := strings.TrimSpace(string(must(harness.Run(e.ctx, n.Env, nil, filepath.Join(installed(), "tec-agent"), "ek"))))
	certificate := must(x509.ParseCertificate(ak.Spec.Endorsement.Certificates[0]))
	if s := ak.Status; string(s.EKFingerprint) != ek || ek != "sha256:"+fixture.Sum(string(certificate.RawSubjectPublicKeyInfo)).String() || !strings.HasPrefix(s.Manufacturer, "IBM") {
		t.Fatalf("%+v; the agent says %s", s, ek)
	}

	// With the RSA certificate gone and no key stored, the P-384 key is derived afresh.
	device := e.tpmOf(n)
	name := must(tpm2.NVReadPublic{NVIndex: tpm2.TPMHandle(rsaCertificateIndex)}.Execute(device)).NVName
	must(tpm2.NVUndefineSpace{AuthHandle: tpm2.TPMRHPlatform, NVIndex: tpm2.NamedHandle{Handle: rsaCertificateIndex, Name: name}}.Execute(device))
	stored := must(tpm2.ReadPublic{ObjectHandle: tpm2.TPMHandle(0x81010016)}.Execute(device))
	must(tpm2.EvictControl{Auth: tpm2.TPMRHOwner, ObjectHandle: tpm2.NamedHandle{Handle: 0x81010016, Name: stored.Name}, PersistentHandle: 0x81010016}.Execute(device))
	second, _ := e.enrols(n)
	if second.Status.EKFingerprint == ak.Status.EKFingerprint || e.loadedHandles(n) > 0 {
		t.Fatalf("%+v", second.Status)
	}

	e.contains(must(e.tec("revoke", "--ek", enrolment.ID, string(second.Status.EKFingerprint), "--yes")), "2 nodes would stop booting", enrolment.ID)
	e.awaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonEKBanned)
	_, err := e.bind(n, e.ignite())
	e.contains(errorText(err), "403", "is banned")
	enrolment.AttestationKey = nil
	enrolment.RawConfig = string(must(json.Marshal(enrolment.Config)))
	e.await(func() error {
		_, err := e.bind(n, enrolment)
		return unless(missing(errorText(err), "no disk key", "is banned") == "", errorText(err))
	})
}

func TestEachKeyThatIsNotEndorsedWaitsWithItsOwnReason(t *testing.T) {
	e, maker := newFleet(t), fixture.NewMaker("maker", nil)
	e.setEnrollment(endorsedBy(maker.PEM()))
	good, other := e.certified(maker, bytes.Clone), e.realNode(goodBoot)
	device, otherDevice := e.tpmOf(good), e.tpmOf(other)
	goodPEM, otherPEM := must(device.EnsureAK()), must(otherDevice.EnsureAK())
	// Each step of an exchange goes to the next of two replicas.
	replicas := []string{e.akURL, e.startServer(component.AKRegister, 0, nil) + "/register-ak"}
	register := func(id, key string, claim *pin.Endorsement, activate func(*pin.Challenge) ([]byte, error)) string {
		c := e.client(replicas[0])
		message, err := c.Enrol(e.ctx, pin.RegisterRequest{AttestationKey: key, UUID: id, Endorsement: claim}, func(challenge *pin.Challenge) ([]byte, error) {
			c.URL = replicas[1]
			secret, _ := activate(challenge)
			return secret, nil
		})
		e.must(err)
		return message
	}

	borrowed := must(device.Endorsement())
	borrowed.AKPublic = must(otherDevice.Endorsement()).AKPublic
	loose := *must(tpm2.Unmarshal[tpm2.TPMTPublic](must(device.Endorsement()).AKPublic))
	loose.ObjectAttributes.Restricted, loose.Unique = false, tpm2.TPMUPublicID{}
	created := must(tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHOwner, InPublic: tpm2.New2B(loose)}.Execute(device))
	must(tpm2.FlushContext{FlushHandle: created.ObjectHandle}.Execute(device))
	unrestricted := must(device.Endorsement())
	unrestricted.AKPublic = created.OutPublic.Bytes()
	loosePEM := pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(must(tpm2.Pub(*must(created.OutPublic.Contents())))))})

	// They all name one Machine, which none of them may close to its own TPM.
	enrolment := e.ignite()
	software := node{enrolment.ID, fixture.NewSoftTPM(goodBoot)}
	for reason, attempt := range map[v1alpha1.Reason]struct {
		key   string
		claim *pin.Endorsement
	}{
		v1alpha1.ReasonNotEndorsed: {software.tpm.PEM(), nil}, v1alpha1.ReasonActivationFailed: {otherPEM, borrowed}, v1alpha1.ReasonUnsuitableKey: {string(loosePEM), unrestricted},
	} {
		e.contains(register(enrolment.ID, attempt.key, attempt.claim, device.Activate), string(reason))
		i := slices.IndexFunc(e.keysOf(enrolment.ID), func(ak *v1alpha1.AttestationKey) bool { return ak.Spec.PublicKey == attempt.key })
		ak := e.keysOf(enrolment.ID)[i]
		if e.awaitReason(ak, v1alpha1.Approved, reason); ak.Spec.Endorsement != nil && len(ak.Spec.Endorsement.Certificates) > 0 {
			t.Errorf("%s: certificates are stored with no proof", reason)
		}
	}
	e.awaitRefusal(software, http.StatusUnauthorized, "not approved")
	e.contains(register(enrolment.ID, goodPEM, nil, nil), "NotEndorsed") // a stranger files the public key first
	if message := register(enrolment.ID, goodPEM, must(device.Endorsement()), device.Activate); message != "" {
		t.Fatal(message)
	}
	e.await(func() error { _, err := e.bind(good, enrolment); return err })

	stranger := fixture.NewMaker("stranger", nil)
	ak, _ := e.waits(e.certified(stranger, bytes.Clone), v1alpha1.ReasonUnknownCA)
	e.setEnrollment(endorsedBy(maker.PEM() + stranger.PEM()))
	if e.awaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonMachineCreated); ak.Status.Manufacturer != "Infineon (id:49465800)" {
		t.Fatal(ak.Status)
	}
}

func TestE3CertificatesAsMakersStoreThem(t *testing.T) {
	e, maker := newFleet(t), fixture.NewMaker("maker", nil)
	e.setEnrollment(endorsedBy(maker.PEM()))
	e.enrols(e.certified(maker, func(der []byte) []byte { return append(der, bytes.Repeat([]byte{0xff}, 1600-len(der))...) }))
	e.enrols(e.certified(maker, func(der []byte) []byte {
		return append([]byte{0x10, 0x01, 0, byte(len(der) >> 8), byte(len(der))}, der...)
	}))
	_, err := e.bind(e.certified(maker, func(der []byte) []byte { return der[:len(der)-20] }), e.ignite())
	e.contains(errorText(err), "400", "certificate is truncated")
}

func TestE4IntermediatesECCAndABareEK(t *testing.T) {
	e, root := newFleet(t), fixture.NewMaker("root", nil)
	line := fixture.NewMaker("line", root)
	factory := fixture.NewMaker("factory", line)
	e.setEnrollment(endorsedBy(root.PEM()))
	chained := e.certified(factory, bytes.Clone)
	e.burn(chained, chainIndex, slices.Concat(factory.Certificate.Raw, line.Certificate.Raw))
	e.enrols(chained)
	ecc := e.realNode(goodBoot)
	e.burn(ecc, p256CertificateIndex, root.Certify(e.endorsementKey(ecc, tpm2.ECCEKTemplate)))
	e.enrols(ecc)

	listed, approved := e.realNode(goodBoot), e.realNode(goodBoot)
	ak, _ := e.waits(listed, v1alpha1.ReasonNoEKCertificate)
	e.setEnrollment(v1alpha1.Enrollment{AllowedEKs: []v1alpha1.TypedDigest{v1alpha1.TypedDigest(strings.ToUpper(string(ak.Status.EKFingerprint[7:])))}})
	e.awaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonMachineCreated)
	ak, enrolment := e.waits(approved, v1alpha1.ReasonNoEKCertificate)
	must(e.tec("approve", "--key", ak.Name))
	e.await(func() error { _, err := e.bind(approved, enrolment); return err })
}

func TestE5FailedAttemptsLeakNoHandles(t *testing.T) {
	e, maker := newFleet(t), fixture.NewMaker("maker", nil)
	e.setEnrollment(endorsedBy(maker.PEM()))
	n, enrolment := e.realNode(goodBoot), e.ignite()
	e.burn(n, p256CertificateIndex, maker.Certify(e.endorsementKey(n, tpm2.ECCEKTemplate))) // a key that each attempt must load
	down := enrolment
	down.RawConfig = strings.ReplaceAll(down.RawConfig, e.cluster.Spec.PublicAttestationKeyRegisterAddr, harness.Address(e.host, 1))
	for range 100 {
		_, err := e.bind(n, down)
		e.contains(errorText(err), "connection refused")
		_, err = e.tpmOf(n).Activate(&pin.Challenge{Credential: []byte("wrong"), Secret: []byte("wrong")})
		e.contains(errorText(err), "cannot answer the challenge")
	}
	if e.await(func() error { _, err := e.bind(n, enrolment); return err }); e.loadedHandles(n) > 0 {
		t.Fatal("handles are left")
	}
}

func TestManualEnrolmentWaitsAndKeepsEarlierNodes(t *testing.T) {
	e := newFleet(t)
	earlier := e.enrol()
	e.setEnrollment(v1alpha1.Enrollment{Mode: v1alpha1.EnrollManual})
	e.must(e.register(earlier))
	e.unlocks(earlier)
	n := e.enrol()
	e.awaitReason(e.keyOf(n), v1alpha1.Approved, v1alpha1.ReasonNeedsAdministrator, "Enrolment is manual")
	e.awaitRefusal(n, http.StatusUnauthorized, "not approved")
	must(e.tec("approve", "--key", e.keyOf(n).Name))
	e.unlocks(n)
}

func TestAProofThatNobodyVouchesForNamesNoMakerAndGivesWay(t *testing.T) {
	e, maker := newFleet(t), fixture.NewMaker("maker", nil)
	n := e.certified(maker, bytes.Clone)
	device := e.tpmOf(n)
	key, claim := must(device.EnsureAK()), must(device.Endorsement())
	// An endorsement key in software, with a certificate that names a real maker.
	soft, area := fixture.NewSoftTPM(nil).Key, tpm2.RSAEKTemplate
	area.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgRSA, &tpm2.TPM2BPublicKeyRSA{Buffer: soft.N.Bytes()})
	forged := &pin.Endorsement{EKPublic: tpm2.Marshal(area), AKPublic: claim.AKPublic, Certificate: fixture.NewMaker("stranger", nil).Certify(soft.Public())}
	name := must(tpm2.ObjectName(must(tpm2.Unmarshal[tpm2.TPMTPublic](claim.AKPublic))))
	forge := func(id string) *v1alpha1.AttestationKey {
		must(e.client(e.akURL).Enrol(e.ctx, pin.RegisterRequest{AttestationKey: key, UUID: id, Endorsement: forged}, func(c *pin.Challenge) ([]byte, error) {
			return activateInSoftware(soft, name.Buffer, c), nil
		}))
		return e.keysOf(id)[0]
	}
	_, earlier := e.enrols(n)
	e.setEnrollment(endorsedBy(maker.PEM()))
	if ak := forge(earlier.ID); ak.Spec.Endorsement != nil {
		t.Fatal("a stranger has given a bound key an endorsement key")
	}

	enrolment := e.ignite()
	ak := forge(enrolment.ID)
	if e.awaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonUnknownCA); ak.Status.Manufacturer != "" {
		t.Fatal("it is shown as made by", ak.Status.Manufacturer)
	}
	e.await(func() error { _, err := e.bind(n, enrolment); return err })
	ek := v1alpha1.Fingerprint(must(device.EKFingerprint()))
	e.until(ak, "the TPM's", func() bool { return ak.Status.EKFingerprint == ek && ak.Status.Manufacturer != "" })
	if forge(enrolment.ID).Spec.Endorsement.EK != ek || get(e, e.machine(enrolment.ID)).Status.Binding.EK != ek {
		t.Fatal("the TPM's proof did not stand")
	}
}

func TestApprovingAKeyForTheWrongMachineChangesNothing(t *testing.T) {
	e := newFleet(t)
	n, other := e.enrol(), e.machine(e.ignite().ID)
	said, err := e.tec("approve", "--key", e.keyOf(n).Name, "--machine", other.Name, "--yes")
	e.contains(said+errorText(err), "machine-"+n.id, "would stop booting", "exit status 1")
	if e.unlocks(n); get(e, other).Spec.AttestationKeyFingerprint != "" {
		t.Fatal("the other Machine was given the key")
	}
}

func TestTheAgentWaitsForApprovalBeyondItsUsualRounds(t *testing.T) {
	e := newFleet(t)
	e.setEnrollment(v1alpha1.Enrollment{Mode: v1alpha1.EnrollManual})
	n, enrolment := e.realNode(goodBoot), e.ignite()
	enrolment.Rounds = new(pin.Rounds(1))
	cmd, console := exec.CommandContext(e.ctx, filepath.Join(installed(), "tec-agent"), "encrypt", string(must(json.Marshal(enrolment.Config)))), &logBuffer{}
	var token bytes.Buffer
	cmd.Env, cmd.Stdout, cmd.Stderr = append(n.Env, "TEC_ROUNDS="), &token, console
	e.must(cmd.Start())
	e.await(func() error { return unless(console.count("round 1:", "not approved") > 0, console.String()) })
	must(e.tec("approve", "--key", e.keysOf(enrolment.ID)[0].Name))
	e.must(cmd.Wait())
	if kept := must(pin.ParseToken(token.Bytes())).Rounds; *kept != 1 {
		t.Fatalf("every later boot would try for %d rounds", *kept)
	}
}
