package v1alpha1_test

import (
	"math"
	"testing"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

func TestAGenerationIsTheSecondsSince2026AndNeverWraps(t *testing.T) {
	for stamp, want := range map[string]v1alpha1.KeyGeneration{
		"1970-01-01T00:00:00Z": 0, "2026-01-02T00:00:01Z": 86401, "2026-01-02T01:00:01+01:00": 86401, "2200-01-01T00:00:00Z": math.MaxInt32,
	} {
		if at, err := time.Parse(time.RFC3339, stamp); err != nil || v1alpha1.GenerationAt(at) != want {
			t.Errorf("%s: %d, %v; want %d", stamp, v1alpha1.GenerationAt(at), err, want)
		}
	}
}
