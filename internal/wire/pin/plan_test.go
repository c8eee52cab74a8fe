package pin

import (
	"testing"

	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

func FuzzParsePlan(f *testing.F) {
	f.Add([]byte(`{"path":"default/a/root-2","staged":true,"servers":[{"url":"http://a"}]}`))
	f.Add([]byte(`{"path":"default/a/root-02","staged":true}`))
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
