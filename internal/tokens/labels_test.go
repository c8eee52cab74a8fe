package tokens_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/tokens"
)

func TestLabelsAreValidAndNotOurOwn(t *testing.T) {
	var many []string
	for i := range 33 {
		many = append(many, fmt.Sprintf("l%d=", i))
	}
	for typed, want := range map[string]string{
		" rack = a7 ,b=,rack=a7":        "b=,rack=a7",
		"not-" + v1alpha1.Group + "/a=": "not-" + v1alpha1.Group + "/a=",
		"rack":                          "not KEY=VALUE",
		"=a":                            "not a valid label",
		"a=b c":                         "not a valid label",
		"a=1,a=2":                       "two values",
		v1alpha1.PendingLabel + "=true": "the operator's own",
		"a." + v1alpha1.Group + "/b=":   "the operator's own",
		strings.Join(many, ","):         "limit of 32",
	} {
		if got, err := tokens.ParseLabels([]string{typed}); (err == nil && got.String() != want) || (err != nil && !strings.Contains(err.Error(), want)) {
			t.Errorf("%q gives %v, %v", typed, got, err)
		}
	}
}

func FuzzParseLabels(f *testing.F) {
	f.Add("rack=a7,example.com/b=")
	f.Fuzz(func(t *testing.T, typed string) {
		set, err := tokens.ParseLabels([]string{typed})
		if err != nil {
			return
		}
		if again, err := tokens.ParseLabels([]string{set.String()}); err != nil || !maps.Equal(set, again) || set.Has(v1alpha1.PendingLabel) {
			t.Fatalf("%v, and then %v, %v", set, again, err)
		}
	})
}
