package audit

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/azure"
)

func events(records []Record) (all []string) {
	for _, r := range records {
		all = append(all, strings.TrimSpace(string(r.Event)+" "+r.User))
	}
	return all
}

func TestEachChangeToAMachineHasItsRecord(t *testing.T) {
	type machine = v1alpha1.Machine
	before := &machine{
		ObjectMeta: metav1.ObjectMeta{UID: "own"},
		Spec:       v1alpha1.MachineSpec{State: &v1alpha1.MachineState{Proven: &v1alpha1.Proven{UKI: true}}},
		Status:     v1alpha1.MachineStatus{Key: &v1alpha1.KeyRecord{GeneratedFor: "own"}, Binding: &v1alpha1.Binding{Fingerprint: "a"}},
	}
	for name, c := range map[string]struct {
		change func(*machine)
		// back is for the opposite change.
		want, back string
	}{
		"a boot": {func(m *machine) { m.Status.Image = "a" }, "[]", "[]"},
		"another key": {func(m *machine) {
			m.Status.Binding.Fingerprint, m.Spec.State.KeyChosenBy = "b", v1alpha1.KeyChoice{Fingerprint: "b", User: "ops"}
		}, "[binding ops]", "[binding]"},
		"a vTPM":                   {func(m *machine) { m.Spec.State.VTPM = "b" }, "[binding]", "[approval]"},
		"no vTPM":                  {func(m *machine) { m.Spec.State.VTPM = v1alpha1.NoVTPM }, "[revocation]", "[approval]"},
		"revoked":                  {func(m *machine) { m.Spec.State.Revoked = true }, "[revocation]", "[approval]"},
		"a deleted AttestationKey": {func(m *machine) { m.Status.UnregisteredSince = &metav1.Time{} }, "[revocation]", "[approval]"},
		"a reset":                  {func(m *machine) { m.Spec.State.Proven.UKI = false }, "[approval]", "[]"},
		"a new TPM":                {func(m *machine) { m.Status.NewTPMs = []v1alpha1.NewTPM{{Fingerprint: "b"}} }, "[newTPM]", "[]"},
		"a new disk key":           {func(m *machine) { m.Status.Key.Generation = 7 }, "[rotation]", "[rotation]"},
	} {
		after := before.DeepCopy()
		c.change(after)
		if got, back := fmt.Sprint(events(OfMachine(before, after))), fmt.Sprint(events(OfMachine(after, before))); got != c.want || back != c.back {
			t.Errorf("%s: got %s, and back %s", name, got, back)
		}
	}
	restored := before.DeepCopy()
	restored.UID = "later"
	if got := fmt.Sprint(events(OfMachine(nil, before)), events(OfMachine(nil, restored)), events(OfMachine(before, nil))); got != "[binding] [restore binding] [deletion]" {
		t.Error(got)
	}
}

func TestBansAndPoliciesHaveRecords(t *testing.T) {
	before, after := &v1alpha1.TrustedExecutionCluster{}, &v1alpha1.TrustedExecutionCluster{}
	after.Spec.BootPolicy.RequireUKI, after.Status.BannedEKs = true, []v1alpha1.Fingerprint{v1alpha1.Fingerprint("sha256:" + strings.Repeat("0", 64))}
	if got := fmt.Sprint(events(OfCluster(before, after)), events(OfCluster(after, before)), events(OfCluster(after, after))); got != "[approval revocation] [approval approval] []" {
		t.Error(got)
	}
}

func TestRecordsAreFoundAmongOtherLines(t *testing.T) {
	const forged = `{"audit":1,"event":"release"}`
	var log bytes.Buffer
	stream, other := NewStream(&log, slog.Default()), slog.New(slog.NewTextHandler(&log, nil))
	stream.Write(Record{Event: Refusal, Message: "\xff\n" + forged})
	other.Warn("refused", "detail", forged)
	log.WriteString("[pod/kbs-1/kbs] 2026-01-01T00:00:00Z stdout F ")
	stream.Write(Record{Event: Deletion})
	log.WriteString(`{"audit":1,"event":"rel` + "\n" + `{"audit":2}`)
	var got []string
	for r, err := range Read(&log) {
		got = append(got, fmt.Sprintf("%.30v", cmp.Or[any](err, r.Event)))
	}
	if want := "[refusal deletion line 4 is not a whole record:  line 5 has the schema 2, and t]"; fmt.Sprint(got) != want {
		t.Error(got)
	}
}

func FuzzRead(f *testing.F) {
	f.Add([]byte(`x {"audit":1,"event":"release","evidence":{"tpm":{},"boot":{"pcrs":[{"pcr":99}]}}}`))
	f.Fuzz(func(t *testing.T, log []byte) {
		for r, err := range Read(bytes.NewReader(log)) {
			if _, unverified := r.Boot(r.Evidence, azure.Roots{}); err == nil && unverified == nil {
				t.Errorf("%+v verifies", r)
			}
		}
	})
}
