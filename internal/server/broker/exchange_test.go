package broker_test

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/server/broker"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/fixture"
)

var (
	approvedLog = fixture.RecordedLog("A")
	tpms        = fixture.ManySoftTPMs(2, approvedLog.Boot())
)

// site is a broker on loopback that serves the nodes "a" and "b", and a client of it.
type site struct {
	fleet.Objects
	*agent.Client
	t        *testing.T
	snapshot *index.Snapshot
	keys     map[string]kbs.DiskKey
	ahead    atomic.Int64
}

func newSite(t *testing.T) *site {
	s := &site{t: t, snapshot: index.NewSnapshot(func() error { return nil }), keys: map[string]kbs.DiskKey{}}
	measured := fixture.Must(boot.ParseLabel([]byte(fixture.Boot{4: approvedLog.Boot()[4], 14: approvedLog.Boot()[14]}.Label("events"))))
	measured.Kernels[0].File, measured.Kernels[0].Initramfs = v1alpha1.Digest(fixture.RecordedFile("A", "vmlinuz")), v1alpha1.Digest(fixture.RecordedFile("A", "initrd"))
	s.Cluster, s.Images = &kube.Cluster{Spec: v1alpha1.TrustedExecutionClusterSpec{Profile: v1alpha1.ProfileStock}}, []*v1alpha1.ApprovedImage{{ObjectMeta: metav1.ObjectMeta{Name: "os"}, Status: v1alpha1.ApprovedImageStatus{Measurements: measured}}}
	for i, id := range []string{"a", "b"} {
		meta := metav1.ObjectMeta{Name: id, UID: types.UID(id)}
		s.keys[id] = kbs.NewDiskKey()
		s.Secrets = append(s.Secrets, &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{"root": s.keys[id].Resource()}})
		s.AttestationKeys = append(s.AttestationKeys, &v1alpha1.AttestationKey{ObjectMeta: meta, Spec: v1alpha1.AttestationKeySpec{PublicKey: tpms[i].PEM(), UUID: id}})
		s.Machines = append(s.Machines, &v1alpha1.Machine{ObjectMeta: meta, Spec: v1alpha1.MachineSpec{ID: id}, Status: v1alpha1.MachineStatus{
			Key: &v1alpha1.KeyRecord{Checksum: s.keys[id].Checksum()}, Binding: &v1alpha1.Binding{Fingerprint: v1alpha1.Fingerprint(tpms[i].Fingerprint())},
		}})
	}
	s.load()
	server := httptest.NewServer(broker.FromSnapshot(t.Context(), s.snapshot, broker.Options{
		Log: slog.New(slog.DiscardHandler), Now: func() time.Time { return time.Now().Add(time.Duration(s.ahead.Load())) },
	}))
	t.Cleanup(server.Close)
	s.Client = fixture.Must(agent.NewClient(pin.Server{URL: server.URL}))
	return s
}

func (s *site) load() { fixture.Check(s.snapshot.Load(s.Objects)) }

func (s *site) unlock(tpm *fixture.SoftTPM, id string) error {
	key, err := s.Unlock(s.t.Context(), tpm, pin.Settings{Path: kbs.ResourcePath(id)})
	if err == nil && key.Checksum() != s.keys[id].Checksum() {
		s.t.Errorf("%s got another key than its own", id)
	}
	return err
}

func wantRefusal(t *testing.T, err error, status int, words string) {
	t.Helper()
	if refused, ok := errors.AsType[*agent.RefusedError](err); !ok || refused.Status != status || !strings.Contains(refused.Detail, words) {
		t.Errorf("got %v; want %d with %q", err, status, words)
	}
}

func TestANodeGetsItsOwnKeyOnAnApprovedBoot(t *testing.T) {
	s := newSite(t)
	if err := errors.Join(s.unlock(tpms[0], "a"), s.unlock(tpms[1], "b")); err != nil {
		t.Fatal(err)
	}
	wantRefusal(t, s.unlock(tpms[0], "b"), http.StatusUnauthorized, "no key but its own")
	wantRefusal(t, s.unlock(tpms[0].Booted(fixture.MadeUpBoot("z", "z")), "a"), http.StatusUnauthorized, "no approved image")
}

func TestALogIsRequiredOnceItWasSentEvenAfterAReload(t *testing.T) {
	s := newSite(t)
	if err := s.unlock(tpms[0].Logged(approvedLog), "a"); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		wantRefusal(t, s.unlock(tpms[0], "a"), http.StatusUnauthorized, "tec reset --event-log a")
		s.load()
	}
}

func TestAChangeReachesASessionThatHasAttested(t *testing.T) {
	for words, c := range map[string]struct {
		change func(*site)
		status int
	}{
		"has expired":                {func(s *site) { s.ahead.Store(int64(release.SessionLifetime)) }, http.StatusUnauthorized},
		"has been withdrawn":         {func(s *site) { s.Images = nil }, http.StatusUnauthorized},
		"its AttestationKey is gone": {func(s *site) { s.AttestationKeys[0].DeletionTimestamp = new(metav1.Now()) }, http.StatusUnauthorized},
		"not approved for any":       {func(s *site) { s.Machines[0].DeletionTimestamp = new(metav1.Now()) }, http.StatusUnauthorized},
		"does not hold":              {func(s *site) { s.Secrets = nil }, http.StatusServiceUnavailable},
		"has retired key 0":          {func(s *site) { s.Machines[0].Status.Key = &v1alpha1.KeyRecord{Generation: 1} }, http.StatusGone},
		// A snapshot cannot stop the cluster from expiring a pending Machine.
		"so it keeps the key": {func(s *site) { s.Machines[0].Labels = map[string]string{v1alpha1.PendingLabel: "true"} }, http.StatusServiceUnavailable},
	} {
		s := newSite(t)
		session := fixture.Must(s.Auth(t.Context()))
		fixture.Check(session.Attest(t.Context(), fixture.Must(session.Answer(tpms[0]))))
		c.change(s)
		s.load()
		_, err := session.Key(t.Context(), kbs.ResourcePath("a"))
		wantRefusal(t, err, c.status, words)
	}
}

func TestAnAnswerCountsOnlyInItsOwnSession(t *testing.T) {
	s := newSite(t)
	earlier := fixture.Must(fixture.Must(s.Auth(t.Context())).Answer(tpms[0]))
	session := fixture.Must(s.Auth(t.Context()))
	wantRefusal(t, session.Attest(t.Context(), earlier), http.StatusUnauthorized, "stale")
	_, err := session.Key(t.Context(), kbs.ResourcePath("a"))
	wantRefusal(t, err, http.StatusUnauthorized, "has not attested")
}

func TestAnOldAttesterIsToldWhatItNeeds(t *testing.T) {
	s := newSite(t)
	for _, body := range []string{`{"version":"0.2.0","tee":"az-snp-vtpm"}`, `{"version":"0.4.0","tee":"azsnpvtpm"}`} {
		w := httptest.NewRecorder()
		b := broker.FromSnapshot(t.Context(), s.snapshot, broker.Options{Log: slog.New(slog.DiscardHandler)})
		b.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodPost, kbs.BasePath+"/auth", strings.NewReader(body)))
		if w.Code != http.StatusUnauthorized || !strings.Contains(w.Body.String(), "v0.16 or later") {
			t.Errorf("%s: %d %s", body, w.Code, w.Body)
		}
	}
}
