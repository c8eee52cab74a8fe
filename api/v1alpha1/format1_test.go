package v1alpha1_test

import (
	"encoding/json"
	"maps"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// The names and values here are spelt out, as they are in clusters and backups.
const (
	prefix  = "trusted-execution-clusters.io/"
	someKey = "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
	noon    = "2026-03-04T12:00:00Z"
)

type (
	annotations = map[string]string
	state       = v1alpha1.MachineState
)

func annotated(short annotations) metav1.ObjectMeta {
	meta := metav1.ObjectMeta{Annotations: annotations{"example.org/other": "kept"}}
	for name, value := range short {
		meta.Annotations[prefix+name] = value
	}
	return meta
}

// checkMigration takes a Machine through each step, as JSON, and requires the same state after each.
func checkMigration(t *testing.T, m *v1alpha1.Machine, want state) {
	t.Helper()
	for _, step := range []struct {
		name     string
		do       func()
		migrated bool
	}{
		{"as it was", func() {}, false},
		{"written back", func() { m.SetState(m.State()) }, false},
		{"migrated", func() { m.Migrate() }, true},
		{"without its annotations", func() { m.EndFormat1() }, true},
		{"written back to the field", func() { m.SetState(m.State()) }, true},
	} {
		step.do()
		stored, err := json.Marshal(m)
		if m = new(v1alpha1.Machine); err != nil || json.Unmarshal(stored, m) != nil {
			t.Fatalf("%s, it cannot be stored: %s", step.name, stored)
		}
		if got := m.State(); !equality.Semantic.DeepEqual(got, want) || m.Migrated() != step.migrated {
			t.Fatalf("%s: got %+v; want %+v", step.name, got, want)
		}
	}
	if !maps.Equal(m.Annotations, annotated(nil).Annotations) {
		t.Errorf("it is left with %v", m.Annotations)
	}
}

func TestAnnotationsKeepTheirEffectThroughAMigration(t *testing.T) {
	at, longAgo := new(metav1.Date(2026, 3, 4, 12, 0, 0, 0, time.UTC)), new(metav1.Unix(0, 0))
	for name, c := range map[string]struct {
		have annotations
		want state
	}{
		"none":                   {},
		"a vTPM":                 {annotations{"vtpm": someKey}, state{VTPM: someKey}},
		"a vTPM as it was typed": {annotations{"vtpm": " " + strings.ToUpper(someKey) + "\n"}, state{VTPM: someKey}},
		"a revoked vTPM":         {annotations{"vtpm": "none"}, state{VTPM: v1alpha1.NoVTPM}},
		"an empty vTPM":          {annotations{"vtpm": ""}, state{VTPM: v1alpha1.NoVTPM}},
		"a mistyped vTPM":        {annotations{"vtpm": someKey + "0"}, state{VTPM: v1alpha1.NoVTPM}},
		"a window":               {annotations{"vtpm-open-until": noon}, state{VTPMOpenUntil: at}},
		"a window with no time":  {annotations{"vtpm-open-until": "soon"}, state{VTPMOpenUntil: longAgo}},
		"a log":                  {annotations{"event-log-since": " 2026-03-04T13:00:00.5+01:00\n"}, state{EventLogSince: at}},
		"a log with no time":     {annotations{"event-log-since": ""}, state{EventLogSince: longAgo}},
		"a log at the zero time": {annotations{"event-log-since": "0001-01-01T00:00:00Z"}, state{EventLogSince: longAgo}},
		"a confirmation":         {annotations{"key-confirmed": "3"}, state{ConfirmedKeyGeneration: 3}},
		"a negative one":         {annotations{"key-confirmed": "-3"}, state{}},
		"one that overflows":     {annotations{"key-confirmed": "4294967297"}, state{}},
		"a choice":               {annotations{"key-chosen-by": someKey + " Ada Lovelace"}, state{KeyChosenBy: v1alpha1.KeyChoice{Fingerprint: someKey, User: "Ada Lovelace"}}},
		"a choice of no key":     {annotations{"key-chosen-by": "ada"}, state{}},
	} {
		t.Run(name, func(t *testing.T) { checkMigration(t, &v1alpha1.Machine{ObjectMeta: annotated(c.have)}, c.want) })
	}
}

func TestStateIsWrittenAsOldPodsReadIt(t *testing.T) {
	at := new(metav1.Date(2026, 3, 4, 13, 0, 0, 0, time.FixedZone("", 3600)))
	m := &v1alpha1.Machine{ObjectMeta: annotated(nil)}
	m.SetState(state{VTPM: someKey, VTPMOpenUntil: at, EventLogSince: at, ConfirmedKeyGeneration: 2, KeyChosenBy: v1alpha1.KeyChoice{Fingerprint: someKey, User: "ada"}})
	want := annotated(annotations{"vtpm": someKey, "vtpm-open-until": noon, "event-log-since": noon, "key-confirmed": "2", "key-chosen-by": someKey + " ada"})
	if !maps.Equal(m.Annotations, want.Annotations) {
		t.Errorf("got %v", m.Annotations)
	}
	if m.SetState(state{}); !maps.Equal(m.Annotations, annotated(nil).Annotations) {
		t.Errorf("an empty state leaves %v", m.Annotations)
	}
}

func TestAnnotationsMeanNothingAfterAMigration(t *testing.T) {
	m := &v1alpha1.Machine{ObjectMeta: annotated(annotations{"vtpm-open-until": noon, "key-confirmed": "1"})}
	secret := new(annotated(annotations{"generated-for": "uid"}))
	if got := m.Format1KeyMadeFor(secret); got != "uid" {
		t.Errorf("before it, the key was made for %q", got)
	}
	m.Spec.State = &state{}
	if m.Migrate(); m.State() != (state{}) || m.Format1KeyMadeFor(secret) != "" {
		t.Errorf("got %+v", m.State())
	}
}

func TestAClaimIsTheSameInBothFormats(t *testing.T) {
	ownedBy := func(kind string, meta metav1.ObjectMeta) metav1.ObjectMeta {
		meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: v1alpha1.GroupVersion.String(), Kind: kind, Controller: new(true)}}
		return meta
	}
	for name, c := range map[string]struct {
		have metav1.ObjectMeta
		want v1alpha1.Claim
	}{
		"an administrator's":     {annotated(nil), v1alpha1.ClaimVouched},
		"bound":                  {ownedBy(v1alpha1.MachineKind, annotated(nil)), v1alpha1.ClaimVouched},
		"adopted by the cluster": {ownedBy(v1alpha1.ClusterKind, annotated(annotations{"cluster-uid": "uid"})), v1alpha1.ClaimVouched},
		"left by upstream":       {ownedBy(v1alpha1.ClusterKind, annotated(nil)), v1alpha1.ClaimEarly},
		"early":                  {annotated(annotations{"claim": "early"}), v1alpha1.ClaimEarly},
		"empty":                  {annotated(annotations{"claim": ""}), v1alpha1.ClaimEarly},
		"edited to pass":         {annotated(annotations{"claim": "Vouched"}), v1alpha1.ClaimEarly},
		"contested":              {annotated(annotations{"claim": "contested"}), v1alpha1.ClaimContested},
	} {
		ak := &v1alpha1.AttestationKey{ObjectMeta: c.have}
		before := ak.Claim()
		ak.Migrate()
		if ak.EndFormat1(); before != c.want || ak.Claim() != c.want || !ak.Migrated() || ak.Annotations[prefix+"claim"] != "" {
			t.Errorf("%s: %s, and then %+v", name, before, ak)
		}
	}
	for claim, written := range map[v1alpha1.Claim]annotations{v1alpha1.ClaimVouched: nil, v1alpha1.ClaimEarly: {"claim": "early"}, v1alpha1.ClaimContested: {"claim": "contested"}} {
		old := &v1alpha1.AttestationKey{ObjectMeta: annotated(annotations{"claim": "x"})}
		if old.SetClaim(claim); old.Migrated() || !maps.Equal(old.Annotations, annotated(written).Annotations) {
			t.Errorf("%s is written as %+v", claim, old)
		}
		typed := &v1alpha1.AttestationKey{ObjectMeta: annotated(annotations{"claim": "contested"}), Spec: v1alpha1.AttestationKeySpec{Claim: v1alpha1.ClaimEarly}}
		if typed.SetClaim(claim); typed.Claim() != claim {
			t.Errorf("%s is written as %+v", claim, typed)
		}
	}
}

func TestAnAdoptionMovesToItsLabel(t *testing.T) {
	child := new(annotated(annotations{"cluster-uid": "old"}))
	if got := v1alpha1.AdoptedBy(child); got != "old" {
		t.Errorf("got %q", got)
	}
	want := annotated(nil)
	want.Labels = map[string]string{prefix + "cluster-uid": "new"}
	if v1alpha1.SetAdoptedBy(child, "new"); v1alpha1.AdoptedBy(child) != "new" || !reflect.DeepEqual(*child, want) {
		t.Errorf("got %+v", child)
	}
	if v1alpha1.SetAdoptedBy(child, ""); len(child.Labels) > 0 {
		t.Errorf("got %+v", child)
	}
}

func FuzzMigration(f *testing.F) {
	f.Add(uint8(0xff), someKey, noon, "2026-03-04T13:00:00.5+01:00", "3", someKey+" ada")
	f.Add(uint8(0x15), "None", "", "9999-12-31T23:59:59-01:00", "+03", someKey)
	f.Fuzz(func(t *testing.T, present uint8, vtpm, openUntil, since, confirmed, chosenBy string) {
		have := annotations{}
		for i, a := range [][2]string{{"vtpm", vtpm}, {"vtpm-open-until", openUntil}, {"event-log-since", since}, {"key-confirmed", confirmed}, {"key-chosen-by", chosenBy}} {
			if present&(1<<i) != 0 && utf8.ValidString(a[1]) { // the API server stores nothing else
				have[a[0]] = a[1]
			}
		}
		m := &v1alpha1.Machine{ObjectMeta: annotated(have)}
		_, held := have["vtpm"]
		_, logged := have["event-log-since"]
		if s := m.State(); (s.VTPM != "") != held || (s.EventLogSince != nil) != logged {
			t.Fatalf("%q no longer holds the Machine as it did: %+v", have, s)
		}
		checkMigration(t, m, m.State())
	})
}
