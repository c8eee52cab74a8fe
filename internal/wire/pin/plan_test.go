package pin

import (
	"reflect"
	"testing"

	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

func TestThePlanThatNeedsACopyReplacesTheOtherAndIsChecked(t *testing.T) {
	const current, staged = `"path":"default/a/root"`, `"path":"default/a/root-2","staged":true`
	for body, want := range map[string]Plan{
		`{` + current + `,"NeedsCopy":true}`: {Path: "default/a/root"},
		`{` + current + `,"withRecoveryCopy":{` + staged + `,"servers":[{"url":"http://a"}],"recipients":["r"],"withRecoveryCopy":{}}}`: {
			Path: "default/a/root-2", Staged: true, Servers: []Server{{URL: "http://a"}}, Recipients: []string{"r"}, NeedsCopy: true,
		},
	} {
		if got, err := ParsePlan([]byte(body)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %+v, %v", body, got, err)
		}
	}
	if _, err := ParsePlan([]byte(`{` + current + `,"withRecoveryCopy":{` + staged + `}}`)); err == nil {
		t.Error("a token would have no server")
	}
}

func FuzzParsePlan(f *testing.F) {
	f.Add([]byte(`{"path":"default/a/root-2","staged":true,"servers":[{"url":"http://a"}]}`))
	f.Add([]byte(`{"path":"default/a/root-02","staged":true}`))
	f.Add([]byte(`{"withRecoveryCopy":{"path":"default/a/root-2","staged":true,"servers":[{"url":"http://a"}],"recipients":["r"]}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		plan, err := ParsePlan(body)
		if err == nil && plan.Staged && len(plan.Servers) == 0 {
			t.Fatal("a token would have no server")
		}
		if _, generation, ok := kbs.ParseKeyPath(plan.Path); ok && generation < 0 {
			t.Fatal(generation)
		}
	})
}
