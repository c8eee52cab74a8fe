package boot_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestARootCountsOnlyWhereNobodyElseChoseIt(t *testing.T) {
	var (
		digest            = strings.Repeat("a", 64)
		verity, composefs = "roothash=" + digest, "composefs=" + digest + digest
		grub, uki         = fixture.RecordedLog("A"), fixture.RecordedLog("C-sb")
		sealed, noInitrd  = ukiImage("C-sb", false), grubImage("A")
	)
	sealed.Measurements.UKIs[0].VerifiedRoot, noInitrd.Measurements.Kernels[0].Initramfs = v1alpha1.VerifiedRoot(verity), ""
	for name, c := range map[string]struct {
		image   bootpolicy.Image
		log     fixture.Log
		listed  []v1alpha1.ArgumentPattern
		root    string
		refusal v1alpha1.Reason
	}{
		"in the UKI":               {image: sealed, log: uki, root: verity},
		"that, with a credential":  {image: sealed, log: uki.Then(at(12, foreign))},
		"a UKI with none":          {image: ukiImage("C-sb", false), log: uki},
		"listed":                   {grubImage("A"), grub.WithArguments(verity), []v1alpha1.ArgumentPattern{v1alpha1.ArgumentPattern(verity)}, verity, ""},
		"that, but left out":       {grubImage("A"), grub, []v1alpha1.ArgumentPattern{v1alpha1.ArgumentPattern(verity)}, "", ""},
		"that, with another root":  {grubImage("A"), grub.WithArguments(verity + " root=UUID=1"), []v1alpha1.ArgumentPattern{v1alpha1.ArgumentPattern(verity)}, "", ""},
		"that, with any initramfs": {noInitrd, grub.WithArguments(verity), []v1alpha1.ArgumentPattern{v1alpha1.ArgumentPattern(verity)}, "", ""},
		"composefs, by a wildcard": {grubImage("A"), grub.WithArguments(composefs), []v1alpha1.ArgumentPattern{"composefs=*"}, "", ""},
		"dm-verity, by a wildcard": {grubImage("A"), grub.WithArguments(verity), []v1alpha1.ArgumentPattern{"roothash=*"}, "", v1alpha1.ReasonCommandLineNotAllowed},
	} {
		spec := v1alpha1.BootPolicy{KernelArguments: c.listed, UKIExtensions: typed(foreign)}
		if v := approving(spec, c.image).Judge(logged(c.log)); v.Differences.Reason() != c.refusal || string(v.Traits.Root) != c.root {
			t.Errorf("%s: got %q, %s %s", name, v.Traits.Root, v.Differences.Reason(), v.Differences.Message(""))
		}
		if spec.RequireVerifiedRoot = true; c.root == "" {
			c.refusal = cmp.Or(c.refusal, v1alpha1.ReasonRootNotVerified)
		}
		if v := approving(spec, c.image).Judge(logged(c.log)); v.Differences.Reason() != c.refusal {
			t.Errorf("%s, where it is required: got %s %s", name, v.Differences.Reason(), v.Differences.Message(""))
		}
	}
}

func TestAVerdictNamesEveryImageThatTheBootMayBeOf(t *testing.T) {
	twin, rebuilt := grubImage("A"), grubImage("A")
	twin.Name, rebuilt.Name, rebuilt.Measurements.Kernels[0].Initramfs = "twin", "rebuilt", boot.Sum(nil)
	for want, images := range map[string][]bootpolicy.Image{"[]": {grubImage("A"), rebuilt}, "[A twin]": {grubImage("A"), rebuilt, twin}} {
		if got := approving(defaults, images...).Judge(logged(fixture.RecordedLog("A"))).Traits.Alike; fmt.Sprint(got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}
