package enrol_test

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
	"github.com/tecoperator/tec-operator/test/e2e"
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
	e := e2e.NewFleet(t)
	enrolment := e.Ignite()
	validator := strings.TrimSpace(string(fixture.Must(harness.Run(e.Context(), nil, nil, "go", "tool", "-n", "validate")))) // ignition-validate
	if report, err := harness.Run(e.Context(), nil, enrolment.Ignition, validator, "-"); err != nil || len(report) > 0 {
		t.Fatalf("%v: %s", err, report)
	}
	for _, older := range []string{"3.2.0", "3.3.0", "3.4.0", "3.5.0"} {
		report, _ := harness.Run(e.Context(), nil, []byte(strings.Replace(string(enrolment.Ignition), "3.6.0", older, 1)), validator, "-")
		e.Contains(string(report), "unsupported clevis pin")
	}

	recorded := strings.NewReplacer("060d6a60-4c72-4c8d-9dbb-a91f97aacb77", enrolment.ID,
		`"label":"root","name"`, `"label":"luks-root","name"`, // our one change
		"127.0.0.1:8080", e.Cluster.Spec.PublicTrusteeAddr, "127.0.0.1:8001", e.Cluster.Spec.PublicAttestationKeyRegisterAddr,
	).Replace(string(fixture.Must(os.ReadFile(fixture.Testdata("stock-node", "ignition.json")))))
	var got, want any
	e.Must(json.Unmarshal(enrolment.Ignition, &got))
	e.Must(json.Unmarshal([]byte(recorded), &want))
	if !reflect.DeepEqual(withoutEmpty(got), withoutEmpty(want)) {
		t.Fatalf("got  %v\nwant %v", got, want)
	}
}

func TestIgnitionNotYetIs503AndCreatesNothing(t *testing.T) {
	e := e2e.NewEnv(t)
	e.StartOperator()
	url := e.StartServer(component.Register, 0, nil) + "/ignition-clevis-pin-trustee"
	notYet := func(cause string) {
		e.Await(func() error {
			if status, body := e.Request(http.DefaultClient, http.MethodGet, url, ""); status != 503 || !strings.Contains(body, cause) {
				return fmt.Errorf("%d %s", status, body)
			}
			return nil
		})
	}
	notYet("no TrustedExecutionCluster")
	e.Install(func(c *kube.Cluster) { c.Spec.PublicTrusteeAddr = "" })
	e.AwaitReason(e.Cluster, v1alpha1.KnownTrusteeAddress, v1alpha1.ReasonNoAddressFound)
	notYet("no image is approved")
	e.Approve("a", e2e.Labelled(e2e.GoodBoot))
	notYet("publicTrusteeAddr")

	e.Patch(e.Cluster, `{"spec":{"publicTrusteeAddr":"kbs.example:8080"}}`)
	e.AwaitReason(e.Cluster, v1alpha1.KnownTrusteeAddress, v1alpha1.ReasonAddressFound)
	if status, _ := e.Request(http.DefaultClient, http.MethodHead, url, ""); status != http.StatusMethodNotAllowed {
		t.Errorf("HEAD: %d", status)
	}
	if n := len(e2e.List(e, &v1alpha1.MachineList{}).Items); n != 0 {
		t.Fatalf("%d Machines", n)
	}
	e.Contains(string(fixture.Must(harness.Get(e.Context(), url))), "http://kbs.example:8080")
}

func TestEnrolmentToFirstKeyCostsFewWritesAndNoList(t *testing.T) {
	t.Parallel()
	for name, logs := range map[string]bool{"without an event log": false, "with an event log": true} {
		t.Run(name, func(t *testing.T) {
			e := e2e.NewFleet(t)
			e.Approve("debian", e2e.DebianImage())
			e.Unlocks(e.Enrol()) // the first also changes the cluster object
			e.AwaitReason(e.Cluster, v1alpha1.Hardened, v1alpha1.ReasonProtectionsOff, "some Machines")
			e.Settle()
			audit := e.Audit()
			const nodes = 5
			for range nodes {
				n := e.Enrol()
				if logs {
					n = n.Logged(e2e.DebianLog())
				}
				_, err := e.Unlock(n) // the first request succeeds
				e.Must(err)
				e.AwaitReason(e.Machine(n.ID), v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
				e.AwaitReason(e.KeyOf(n), v1alpha1.Approved, v1alpha1.ReasonMachineCreated)
			}
			e.Settle()
			// The first release raises the Machine's generation. The operator then renews
			// KeyReady, in a race with the broker's status.
			w := slices.DeleteFunc(e2e.Writes(audit), func(r harness.Request) bool {
				return r.Status == http.StatusConflict && r.Resource == "machines/status"
			})
			if len(w) > 10*nodes || len(w) < nodes {
				t.Errorf("%d writes for %d nodes: %v", len(w), nodes, w)
			}
			for _, r := range fixture.Must(audit.Requests()) {
				if r.Verb == "list" {
					t.Errorf("enrolment lists: %v", r)
				}
			}
		})
	}
}

func TestRepeatedRegistrationIsASuccess(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	key := e.Unlocks(n)
	e.Must(e.Register(n))

	// The same key under its other name, with other line endings.
	pem := strings.ReplaceAll(n.TPM.PEM(), "\n", "\r\n")
	body := fixture.Must(json.Marshal(map[string]string{"public_key": pem, "uuid": " " + strings.ToUpper(n.ID)}))
	if status, answer := e.Request(http.DefaultClient, http.MethodPut, e.AKURL, string(body)+"\r\n"); status != http.StatusCreated {
		t.Fatalf("%d %s", status, answer)
	}
	if status, answer := e.Request(http.DefaultClient, http.MethodPut, e.AKURL, "\ufeff"+string(body)); status != http.StatusBadRequest || !strings.Contains(answer, "JSON") {
		t.Fatalf("a body with a byte-order mark gets %d %s", status, answer)
	}
	if machines, keys := e2e.List(e, &v1alpha1.MachineList{}).Items, e.KeysOf(n.ID); len(machines) != 1 || len(keys) != 1 {
		t.Fatalf("%d Machines and %d keys", len(machines), len(keys))
	}
	if e.Unlocks(n).Checksum() != key.Checksum() {
		t.Fatal("the key changed")
	}
}

func TestCloneWithAnotherTPMWaitsForAnAdministrator(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	key := e.Unlocks(n)
	clone := e2e.Node{ID: n.ID, TPM: fixture.NewSoftTPM(e2e.GoodBoot)}
	e.Refused(e.Register(clone), http.StatusConflict, "waits for an administrator")
	waiting := e.KeyOf(clone)
	e.AwaitReason(waiting, v1alpha1.Approved, v1alpha1.ReasonNeedsAdministrator, clone.TPM.Fingerprint())
	_, err := e.Unlock(clone)
	e.Refused(err, http.StatusUnauthorized, "not approved")
	m := e.Machine(n.ID)
	e.AwaitReason(m, v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
	if !m.BoundTo(v1alpha1.Fingerprint(n.TPM.Fingerprint())) || e.Unlocks(n).Checksum() != key.Checksum() || !metav1.IsControlledBy(waiting, e.Cluster) {
		t.Fatalf("the clone changed something: %+v", m.Status)
	}

	e.Patch(m, fmt.Sprintf(`{"spec":{"attestationKeyFingerprint":%q}}`, clone.TPM.Fingerprint()))
	if e.Unlocks(clone).Checksum() != key.Checksum() {
		t.Fatal("the new TPM got another key")
	}
	e.AwaitRefusal(n, http.StatusUnauthorized, "not approved")
	e.AwaitReason(e.KeyOf(n), v1alpha1.Approved, v1alpha1.ReasonReplaced)

	// The displaced TPM stays out, even if the Machine is made again from a bare manifest.
	e.AwaitControlled(m, waiting)
	e.Settle()
	e.Delete(m, e2e.Orphan)
	e.AwaitGone(m)
	e.Create(e.Machine(n.ID))
	e.Unlocks(clone)
	e.AwaitRefusal(n, http.StatusUnauthorized, "not approved")
}

func TestBindingOutlivesTheAttestationKey(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	key, ak := e.Unlocks(n), e.KeyOf(n)
	e.Delete(ak)
	e.AwaitGone(ak, e.Secret(ak.Name))
	e.AwaitRefusal(n, http.StatusUnauthorized, "AttestationKey is gone")

	other := e2e.Node{ID: n.ID, TPM: fixture.NewSoftTPM(e2e.GoodBoot)}
	e.Refused(e.Register(other), http.StatusConflict)
	byHand := e.AttestationKey("by-hand", n.ID, other.TPM)
	e.Create(byHand)
	e.AwaitReason(byHand, v1alpha1.Approved, v1alpha1.ReasonNeedsAdministrator)
	_, err := e.Unlock(other)
	e.Refused(err, http.StatusUnauthorized)

	fixture.Must(e.Tec("approve", "--machine", n.ID, "--yes"))
	if e.Unlocks(n).Checksum() != key.Checksum() {
		t.Fatal("the key changed")
	}
}

func TestTwoReplicasRacingBindOneKey(t *testing.T) {
	e := e2e.NewFleet(t)
	id := e.Ignite().ID
	// Neither replica may write until both have read the unbound Machine.
	var bothRead sync.WaitGroup
	bothRead.Add(2)
	var racers sync.WaitGroup
	nodes, urls, results := make([]e2e.Node, 2), make([]string, 2), make([]error, 2)
	for i := range nodes {
		link, arrive := harness.NewLink(), sync.OnceFunc(bothRead.Done)
		link.SetHook(func(req *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
			if req.Method == http.MethodPatch {
				arrive()
				bothRead.Wait()
			}
			return send()
		})
		nodes[i] = e2e.Node{ID: id, TPM: fixture.NewSoftTPM(e2e.GoodBoot)}
		urls[i] = e.StartServer(component.AKRegister, 0, link) + "/register-ak"
	}
	// Both are ready first, or one request could time out while the other replica starts.
	for i, url := range urls {
		c := e.AgentClient(url)
		racers.Go(func() { results[i] = harness.Register(e.Context(), c, nodes[i].TPM.PEM(), id) })
	}
	racers.Wait()

	winner := slices.Index(results, nil)
	if winner < 0 {
		t.Fatalf("nobody won: %v", results)
	}
	e.Refused(results[1-winner], http.StatusConflict)
	e.Unlocks(nodes[winner])
	_, err := e.Unlock(nodes[1-winner])
	e.Refused(err, http.StatusUnauthorized)
}

func TestBadRegistrationsNameTheCauseAndChangeNothing(t *testing.T) {
	e := e2e.NewFleet(t)
	id := e.Ignite().ID
	good := fixture.NewSoftTPM(nil).PEM()
	certificate, _ := fixture.Certificate(e.Host)
	body := func(key, uuid string) string {
		return string(fixture.Must(json.Marshal(map[string]string{"attestation_key": key, "uuid": uuid})))
	}
	e.Settle()
	audit := e.Audit()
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
		if status, answer := e.Request(http.DefaultClient, http.MethodPut, e.AKURL, c.body); status != c.status || !strings.Contains(answer, c.cause) {
			t.Errorf("%.40q: %d %s", c.body, status, answer)
		}
	}
	if w := e2e.Writes(audit); len(w) > 0 {
		t.Fatalf("wrote %v", w)
	}
}
