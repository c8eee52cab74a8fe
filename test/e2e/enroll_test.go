package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// withoutEmpty drops nulls and empty objects, which mean nothing to Ignition.
func withoutEmpty(value any) any {
	switch v := value.(type) {
	case map[string]any:
		for key := range v {
			if v[key] = withoutEmpty(v[key]); v[key] == nil {
				delete(v, key)
			}
		}
		if len(v) == 0 {
			return nil
		}
	case []any:
		for i := range v {
			v[i] = withoutEmpty(v[i])
		}
	}
	return value
}

func TestIgnitionConfigIsUpstreamsInTheOldestSpec(t *testing.T) {
	e := newInstall(t)
	enrolment := e.ignite()
	validator := strings.TrimSpace(string(must(harness.Run(e.ctx, nil, nil, "go", "tool", "-n", "validate")))) // ignition-validate
	if report, err := harness.Run(e.ctx, nil, enrolment.Ignition, validator, "-"); err != nil || len(report) > 0 {
		t.Fatalf("%v: %s", err, report)
	}
	for _, older := range []string{"3.2.0", "3.3.0", "3.4.0", "3.5.0"} {
		report, _ := harness.Run(e.ctx, nil, []byte(strings.Replace(string(enrolment.Ignition), "3.6.0", older, 1)), validator, "-")
		e.contains(string(report), "unsupported clevis pin")
	}

	recorded := strings.NewReplacer("060d6a60-4c72-4c8d-9dbb-a91f97aacb77", enrolment.ID,
		"127.0.0.1:8080", e.cluster.Spec.PublicTrusteeAddr, "127.0.0.1:8001", e.cluster.Spec.PublicAttestationKeyRegisterAddr,
	).Replace(string(must(os.ReadFile(fixture.Testdata("stock-node", "ignition.json")))))
	var got, want any
	e.must(json.Unmarshal(enrolment.Ignition, &got))
	e.must(json.Unmarshal([]byte(recorded), &want))
	if !reflect.DeepEqual(withoutEmpty(got), withoutEmpty(want)) {
		t.Fatalf("got  %v\nwant %v", got, want)
	}
}

func TestIgnitionNotYetIs503AndCreatesNothing(t *testing.T) {
	e := newEnv(t)
	e.startOperator()
	url := e.startServer(component.Register, 0, nil) + "/ignition-clevis-pin-trustee"
	notYet := func(cause string) {
		e.await(func() error {
			if status, body := e.request(http.DefaultClient, http.MethodGet, url, ""); status != 503 || !strings.Contains(body, cause) {
				return fmt.Errorf("%d %s", status, body)
			}
			return nil
		})
	}
	notYet("no TrustedExecutionCluster")
	e.install(func(c *kube.Cluster) { c.Spec.PublicTrusteeAddr = "" })
	e.awaitReason(e.cluster, v1alpha1.KnownTrusteeAddress, v1alpha1.ReasonNoAddressFound)
	notYet("publicTrusteeAddr")

	e.patch(e.cluster, `{"spec":{"publicTrusteeAddr":"kbs.example:8080"}}`)
	e.awaitReason(e.cluster, v1alpha1.KnownTrusteeAddress, v1alpha1.ReasonAddressFound)
	if status, _ := e.request(http.DefaultClient, http.MethodHead, url, ""); status != http.StatusMethodNotAllowed {
		t.Errorf("HEAD: %d", status)
	}
	if n := len(list(e, &v1alpha1.MachineList{}).Items); n != 0 {
		t.Fatalf("%d Machines", n)
	}
	e.contains(string(must(harness.Get(e.ctx, url))), "http://kbs.example:8080")
}

func TestEnrolmentToFirstKeyCostsNineWritesAndNoList(t *testing.T) {
	e := newFleet(t)
	e.settle()
	audit := e.audit()
	const nodes = 5
	for range nodes {
		n := e.enrol()
		_, err := e.unlock(n) // the first request succeeds
		e.must(err)
		e.awaitReason(e.machine(n.id), v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
		e.awaitReason(e.keyOf(n), v1alpha1.Approved, v1alpha1.ReasonMachineCreated)
	}
	e.settle()
	// The first release also marks the cluster object, for the guard.
	if w := writes(audit); len(w) > 9*nodes+1 || len(w) < nodes {
		t.Errorf("%d writes for %d nodes: %v", len(w), nodes, w)
	}
	for _, r := range must(audit.Requests()) {
		if r.Verb == "list" {
			t.Errorf("enrolment lists: %v", r)
		}
	}
}

func TestE1RepeatedRegistrationIsASuccess(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	key := e.unlocks(n)
	e.must(e.register(n))

	// The same key under its other name, as an editor might save it.
	pem := "\ufeff" + strings.ReplaceAll(n.tpm.PEM(), "\n", "  \r\n")
	body := must(json.Marshal(map[string]string{"public_key": pem, "uuid": " " + strings.ToUpper(n.id)}))
	if status, answer := e.request(http.DefaultClient, http.MethodPut, e.akURL, "\ufeff"+string(body)+"\r\n"); status != http.StatusCreated {
		t.Fatalf("%d %s", status, answer)
	}
	if machines, keys := list(e, &v1alpha1.MachineList{}).Items, e.keysOf(n.id); len(machines) != 1 || len(keys) != 1 {
		t.Fatalf("%d Machines and %d keys", len(machines), len(keys))
	}
	if e.unlocks(n).Checksum() != key.Checksum() {
		t.Fatal("the key changed")
	}
}

func TestE2CloneWithAnotherTPMWaitsForAnAdministrator(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	key := e.unlocks(n)
	clone := node{n.id, fixture.NewSoftTPM(goodBoot)}
	e.refused(e.register(clone), http.StatusConflict, "waits for an administrator")
	waiting := e.keyOf(clone)
	e.awaitReason(waiting, v1alpha1.Approved, v1alpha1.ReasonNeedsAdministrator, clone.tpm.Fingerprint())
	_, err := e.unlock(clone)
	e.refused(err, http.StatusUnauthorized, "not approved")
	m := e.machine(n.id)
	e.awaitReason(m, v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
	if !m.BoundTo(v1alpha1.Fingerprint(n.tpm.Fingerprint())) || e.unlocks(n).Checksum() != key.Checksum() || !metav1.IsControlledBy(waiting, e.cluster) {
		t.Fatalf("the clone changed something: %+v", m.Status)
	}

	e.patch(m, fmt.Sprintf(`{"spec":{"attestationKeyFingerprint":%q}}`, clone.tpm.Fingerprint()))
	if e.unlocks(clone).Checksum() != key.Checksum() {
		t.Fatal("the new TPM got another key")
	}
	e.awaitRefusal(n, http.StatusUnauthorized, "not approved")
	e.awaitReason(e.keyOf(n), v1alpha1.Approved, v1alpha1.ReasonNeedsAdministrator)

	// The displaced TPM stays out, even if the Machine is made again from a bare manifest.
	e.awaitControlled(m, waiting)
	e.settle()
	e.delete(m, orphan)
	e.awaitGone(m)
	e.create(e.machine(n.id))
	e.unlocks(clone)
	e.awaitRefusal(n, http.StatusUnauthorized, "not approved")
}

func TestBindingOutlivesTheAttestationKey(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	key, ak := e.unlocks(n), e.keyOf(n)
	e.delete(ak)
	e.awaitGone(ak, e.secret(ak.Name))
	e.awaitRefusal(n, http.StatusUnauthorized, "AttestationKey is gone")

	other := node{n.id, fixture.NewSoftTPM(goodBoot)}
	e.refused(e.register(other), http.StatusConflict)
	byHand := e.ak("by-hand", n.id, other.tpm)
	e.create(byHand)
	e.awaitReason(byHand, v1alpha1.Approved, v1alpha1.ReasonNeedsAdministrator)
	_, err := e.unlock(other)
	e.refused(err, http.StatusUnauthorized)

	e.must(e.register(n))
	if e.unlocks(n).Checksum() != key.Checksum() {
		t.Fatal("the key changed")
	}
}

func TestTwoReplicasRacingBindOneKey(t *testing.T) {
	e := newFleet(t)
	id := e.ignite().ID
	// Neither replica may write until both have read the unbound Machine.
	var bothRead sync.WaitGroup
	bothRead.Add(2)
	var racers sync.WaitGroup
	nodes, results := make([]node, 2), make([]error, 2)
	for i := range nodes {
		link, arrive := harness.NewLink(), sync.OnceFunc(bothRead.Done)
		link.SetHook(func(req *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
			if req.Method == http.MethodPatch {
				arrive()
				bothRead.Wait()
			}
			return send()
		})
		nodes[i] = node{id, fixture.NewSoftTPM(goodBoot)}
		c := e.client(e.startServer(component.AKRegister, 0, link) + "/register-ak")
		racers.Go(func() { results[i] = c.Register(e.ctx, nodes[i].tpm.PEM(), id) })
	}
	racers.Wait()

	winner := slices.Index(results, nil)
	if winner < 0 {
		t.Fatalf("nobody won: %v", results)
	}
	e.refused(results[1-winner], http.StatusConflict)
	e.unlocks(nodes[winner])
	_, err := e.unlock(nodes[1-winner])
	e.refused(err, http.StatusUnauthorized)
}

func TestBadRegistrationsNameTheCauseAndChangeNothing(t *testing.T) {
	e := newInstall(t)
	id := e.ignite().ID
	good := fixture.NewSoftTPM(nil).PEM()
	certificate, _ := fixture.Certificate(e.host)
	body := func(key, uuid string) string {
		return string(must(json.Marshal(map[string]string{"attestation_key": key, "uuid": uuid})))
	}
	e.settle()
	audit := e.audit()
	for _, c := range []struct {
		body   string
		status int
		cause  string
	}{
		{"", 400, "JSON"},
		{`{"attestation_key": 5}`, 400, "JSON"},
		{`{}`, 400, "attestation_key"},
		{body("hello", id), 400, "not PEM"},
		{body(string(certificate), id), 400, "not PEM"},
		{body(good[:100]+"\n-----END PUBLIC KEY-----\n", id), 400, "attestation key is not"},
		{body(good+good, id), 400, "second PEM block"},
		{body(good, "../x"), 400, "machine id"},
		{body(strings.Repeat("A", 100<<10), id), 413, "limit"},
		{strings.Repeat("[", 20000), 400, "JSON"},
	} {
		if status, answer := e.request(http.DefaultClient, http.MethodPut, e.akURL, c.body); status != c.status || !strings.Contains(answer, c.cause) {
			t.Errorf("%.40q: %d %s", c.body, status, answer)
		}
	}
	if w := writes(audit); len(w) > 0 {
		t.Fatalf("wrote %v", w)
	}
}
