package broker_test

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
	"github.com/tecoperator/tec-operator/internal/attest/azure"
	"github.com/tecoperator/tec-operator/internal/audit"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/report"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/internal/server/broker"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// challenged returns a session and its answer, not yet sent.
func challenged(e *e2e.Env, c *agent.Client, n e2e.Node) (*agent.Session, *kbs.AttestRequest) {
	e.Helper()
	s, err := c.Auth(e.Context())
	e.Must(err)
	return s, fixture.Must(s.Answer(n.TPM))
}

// brokerWithClock points the env at a broker whose clock the returned function advances.
func brokerWithClock(e *e2e.Env) (advance func(time.Duration)) {
	var ahead atomic.Int64
	b := fixture.Must(broker.Start(e.Context(), e.Target(component.Broker.ServiceAccount, nil), broker.Options{
		MaxStale: index.DefaultMaxStale, Log: e.Logger(), Now: func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) },
	}))
	s := httptest.NewServer(b)
	e.Cleanup(s.Close)
	e.BrokerURL = s.URL
	e.AwaitReady(s.URL)
	return func(d time.Duration) { ahead.Add(int64(d)) }
}

func TestNodeGetsNoKeyButItsOwn(t *testing.T) {
	e := e2e.NewFleet(t)
	a, b := e.Enrol(), e.Enrol()
	if e.Unlocks(a).Checksum() == e.Unlocks(b).Checksum() {
		t.Fatal("two nodes have one key")
	}
	for _, id := range []string{"no-such-machine", component.SessionSecret, b.ID} {
		_, err := e.Unlock(e2e.Node{ID: id, TPM: a.TPM})
		e.Refused(err, http.StatusUnauthorized, "no key but its own")
	}
	e.AwaitReason(e.Machine(a.ID), v1alpha1.Attested, v1alpha1.ReasonForeignKeyRequested, b.ID)
	e.AwaitEvent("machine-"+a.ID, v1alpha1.ReasonForeignKeyRequested)
	e.AwaitLog("refused", "ForeignKeyRequested", a.ID, b.ID)
	e.AwaitReason(e.Machine(b.ID), v1alpha1.Attested, v1alpha1.ReasonKeyReleased)

	// Registering the neighbour's public key for oneself gains nothing either.
	thief := e2e.Node{ID: e.Ignite().ID, TPM: b.TPM}
	e.Must(e.Register(thief))
	_, err := e.Unlock(e2e.Node{ID: thief.ID, TPM: a.TPM})
	e.Refused(err, http.StatusUnauthorized)
	e.Unlocks(b)
}

func TestStaleEvidenceIsRefusedAndARetryWorks(t *testing.T) {
	e := e2e.NewFleet(t)
	advance := brokerWithClock(e)
	n := e.Enrol()
	e.Unlocks(n)
	c := e.AgentClient(e.BrokerURL)

	_, earlier := challenged(e, c, n)
	s, fresh := challenged(e, c, n)
	e.Refused(s.Attest(e.Context(), earlier), http.StatusUnauthorized, "stale")
	earlier.RuntimeData = fresh.RuntimeData
	e.Refused(s.Attest(e.Context(), earlier), http.StatusUnauthorized, "stale")

	// A fresh quote cannot be turned to another session key.
	_, other := challenged(e, e.AgentClient(e.BrokerURL), n)
	swapped := *fresh
	swapped.RuntimeData.Key = other.RuntimeData.Key
	e.Refused(s.Attest(e.Context(), &swapped), http.StatusUnauthorized, "stale")
	_, err := s.Key(e.Context(), kbs.ResourcePath(n.ID))
	e.Refused(err, http.StatusUnauthorized, "has not attested")

	advance(release.SessionLifetime)
	e.Refused(s.Attest(e.Context(), fresh), http.StatusUnauthorized, "stale", "expired")

	// Sending the answer again does not extend a session.
	s, fresh = challenged(e, c, n)
	advance(release.SessionLifetime / 2)
	e.Must(s.Attest(e.Context(), fresh))
	advance(release.SessionLifetime / 2)
	_, err = s.Key(e.Context(), kbs.ResourcePath(n.ID))
	e.Refused(err, http.StatusUnauthorized, "expired")

	_, err = e.Unlock(n)
	e.Must(err)
	e.AwaitReason(e.Machine(n.ID), v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
}

func TestAnyReplicaTakesTheNextStepOfAnExchange(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	want := e.Unlocks(n)
	second := e.StartServer(component.Broker, 0, nil)

	c := e.AgentClient(e.BrokerURL)
	s, answer := challenged(e, c, n)
	c.URL = second
	e.Must(s.Attest(e.Context(), answer))
	c.URL = e.BrokerURL
	if got := fixture.Must(s.Key(e.Context(), kbs.ResourcePath(n.ID))); got.Checksum() != want.Checksum() {
		t.Fatal("another key")
	}
}

func TestAnUnlockThatTwoReplicasServeIsRecordedWhole(t *testing.T) {
	e := e2e.NewFleet(t)
	streams := &e2e.LogBuffer{}
	audited := func(o *server.Options) { o.Audit = audit.NewStream(streams, e.Logger()) }
	first, second := e.StartServer(component.Broker, 0, nil, audited), e.StartServer(component.Broker, 0, nil, audited)
	n := e.Enrol()
	e.AwaitReason(e.KeyOf(n), v1alpha1.Ready, v1alpha1.ReasonReady)
	m := e.Machine(n.ID)
	e.AwaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	e.Await(func() error {
		c := e.AgentClient(first)
		s, answer := challenged(e, c, n)
		err := s.Attest(e.Context(), answer)
		if c.URL = second; err == nil {
			_, err = s.Key(e.Context(), kbs.ResourcePath(n.ID))
		}
		return err
	})
	e.AwaitReason(m, v1alpha1.Ready, v1alpha1.ReasonReady)
	e.AwaitReason(m, v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
	e.Contains(fixture.Must(e.Tec("explain", m.Name)), "The boot is approved")
	e.Await(func() error {
		releases, err := report.VerifyReleases(strings.NewReader(streams.String()), m.Name, azure.Roots{})
		return e2e.Unless(err == nil && len(releases) == 1 && releases[0].Problem == "", fmt.Sprint(releases, err))
	})
}

func TestStrangersCannotFloodTheAuditStream(t *testing.T) {
	e := e2e.NewFleet(t)
	stream := &e2e.LogBuffer{}
	e.BrokerURL = e.StartServer(component.Broker, 0, nil, func(o *server.Options) { o.Audit = audit.NewStream(stream, e.Logger()) })
	const flood = 1500
	for range flood {
		e.Request(http.DefaultClient, http.MethodPost, e.BrokerURL+kbs.BasePath+"/auth", "{}")
	}
	n := e.Enrol()
	e.Unlocks(n)
	e.AwaitRefusal(n.Booted(nil), http.StatusUnauthorized)
	var recorded, omitted int64
	for r := range audit.Read(strings.NewReader(stream.String())) {
		recorded, omitted = recorded+1, omitted+r.Omitted
	}
	if omitted == 0 || recorded+omitted < flood+2 || stream.Count(`"event":"release"`) != 1 || stream.Count("BootNotApproved") == 0 {
		t.Errorf("%d records, and %d omitted", recorded, omitted)
	}
}

func TestWithdrawingTheLastImageRefusesOnEveryReplica(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	e.Unlocks(n)
	replicas := []string{e.BrokerURL, e.StartServer(component.Broker, 0, nil)}
	s, answer := challenged(e, e.AgentClient(e.BrokerURL), n)
	e.Must(s.Attest(e.Context(), answer))

	e.Operator.Kill() // so the image keeps its finalizer: revocation waits for nobody
	e.Delete(e.Image("a", ""))
	for _, e.BrokerURL = range replicas {
		e.AwaitRefusal(n, http.StatusUnauthorized, "No image is approved")
	}
	_, err := s.Key(e.Context(), kbs.ResourcePath(n.ID))
	e.Refused(err, http.StatusUnauthorized, "withdrawn")
	e.AwaitReason(e.Machine(n.ID), v1alpha1.Attested, v1alpha1.ReasonNoApprovedImage)
}

func TestDeletingAMachineEndsItsAttestedSessions(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	e.Unlocks(n)
	s, answer := challenged(e, e.AgentClient(e.BrokerURL), n)
	e.Must(s.Attest(e.Context(), answer))
	e.Operator.Kill()
	e.Delete(e.Machine(n.ID))
	e.Await(func() error {
		_, err := s.Key(e.Context(), kbs.ResourcePath(n.ID))
		return e2e.Refusal(err, http.StatusUnauthorized, "not approved")
	})
}

func TestLoadersOfOneImageBootTheKernelOfAnother(t *testing.T) {
	e := e2e.NewFleet(t)
	e.Approve("b", e2e.Registry.Push("old-form", fixture.Labelled(fixture.Image(), fixture.MadeUpBoot("b", "b").Label("parts"))))
	n := e.Enrol()
	e.Unlocks(n.Booted(fixture.MadeUpBoot("a", "b")))
	m := e.Machine(n.ID)
	e.AwaitReason(m, v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
	if m.Status.Image != "b" || m.Status.LoaderImage != "a" {
		t.Fatalf("%+v", m.Status)
	}
	e.Unlocks(n.Booted(fixture.MadeUpBoot("b", "b")))
	e.Until(m, "on b alone", func() bool { return m.Status.Image == "b" && m.Status.LoaderImage == "" })
}

func TestUnchangedOutcomeIsWrittenEveryTenMinutesAtMost(t *testing.T) {
	e := e2e.NewFleet(t)
	advance := brokerWithClock(e)
	n := e.Enrol()
	e.Unlocks(n)
	e.Settle()
	audit := e.Audit()
	for range 5 {
		advance(time.Minute)
		e.Unlocks(n)
	}
	e.Settle()
	for _, r := range fixture.Must(audit.Requests()) {
		if r.Verb != "watch" {
			t.Fatalf("an unlock cost %v", r)
		}
	}
	m := e2e.Get(e, e.Machine(n.ID))
	before := m.Status.LastAttestationTime.Time
	advance(6 * time.Minute)
	e.Unlocks(n)
	e.Until(m, "refreshed", func() bool { return m.Status.LastAttestationTime.After(before) })
}

func TestBrokerIsNotReadyUntilSyncedNorOnceCutOffTooLong(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	e.Unlocks(n)

	link := harness.NewLink()
	link.SetHook(func(req *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if strings.HasSuffix(req.URL.Path, "/approvedimages") {
			return harness.Failure(req, 500, "InternalError"), nil
		}
		return send()
	})
	e.BrokerURL = e.LaunchServer(component.Broker, 0, link, func(o *server.Options) { o.MaxStale = index.MinMaxStale })
	e.AwaitRefusal(n, http.StatusServiceUnavailable, "not synced")
	if _, err := harness.Get(e.Context(), e.BrokerURL+"/readyz"); err == nil {
		t.Fatal("ready before its caches have synced")
	}
	link.SetHook(nil)
	e.Unlocks(n)

	link.Cut(true)
	e.AwaitRefusal(n, http.StatusServiceUnavailable, "not heard from the Kubernetes API")
	link.Cut(false)
	e.Unlocks(n)

	// With the default limit it serves on.
	link = harness.NewLink()
	e.BrokerURL = e.StartServer(component.Broker, 0, link)
	link.Cut(true)
	e.Unlocks(n)
}

func TestBadRequestsToTheBrokerNameTheCauseAndChangeNothing(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	e.Unlocks(n)
	e.Settle()
	audit := e.Audit()
	c := e.AgentClient(e.BrokerURL)
	expect := func(method, path, body string, status int, cause string) {
		t.Helper()
		got, answer := e.Request(c.HTTP, method, e.BrokerURL+"/kbs/v0/"+path, body)
		var problem kbs.Problem
		if json.Unmarshal([]byte(answer), &problem) != nil || got != status || problem.Type == "" || !strings.Contains(problem.Detail, cause) {
			t.Errorf("%s %.60q: %d %s; want %d with %q", path, body, got, answer, status, cause)
		}
	}
	own := "resource/" + kbs.ResourcePath(n.ID)
	expect("POST", "auth", "{", 400, "JSON")
	expect("POST", "auth", strings.Repeat(" ", 1<<20), 413, "limit")
	expect("POST", "auth", `{"version":"0.2.0","tee":"tpm"}`, 401, "only 0.4.0; the node needs trustee-attester v0.16 or later")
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
		_, answer := challenged(e, c, n)
		spoil(answer)
		expect("POST", "attest", string(fixture.Must(json.Marshal(answer))), 401, cause)
	}
	expect("POST", "attest", `{"tee-evidence":{"primary_evidence":"text"}}`, 400, "primary_evidence")
	expect("POST", "attest", strings.Repeat(" ", 8<<20), 413, "limit")
	_, stranger := challenged(e, c, e2e.Node{ID: n.ID, TPM: fixture.NewSoftTPM(e2e.GoodBoot)})
	expect("POST", "attest", string(fixture.Must(json.Marshal(stranger))), 401, "not approved")

	s, answer := challenged(e, c, n)
	e.Must(s.Attest(e.Context(), answer))
	expect("GET", "resource/default/"+n.ID+"/other", "", 404, "only resources")
	expect("GET", fmt.Sprint("resource/other/", n.ID, "/root"), "", 404, "only resources")
	at := fixture.Must(url.Parse(e.BrokerURL + "/kbs/v0/auth"))
	forged := c.HTTP.Jar.Cookies(at)[0]
	forged.Value = forged.Value[:40] + strings.Repeat("A", 8) + forged.Value[48:]
	c.HTTP.Jar.SetCookies(at, []*http.Cookie{forged})
	expect("GET", own, "", 401, "cookie")

	e.Settle()
	if w := e2e.Writes(audit); len(w) > 0 {
		t.Fatalf("wrote %v", w)
	}
}

func TestPaddedReportDataAndInitDataAreAccepted(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	e.Unlocks(n)
	s, answer := challenged(e, e.AgentClient(e.BrokerURL), n)
	answer.InitData = &kbs.InitData{Format: "toml", Body: "version = \"0.1.0\"\n"}
	answer.Evidence.Additional = `{"nvidia":"<evidence>"}`
	padded := kbs.Fit(kbs.ReportData(kbs.DefaultHash, answer.RuntimeData, answer.Evidence.Additional), 64)
	answer.Evidence.Primary = fixture.Must(n.TPM.Quote(padded))
	e.Must(s.Attest(e.Context(), answer))
	fixture.Must(s.Key(e.Context(), kbs.ResourcePath(n.ID)))
}

// trustee-attester v0.21 asks for resource//default/ID/root, and follows redirects.
func TestBrokerServesAPathWithADoubledSlash(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	want, c := e.Unlocks(n), e.AgentClient(e.BrokerURL)
	c.HTTP.CheckRedirect = nil
	s, answer := challenged(e, c, n)
	e.Must(s.Attest(e.Context(), answer))
	if key, err := s.Key(e.Context(), "/"+kbs.ResourcePath(n.ID)); err != nil || key.Checksum() != want.Checksum() {
		t.Fatal("it did not get its key:", err)
	}
}
