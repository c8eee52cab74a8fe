package backup

import (
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

func TestRestoreBringsBackAVTPMAndReplacesNone(t *testing.T) {
	const saved v1alpha1.VTPMKey = "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
	boundTo := func(key v1alpha1.VTPMKey, migrated bool) *v1alpha1.Machine {
		m := &v1alpha1.Machine{}
		if migrated {
			m.Migrate()
		}
		m.SetState(v1alpha1.MachineState{VTPM: key})
		return m
	}
	for have, want := range map[v1alpha1.VTPMKey]v1alpha1.VTPMKey{"": saved, v1alpha1.NoVTPM: v1alpha1.NoVTPM} {
		for _, migrated := range []struct{ live, saved bool }{{false, false}, {false, true}, {true, false}, {true, true}} {
			got := caughtUp(boundTo(have, migrated.live), boundTo(saved, migrated.saved))
			if got.State().VTPM != want || got.Migrated() != migrated.live {
				t.Errorf("%+v: got %+v; want %q, in the format that it had", migrated, got, want)
			}
		}
	}
}
