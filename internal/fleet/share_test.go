package fleet_test

import (
	"reflect"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
)

func TestSharingEventsChangesNoRecord(t *testing.T) {
	boot := func(events ...v1alpha1.Digest) *v1alpha1.BootRecord {
		return &v1alpha1.BootRecord{PCRs: []v1alpha1.RecordedPCR{{PCR: 4, Value: "one value", Events: events}}}
	}
	var events fleet.SharedEvents
	if first, second := events.Share(boot("a")), events.Share(boot("a")); &first.PCRs[0].Events[0] != &second.PCRs[0].Events[0] {
		t.Error("equal events are held twice")
	}
	for _, want := range []*v1alpha1.BootRecord{boot("a"), boot("a log that lies"), boot(), boot("a"), nil} {
		if got := events.Share(want); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v; want %+v", got, want)
		}
	}
}
