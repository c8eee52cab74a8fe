package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/internal/server/broker"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// brokerWithClock points the env at a broker whose clock the returned function advances.
func (e *env) brokerWithClock() (advance func(time.Duration)) {
	var ahead atomic.Int64
	b := must(broker.Start(e.ctx, e.target(component.Broker.ServiceAccount, nil), broker.Options{
		MaxStale: fleet.DefaultMaxStale, Log: e.logger(), Now: func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) },
	}))
	s := httptest.NewServer(b)
	e.Cleanup(s.Close)
	e.brokerURL = s.URL
	e.awaitReady(s.URL)
	return func(d time.Duration) { ahead.Add(int64(d)) }
}

func TestK1NodeGetsNoKeyButItsOwn(t *testing.T) {
	e := newFleet(t)
	a, b := e.enrol(), e.enrol()
	if e.unlocks(a).Checksum() == e.unlocks(b).Checksum() {
		t.Fatal("two nodes have one key")
	}
	for _, id := range []string{"no-such-machine", fleet.SessionSecret, b.id} {
		_, err := e.unlock(node{id, a.tpm})
		e.refused(err, http.StatusUnauthorized, "no key but its own")
	}
	e.awaitReason(e.machine(a.id), v1alpha1.Attested, v1alpha1.ReasonForeignKeyRequested, b.id)
	e.awaitEvent("machine-"+a.id, v1alpha1.ReasonForeignKeyRequested)
	e.awaitLog("refused", "ForeignKeyRequested", a.id, b.id)
	e.awaitReason(e.machine(b.id), v1alpha1.Attested, v1alpha1.ReasonKeyReleased)

	// Registering the neighbour's public key for oneself gains nothing either.
	thief := node{e.ignite().ID, b.tpm}
	e.must(e.register(thief))
	_, err := e.unlock(node{thief.id, a.tpm})
	e.refused(err, http.StatusUnauthorized)
	e.unlocks(b)
}

func TestK2StaleEvidenceIsRefusedAndARetryWorks(t *testing.T) {
	e := newFleet(t)
	advance := e.brokerWithClock()
	n := e.enrol()
	e.unlocks(n)
	c := e.client(e.brokerURL)

	_, earlier := e.challenged(c, n)
	s, fresh := e.challenged(c, n)
	e.refused(s.Attest(e.ctx, earlier), http.StatusUnauthorized, "stale")
	earlier.RuntimeData = fresh.RuntimeData
	e.refused(s.Attest(e.ctx, earlier), http.StatusUnauthorized, "stale")

	// A fresh quote cannot be turned to another session key.
	_, other := e.challenged(e.client(e.brokerURL), n)
	swapped := *fresh
	swapped.RuntimeData.Key = other.RuntimeData.Key
	e.refused(s.Attest(e.ctx, &swapped), http.StatusUnauthorized, "stale")
	_, err := s.Key(e.ctx, kbs.ResourcePath(n.id))
	e.refused(err, http.StatusUnauthorized, "has not attested")

	advance(broker.SessionLifetime)
	e.refused(s.Attest(e.ctx, fresh), http.StatusUnauthorized, "stale", "expired")

	// Sending the answer again does not extend a session.
	s, fresh = e.challenged(c, n)
	advance(broker.SessionLifetime / 2)
	e.must(s.Attest(e.ctx, fresh))
	advance(broker.SessionLifetime / 2)
	_, err = s.Key(e.ctx, kbs.ResourcePath(n.id))
	e.refused(err, http.StatusUnauthorized, "expired")

	_, err = e.unlock(n)
	e.must(err)
	e.awaitReason(e.machine(n.id), v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
}

func TestK3AnyReplicaTakesTheNextStep(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	want := e.unlocks(n)
	second := e.startServer(component.Broker, 0, nil)

	c := e.client(e.brokerURL)
	s, answer := e.challenged(c, n)
	c.URL = second
	e.must(s.Attest(e.ctx, answer))
	c.URL = e.brokerURL
	if got := must(s.Key(e.ctx, kbs.ResourcePath(n.id))); got.Checksum() != want.Checksum() {
		t.Fatal("another key")
	}
}

func TestL4WithdrawingTheLastImageRefusesOnEveryReplica(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	e.unlocks(n)
	replicas := []string{e.brokerURL, e.startServer(component.Broker, 0, nil)}
	s, answer := e.challenged(e.client(e.brokerURL), n)
	e.must(s.Attest(e.ctx, answer))

	e.operator.kill() // so the image keeps its finalizer: revocation waits for nobody
	e.delete(e.image("a", ""))
	for _, e.brokerURL = range replicas {
		e.awaitRefusal(n, http.StatusUnauthorized, "No image is approved")
	}
	_, err := s.Key(e.ctx, kbs.ResourcePath(n.id))
	e.refused(err, http.StatusUnauthorized, "withdrawn")
	e.awaitReason(e.machine(n.id), v1alpha1.Attested, v1alpha1.ReasonNoApprovedImage)
}

func TestDeletingAMachineEndsItsAttestedSessions(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	e.unlocks(n)
	s, answer := e.challenged(e.client(e.brokerURL), n)
	e.must(s.Attest(e.ctx, answer))
	e.operator.kill()
	e.delete(e.machine(n.id))
	e.await(func() error {
		_, err := s.Key(e.ctx, kbs.ResourcePath(n.id))
		return refusal(err, http.StatusUnauthorized, "not approved")
	})
}

func TestLoadersOfOneImageBootTheKernelOfAnother(t *testing.T) {
	e := newFleet(t)
	e.approve("b", registry.Push("old-form", fixture.Labelled(fixture.Image(), fixture.MadeUpBoot("b", "b").Label("parts"))))
	n := e.enrol()
	e.unlocks(n.booted(fixture.MadeUpBoot("a", "b")))
	m := e.machine(n.id)
	e.awaitReason(m, v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
	if m.Status.Image != "b" || m.Status.LoaderImage != "a" {
		t.Fatalf("%+v", m.Status)
	}
	e.unlocks(n.booted(fixture.MadeUpBoot("b", "b")))
	e.until(m, "on b alone", func() bool { return m.Status.Image == "b" && m.Status.LoaderImage == "" })
}

func TestUnchangedOutcomeIsWrittenEveryTenMinutesAtMost(t *testing.T) {
	e := newFleet(t)
	advance := e.brokerWithClock()
	n := e.enrol()
	e.unlocks(n)
	e.settle()
	audit := e.audit()
	for range 5 {
		advance(time.Minute)
		e.unlocks(n)
	}
	e.settle()
	for _, r := range must(audit.Requests()) {
		if r.Verb != "watch" {
			t.Fatalf("an unlock cost %v", r)
		}
	}
	m := get(e, e.machine(n.id))
	before := m.Status.LastAttestationTime.Time
	advance(6 * time.Minute)
	e.unlocks(n)
	e.until(m, "refreshed", func() bool { return m.Status.LastAttestationTime.After(before) })
}

func TestBrokerIsNotReadyUntilSyncedNorOnceCutOffTooLong(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	e.unlocks(n)

	link := harness.NewLink()
	link.SetHook(func(req *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if strings.HasSuffix(req.URL.Path, "/approvedimages") {
			return harness.Failure(req, 500, "InternalError"), nil
		}
		return send()
	})
	e.brokerURL = e.launchServer(component.Broker, 0, link, func(o *server.Options) { o.MaxStale = fleet.MinMaxStale })
	e.awaitRefusal(n, http.StatusServiceUnavailable, "not synced")
	if _, err := harness.Get(e.ctx, e.brokerURL+"/readyz"); err == nil {
		t.Fatal("ready before its caches have synced")
	}
	link.SetHook(nil)
	e.unlocks(n)

	link.Cut(true)
	e.awaitRefusal(n, http.StatusServiceUnavailable, "not heard from the Kubernetes API")
	link.Cut(false)
	e.unlocks(n)

	// With the default limit it serves on.
	link = harness.NewLink()
	e.brokerURL = e.startServer(component.Broker, 0, link)
	link.Cut(true)
	e.unlocks(n)
}

func TestBadRequestsToTheBrokerNameTheCauseAndChangeNothing(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	e.unlocks(n)
	e.settle()
	audit := e.audit()
	c := e.client(e.brokerURL)
	expect := func(method, path, body string, status int, cause string) {
		t.Helper()
		got, answer := e.request(c.HTTP, method, e.brokerURL+"/kbs/v0/"+path, body)
		var problem kbs.Problem
		if json.Unmarshal([]byte(answer), &problem) != nil || got != status || problem.Type == "" || !strings.Contains(problem.Detail, cause) {
			t.Errorf("%s %.60q: %d %s; want %d with %q", path, body, got, answer, status, cause)
		}
	}
	own := "resource/" + kbs.ResourcePath(n.id)
	expect("POST", "auth", "{", 400, "JSON")
	expect("POST", "auth", strings.Repeat(" ", 1<<20), 413, "limit")
	expect("POST", "auth", `{"version":"0.2.0","tee":"tpm"}`, 401, "0.4.0")
	expect("POST", "auth", `{"version":"0.4.0","tee":"sample"}`, 401, "sample")
	expect("POST", "attest", "{}", 401, "cookie")
	expect("GET", own, "", 401, "cookie")

	for cause, spoil := range map[string]func(*kbs.AttestRequest){
		"SubjectPublicKeyInfo": func(r *kbs.AttestRequest) { r.Evidence.Primary.AKPublic = nil },
		"TPMT_SIGNATURE":       func(r *kbs.AttestRequest) { r.Evidence.Primary.Quote.Signature = []byte{0} },
		"does not verify":      func(r *kbs.AttestRequest) { r.Evidence.Primary.Quote.Message[20] ^= 1 },
		"23 PCR values":        func(r *kbs.AttestRequest) { r.Evidence.Primary.Quote.PCRs = r.Evidence.Primary.Quote.PCRs[1:] },
		"do not give":          func(r *kbs.AttestRequest) { r.Evidence.Primary.Quote.PCRs[7] = strings.Repeat("1", 64) },
		"not a point":          func(r *kbs.AttestRequest) { r.RuntimeData.Key.X = r.RuntimeData.Key.Y },
	} {
		_, answer := e.challenged(c, n)
		spoil(answer)
		expect("POST", "attest", string(must(json.Marshal(answer))), 401, cause)
	}
	expect("POST", "attest", `{"tee-evidence":{"primary_evidence":"text"}}`, 400, "primary_evidence")
	expect("POST", "attest", strings.Repeat(" ", 8<<20), 413, "limit")
	_, stranger := e.challenged(c, node{n.id, fixture.NewSoftTPM(goodBoot)})
	expect("POST", "attest", string(must(json.Marshal(stranger))), 401, "not approved")

	s, answer := e.challenged(c, n)
	e.must(s.Attest(e.ctx, answer))
	expect("GET", "resource/default/"+n.id+"/other", "", 404, "only resources")
	expect("GET", fmt.Sprint("resource/other/", n.id, "/root"), "", 404, "only resources")
	at := must(url.Parse(e.brokerURL + "/kbs/v0/auth"))
	forged := c.HTTP.Jar.Cookies(at)[0]
	forged.Value = forged.Value[:40] + strings.Repeat("A", 8) + forged.Value[48:]
	c.HTTP.Jar.SetCookies(at, []*http.Cookie{forged})
	expect("GET", own, "", 401, "cookie")

	e.settle()
	if w := writes(audit); len(w) > 0 {
		t.Fatalf("wrote %v", w)
	}
}

func TestOlderAttestersAndInitDataAreAccepted(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	e.unlocks(n)
	s, answer := e.challenged(e.client(e.brokerURL), n)
	answer.InitData = &kbs.InitData{Format: "toml", Body: "version = \"0.1.0\"\n"}
	answer.Evidence.Additional = `{"nvidia":"<evidence>"}`
	padded := kbs.Fit(kbs.ReportData(kbs.DefaultHash, answer.RuntimeData, answer.Evidence.Additional), 64)
	answer.Evidence.Primary = must(n.tpm.Quote(padded))
	e.must(s.Attest(e.ctx, answer))
	must(s.Key(e.ctx, kbs.ResourcePath(n.id)))
}
