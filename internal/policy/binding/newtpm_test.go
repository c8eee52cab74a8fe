package binding_test

import (
	"testing"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
)

func showing(in *binding.Input) { in.Filing, in.ShowsDisk = true, true }

func shown(age time.Duration) change {
	return func(in *binding.Input) { in.Key.Spec.DiskShown = ago(age) }
}

func booted(age time.Duration) change {
	return func(in *binding.Input) { in.Machine.Status.RecentBoots = []v1alpha1.RecentBoot{{Time: *ago(age)}} }
}

func TestAKeyThatShowsTheDiskIsBoundOnlyByAnAdministrator(t *testing.T) {
	taken := boundTo(otherKey, otherEK)
	displaced := func(in *binding.Input) {
		in.Machine.Status.PastBindings = []v1alpha1.PastBinding{{Fingerprint: ownKey}}
	}
	for name, c := range map[string]struct {
		changes []change
		want    v1alpha1.Reason
	}{
		"as it is filed":                 {[]change{taken, unfiled, showing}, v1alpha1.ReasonNewTPM},
		"once it is stored":              {[]change{taken, shown(0)}, v1alpha1.ReasonNewTPM},
		"for a Machine with no binding":  {[]change{shown(0)}, v1alpha1.ReasonNewTPM},
		"with a valid join token":        {[]change{byToken, validToken, showing}, v1alpha1.ReasonNewTPM},
		"in a listed TPM":                {[]change{endorsed, allowing, with(proof(ownEK, nil)), shown(0)}, v1alpha1.ReasonNewTPM},
		"with no disk":                   {[]change{taken}, v1alpha1.ReasonNeedsAdministrator},
		"before the own TPM's last boot": {[]change{taken, shown(time.Minute), booted(0)}, v1alpha1.ReasonNeedsAdministrator},
		"again, by a slow clock":         {[]change{taken, shown(time.Minute), booted(-time.Hour), showing}, v1alpha1.ReasonNewTPM},
		"before it was replaced itself":  {[]change{taken, displaced, shown(2 * time.Hour)}, v1alpha1.ReasonReplaced},
		"while it is being replaced":     {[]change{boundTo(ownKey, ownEK), choosing(otherKey)}, v1alpha1.ReasonReplaced},
		"after it was replaced":          {[]change{taken, displaced, showing}, v1alpha1.ReasonNewTPM},
		"chosen":                         {[]change{taken, shown(0), choosing(ownKey)}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			d := binding.Decide(scene(c.changes...))
			var got v1alpha1.Reason
			if len(d.Objections) > 0 {
				got = d.Objections[0].Reason
			}
			if got != c.want || (d.Write != nil) != (got == "") {
				t.Fatalf("got %q, %s and the write %+v", got, words(d), d.Write)
			}
		})
	}
}

func TestOnlyTheDisksHolderSaysWhichTPMANewKeyIsIn(t *testing.T) {
	own, theirs := proof(ownEK, nil), proof(otherEK, root)
	for name, changes := range map[string][]change{
		"a stranger came first": {with(theirs), filing(own), showing},
		"a stranger came later": {with(own), shown(0), filing(theirs)},
		"its TPM failed once":   {with(own), shown(0), filing(nil), showing},
	} {
		if got := binding.Decide(scene(append(changes, boundTo(otherKey, ""))...)).Endorsement; got != own {
			t.Errorf("%s: %+v", name, got)
		}
	}
}
