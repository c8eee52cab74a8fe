package enrol_test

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
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func setEnrollment(e *e2e.Env, spec v1alpha1.Enrollment) {
	e.Helper()
	e.SetSpec(`"enrollment":%s`, fixture.Must(json.Marshal(spec)))
	e.Until(e.Secret(component.ChallengeSecret), "there", func() bool { return true })
	if spec.Mode.TakesTokens() {
		e.UseJoinToken()
	}
}

func endorsedBy(authorities ...string) v1alpha1.Enrollment {
	return v1alpha1.Enrollment{Mode: v1alpha1.EnrollEndorsed, EndorsementCAs: authorities}
}

// certified is a node whose TPM stores what store makes of its RSA key's certificate.
func certified(e *e2e.Env, maker *fixture.Maker, store func([]byte) []byte) *harness.Node {
	n := e.RealNode(e2e.GoodBoot)
	burn(e, n, rsaCertificateIndex, store(maker.Certify(endorsementKey(e, n, tpm2.RSAEKTemplate))))
	return n
}

// bind has the agent register and fetch its key, as clevis does on a first boot.
func bind(e *e2e.Env, n *harness.Node, enrolment harness.Enrolment) (token []byte, err error) {
	return harness.Run(e.Context(), n.Env, []byte("secret"), filepath.Join(e2e.Installed(), "tec-agent"), "encrypt", enrolment.RawConfig)
}

func enrols(e *e2e.Env, n *harness.Node) (*v1alpha1.AttestationKey, harness.Enrolment) {
	e.Helper()
	enrolment := e.Ignite()
	e.Await(func() error { _, err := bind(e, n, enrolment); return err })
	ak := e.KeysOf(enrolment.ID)[0]
	e.AwaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonMachineCreated)
	return ak, enrolment
}

// waits insists that the node gets no key, and that its console and its AttestationKey say why.
func waits(e *e2e.Env, n *harness.Node, reason v1alpha1.Reason) (*v1alpha1.AttestationKey, harness.Enrolment) {
	e.Helper()
	enrolment := e.Ignite()
	_, err := bind(e, n, enrolment)
	e.Contains(e2e.ErrorText(err), string(reason), "tec approve --key", "no disk key")
	ak := e.KeysOf(enrolment.ID)[0]
	if e.AwaitReason(ak, v1alpha1.Approved, reason, "tec approve --key "+ak.Name); e2e.Get(e, e.Machine(enrolment.ID)).Status.Binding != nil {
		e.Fatal("it is bound all the same")
	}
	return ak, enrolment
}

func TestEndorsedTPMEnrolsAndCanBeBanned(t *testing.T) {
	e := e2e.NewFleet(t)
	n, root, intermediate := manufactured(e)
	setEnrollment(e, endorsedBy(root))
	n.Env = append(n.Env, "TEC_EK_CHAIN="+intermediate)
	ak, enrolment := enrols(e, n)
	ek := strings.TrimSpace(string(fixture.Must(harness.Run(e.Context(), n.Env, nil, filepath.Join(e2e.Installed(), "tec-agent"), "ek"))))
	certificate := fixture.Must(x509.ParseCertificate(ak.Spec.Endorsement.Certificates[0]))
	if s := ak.Status; string(s.EKFingerprint) != ek || ek != "sha256:"+fixture.Sum(string(certificate.RawSubjectPublicKeyInfo)).String() || !strings.HasPrefix(s.Manufacturer, "IBM") {
		t.Fatalf("%+v; the agent says %s", s, ek)
	}

	// With the RSA certificate gone and no key stored, the P-384 key is derived afresh.
	device := tpmOf(e, n)
	name := fixture.Must(tpm2.NVReadPublic{NVIndex: tpm2.TPMHandle(rsaCertificateIndex)}.Execute(device)).NVName
	fixture.Must(tpm2.NVUndefineSpace{AuthHandle: tpm2.TPMRHPlatform, NVIndex: tpm2.NamedHandle{Handle: rsaCertificateIndex, Name: name}}.Execute(device))
	stored := fixture.Must(tpm2.ReadPublic{ObjectHandle: tpm2.TPMHandle(0x81010016)}.Execute(device))
	fixture.Must(tpm2.EvictControl{Auth: tpm2.TPMRHOwner, ObjectHandle: tpm2.NamedHandle{Handle: 0x81010016, Name: stored.Name}, PersistentHandle: 0x81010016}.Execute(device))
	second, _ := enrols(e, n)
	if second.Status.EKFingerprint == ak.Status.EKFingerprint || loadedHandles(e, n) > 0 {
		t.Fatalf("%+v", second.Status)
	}

	e.Contains(fixture.Must(e.Tec("revoke", "--ek", enrolment.ID, string(second.Status.EKFingerprint), "--yes")), "2 nodes would stop booting", enrolment.ID)
	e.AwaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonEKBanned)
	_, err := bind(e, n, e.Ignite())
	e.Contains(e2e.ErrorText(err), "403", "is banned")
	enrolment.AttestationKey = nil
	enrolment.RawConfig = string(fixture.Must(json.Marshal(enrolment.Config)))
	e.Await(func() error {
		_, err := bind(e, n, enrolment)
		return e2e.Unless(e2e.Missing(e2e.ErrorText(err), "no disk key", "is banned") == "", e2e.ErrorText(err))
	})
}

func TestEachKeyThatIsNotEndorsedWaitsWithItsOwnReason(t *testing.T) {
	e, maker := e2e.NewFleet(t), fixture.NewMaker("maker", nil)
	setEnrollment(e, endorsedBy(maker.PEM()))
	good, other := certified(e, maker, bytes.Clone), e.RealNode(e2e.GoodBoot)
	device, otherDevice := tpmOf(e, good), tpmOf(e, other)
	goodPEM, otherPEM := fixture.Must(device.EnsureAK()), fixture.Must(otherDevice.EnsureAK())
	// Each step of an exchange goes to the next of two replicas.
	replicas := []string{e.AKURL, e.StartServer(component.AKRegister, 0, nil) + "/register-ak"}
	register := func(id, key string, claim *pin.Endorsement, activate func(*pin.Challenge) ([]byte, error)) string {
		c := e.AgentClient(replicas[0])
		answer, err := c.Enrol(e.Context(), pin.RegisterRequest{AttestationKey: key, UUID: id, Endorsement: claim}, func(challenge *pin.Challenge) ([]byte, error) {
			c.URL = replicas[1]
			secret, _ := activate(challenge)
			return secret, nil
		})
		e.Must(err)
		return answer.Message
	}

	borrowed := fixture.Must(device.Endorsement())
	borrowed.AKPublic = fixture.Must(otherDevice.Endorsement()).AKPublic
	loose := *fixture.Must(tpm2.Unmarshal[tpm2.TPMTPublic](fixture.Must(device.Endorsement()).AKPublic))
	loose.ObjectAttributes.Restricted, loose.Unique = false, tpm2.TPMUPublicID{}
	created := fixture.Must(tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHOwner, InPublic: tpm2.New2B(loose)}.Execute(device))
	fixture.Must(tpm2.FlushContext{FlushHandle: created.ObjectHandle}.Execute(device))
	unrestricted := fixture.Must(device.Endorsement())
	unrestricted.AKPublic = created.OutPublic.Bytes()
	loosePEM := pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: fixture.Must(x509.MarshalPKIXPublicKey(fixture.Must(tpm2.Pub(*fixture.Must(created.OutPublic.Contents())))))})

	// They all name one Machine, which none of them may close to its own TPM.
	enrolment := e.Ignite()
	software := e2e.Node{ID: enrolment.ID, TPM: fixture.NewSoftTPM(e2e.GoodBoot)}
	for reason, attempt := range map[v1alpha1.Reason]struct {
		key   string
		claim *pin.Endorsement
	}{
		v1alpha1.ReasonNotEndorsed: {software.TPM.PEM(), nil}, v1alpha1.ReasonActivationFailed: {otherPEM, borrowed}, v1alpha1.ReasonUnsuitableKey: {string(loosePEM), unrestricted},
	} {
		e.Contains(register(enrolment.ID, attempt.key, attempt.claim, device.Activate), string(reason))
		i := slices.IndexFunc(e.KeysOf(enrolment.ID), func(ak *v1alpha1.AttestationKey) bool { return ak.Spec.PublicKey == attempt.key })
		ak := e.KeysOf(enrolment.ID)[i]
		if e.AwaitReason(ak, v1alpha1.Approved, reason); ak.Spec.Endorsement != nil && len(ak.Spec.Endorsement.Certificates) > 0 {
			t.Errorf("%s: certificates are stored with no proof", reason)
		}
	}
	e.AwaitRefusal(software, http.StatusUnauthorized, "not approved")
	e.Contains(register(enrolment.ID, goodPEM, nil, nil), "NotEndorsed") // a stranger files the public key first
	if message := register(enrolment.ID, goodPEM, fixture.Must(device.Endorsement()), device.Activate); message != "" {
		t.Fatal(message)
	}
	e.Await(func() error { _, err := bind(e, good, enrolment); return err })

	stranger := fixture.NewMaker("stranger", nil)
	ak, _ := waits(e, certified(e, stranger, bytes.Clone), v1alpha1.ReasonUnknownCA)
	setEnrollment(e, endorsedBy(maker.PEM()+stranger.PEM()))
	if e.AwaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonMachineCreated); ak.Status.Manufacturer != "Infineon (id:49465800)" {
		t.Fatal(ak.Status)
	}
}

func TestPaddedOrPrefixedEKCertificateEnrolsAndATruncatedOneCountsAsAbsent(t *testing.T) {
	e, maker := e2e.NewFleet(t), fixture.NewMaker("maker", nil)
	setEnrollment(e, endorsedBy(maker.PEM()))
	enrols(e, certified(e, maker, func(der []byte) []byte { return append(der, bytes.Repeat([]byte{0xff}, 1600-len(der))...) }))
	enrols(e, certified(e, maker, func(der []byte) []byte {
		return append([]byte{0x10, 0x01, 0, byte(len(der) >> 8), byte(len(der))}, der...)
	}))
	ak, _ := waits(e, certified(e, maker, func(der []byte) []byte { return der[:len(der)-20] }), v1alpha1.ReasonNoEKCertificate)
	e.AwaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonNoEKCertificate, "certificate is truncated")
	setEnrollment(e, v1alpha1.Enrollment{AllowedEKs: []v1alpha1.TypedDigest{v1alpha1.TypedDigest(ak.Spec.Endorsement.EK)}})
	e.AwaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonMachineCreated)
}

func TestTPMEnrolsWithAStoredChainAnECCKeyOrAnAllowedBareEK(t *testing.T) {
	e, root := e2e.NewFleet(t), fixture.NewMaker("root", nil)
	line := fixture.NewMaker("line", root)
	factory := fixture.NewMaker("factory", line)
	setEnrollment(e, endorsedBy(root.PEM()))
	chained := certified(e, factory, bytes.Clone)
	burn(e, chained, chainIndex, slices.Concat(factory.Certificate.Raw, line.Certificate.Raw))
	enrols(e, chained)
	ecc := e.RealNode(e2e.GoodBoot)
	burn(e, ecc, p256CertificateIndex, root.Certify(endorsementKey(e, ecc, tpm2.ECCEKTemplate)))
	enrols(e, ecc)

	listed, approved := e.RealNode(e2e.GoodBoot), e.RealNode(e2e.GoodBoot)
	ak, _ := waits(e, listed, v1alpha1.ReasonNoEKCertificate)
	setEnrollment(e, v1alpha1.Enrollment{AllowedEKs: []v1alpha1.TypedDigest{v1alpha1.TypedDigest(strings.ToUpper(string(ak.Status.EKFingerprint[7:])))}})
	e.AwaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonMachineCreated)
	ak, enrolment := waits(e, approved, v1alpha1.ReasonNoEKCertificate)
	fixture.Must(e.Tec("approve", "--key", ak.Name))
	e.Await(func() error { _, err := bind(e, approved, enrolment); return err })
}

func TestFailedEnrolmentsLeakNoTPMHandles(t *testing.T) {
	e, maker := e2e.NewFleet(t), fixture.NewMaker("maker", nil)
	setEnrollment(e, endorsedBy(maker.PEM()))
	n, enrolment := e.RealNode(e2e.GoodBoot), e.Ignite()
	burn(e, n, p256CertificateIndex, maker.Certify(endorsementKey(e, n, tpm2.ECCEKTemplate))) // a key that each attempt must load
	down := enrolment
	down.RawConfig = strings.ReplaceAll(down.RawConfig, e.Cluster.Spec.PublicAttestationKeyRegisterAddr, harness.Address(e.Host, 1))
	for range 100 {
		_, err := bind(e, n, down)
		e.Contains(e2e.ErrorText(err), "connection refused")
		_, err = tpmOf(e, n).Activate(&pin.Challenge{Credential: []byte("wrong"), Secret: []byte("wrong")})
		e.Contains(e2e.ErrorText(err), "cannot answer the challenge")
	}
	if e.Await(func() error { _, err := bind(e, n, enrolment); return err }); loadedHandles(e, n) > 0 {
		t.Fatal("handles are left")
	}
}

func TestManualEnrolmentWaitsAndKeepsEarlierNodes(t *testing.T) {
	e := e2e.NewFleet(t)
	earlier := e.Enrol()
	setEnrollment(e, v1alpha1.Enrollment{Mode: v1alpha1.EnrollManual})
	e.Must(e.Register(earlier))
	e.Unlocks(earlier)
	n := e.Enrol()
	e.AwaitReason(e.KeyOf(n), v1alpha1.Approved, v1alpha1.ReasonNeedsAdministrator, "Enrolment is manual")
	e.AwaitRefusal(n, http.StatusUnauthorized, "not approved")
	fixture.Must(e.Tec("approve", "--key", e.KeyOf(n).Name))
	e.Unlocks(n)
}

func TestAProofThatNobodyVouchesForNamesNoMakerAndGivesWay(t *testing.T) {
	e, maker := e2e.NewFleet(t), fixture.NewMaker("maker", nil)
	n := certified(e, maker, bytes.Clone)
	device := tpmOf(e, n)
	key, claim := fixture.Must(device.EnsureAK()), fixture.Must(device.Endorsement())
	// An endorsement key in software, with a certificate that names a real maker.
	soft, area := fixture.NewSoftTPM(nil).Key, tpm2.RSAEKTemplate
	area.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgRSA, &tpm2.TPM2BPublicKeyRSA{Buffer: soft.N.Bytes()})
	forged := &pin.Endorsement{EKPublic: tpm2.Marshal(area), AKPublic: claim.AKPublic, Certificate: fixture.NewMaker("stranger", nil).Certify(soft.Public())}
	name := fixture.Must(tpm2.ObjectName(fixture.Must(tpm2.Unmarshal[tpm2.TPMTPublic](claim.AKPublic))))
	forge := func(id string) *v1alpha1.AttestationKey {
		fixture.Must(e.AgentClient(e.AKURL).Enrol(e.Context(), pin.RegisterRequest{AttestationKey: key, UUID: id, Endorsement: forged}, func(c *pin.Challenge) ([]byte, error) {
			return activateInSoftware(soft, name.Buffer, c), nil
		}))
		return e.KeysOf(id)[0]
	}
	earlier := e.Ignite()
	e.Must(harness.Register(e.Context(), e.AgentClient(e.AKURL), key, earlier.ID))
	setEnrollment(e, endorsedBy(maker.PEM()))
	if ak := forge(earlier.ID); ak.Spec.Endorsement != nil {
		t.Fatal("a stranger has given a bound key an endorsement key")
	}

	enrolment := e.Ignite()
	ak := forge(enrolment.ID)
	if e.AwaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonUnknownCA); ak.Status.Manufacturer != "" {
		t.Fatal("it is shown as made by", ak.Status.Manufacturer)
	}
	e.Await(func() error { _, err := bind(e, n, enrolment); return err })
	ek := v1alpha1.Fingerprint(fixture.Must(device.EKFingerprint()))
	e.Until(ak, "the TPM's", func() bool { return ak.Status.EKFingerprint == ek && ak.Status.Manufacturer != "" })
	if forge(enrolment.ID).Spec.Endorsement.EK != ek || e2e.Get(e, e.Machine(enrolment.ID)).Status.Binding.EK != ek {
		t.Fatal("the TPM's proof did not stand")
	}
}

func TestApprovingAKeyForTheWrongMachineChangesNothing(t *testing.T) {
	e := e2e.NewFleet(t)
	n, other := e.Enrol(), e.Machine(e.Ignite().ID)
	said, err := e.Tec("approve", "--key", e.KeyOf(n).Name, "--machine", other.Name, "--yes")
	e.Contains(said+e2e.ErrorText(err), "machine-"+n.ID, "would stop booting", "exit status 1")
	if e.Unlocks(n); e2e.Get(e, other).Spec.AttestationKeyFingerprint != "" {
		t.Fatal("the other Machine was given the key")
	}
}

func TestTheAgentWaitsForApprovalBeyondItsUsualRounds(t *testing.T) {
	e := e2e.NewFleet(t)
	setEnrollment(e, v1alpha1.Enrollment{Mode: v1alpha1.EnrollManual})
	n, enrolment := e.RealNode(e2e.GoodBoot), e.Ignite()
	enrolment.Rounds = new(pin.Rounds(1))
	cmd, console := exec.CommandContext(e.Context(), filepath.Join(e2e.Installed(), "tec-agent"), "encrypt", string(fixture.Must(json.Marshal(enrolment.Config)))), &e2e.LogBuffer{}
	var token bytes.Buffer
	cmd.Env, cmd.Stdout, cmd.Stderr = append(n.Env, "TEC_ROUNDS="), &token, console
	e.Must(cmd.Start())
	e.Await(func() error { return e2e.Unless(console.Count("round 1:", "not approved") > 0, console.String()) })
	fixture.Must(e.Tec("approve", "--key", e.KeysOf(enrolment.ID)[0].Name))
	e.Must(cmd.Wait())
	if kept := fixture.Must(pin.ParseToken(token.Bytes())).Rounds; *kept != 1 {
		t.Fatalf("every later boot would try for %d rounds", *kept)
	}
}
