package boot_test

import (
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/test/fixture"
)

type registers fixture.Boot

func (r registers) PCR(i int32) v1alpha1.Digest {
	return v1alpha1.Digest(fixture.Boot(r).PCR(int(i)).String())
}

func bare(b fixture.Boot) *v1alpha1.BootRecord { return evidence.Record(registers(b), nil) }

func labelled(name string, b fixture.Boot) bootpolicy.Image {
	return bootpolicy.Image{Name: name, UID: name, Measurements: fixture.Must(boot.ParseLabel([]byte(b.Label("events"))))}
}

func changed(b fixture.Boot, change func(fixture.Boot)) fixture.Boot {
	change(b)
	return b
}

func TestJudgeBareRegisters(t *testing.T) {
	of := fixture.MadeUpBoot
	odd := fixture.Boot{4: {fixture.Sum("x")}, 11: {fixture.Sum("y")}}
	p := bootpolicy.New([]bootpolicy.Image{
		labelled("b", of("b", "b")), labelled("a", of("a", "a")), labelled("c", of("a", "c")), labelled("odd", odd),
		labelled("off", changed(of("off", ""), func(b fixture.Boot) { b[4] = b[4][:4] })),
	}, v1alpha1.BootPolicy{})
	for _, c := range []struct {
		name string
		boot fixture.Boot
		// want is LOADERS+KERNEL, or a reason and words of its message.
		want string
	}{
		{"one image", of("a", "a"), "a+a"},
		{"loaders that two images share", of("a", "c"), "c+c"},
		{"an update half done", of("a", "b"), "a+b"},
		{"the kernel measured twice", changed(of("b", "a"), func(b fixture.Boot) { b[4] = append(b[4], b[4][4]) }), "b+a"},
		{"other firmware", changed(of("a", "a"), func(b fixture.Boot) { b[0], b[1], b[7] = b[4], b[4], b[4] }), "a+a"},
		{"a label of no known shape", odd, "odd+odd"},

		{"another kernel", of("b", "z"), "BootNotApproved match b."},
		{"other loaders", of("z", "a"), "BootNotApproved match no approved image"},
		{"a split pair", changed(of("a", "a"), func(b fixture.Boot) { b[4][3] = of("b", "b")[4][3] }), "BootNotApproved"},
		{"two kernels", changed(of("a", "a"), func(b fixture.Boot) { b[4] = append(b[4], of("b", "b")[4][4]) }), "BootNotApproved"},
		{"another image's keys", changed(of("a", "a"), func(b fixture.Boot) { b[14] = of("b", "b")[14] }), "MOKNotApproved PCR 14"},
		{"Secure Boot off", changed(of("b", "b"), func(b fixture.Boot) { b[4] = b[4][:4] }), "SecureBootOff match b"},
		{"Secure Boot off, as labelled", changed(of("off", ""), func(b fixture.Boot) { b[4] = b[4][:4] }), "SecureBootOff"},
		{"half of an odd label", fixture.Boot{4: odd[4]}, "BootNotApproved PCR 11"},
		{"nothing measured", nil, "BootNotApproved"},
	} {
		check(t, c.name, p.Judge(bare(c.boot)), c.want)
	}
	check(t, "no image", bootpolicy.New(nil, v1alpha1.BootPolicy{}).Judge(bare(of("a", "a"))), "NoApprovedImage")
}

func check(t *testing.T, name string, v bootpolicy.Verdict, want string) {
	t.Helper()
	got, message := string(v.Differences.Reason()), v.Differences.Message("")
	if v.Allowed() {
		got = v.Loaders.Name + "+" + v.Kernel.Name
	}
	if outcome, words, _ := strings.Cut(want, " "); got != outcome || !strings.Contains(message, words) {
		t.Errorf("%s: got %s %q, want %s", name, got, message, want)
	}
}
