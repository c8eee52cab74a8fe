package boot_test

import (
	"encoding/json"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/test/fixture"
)

var (
	madeUp     = fixture.MadeUpBoot("a", "a")
	secureBoot = boot.Platform{SecureBoot: true}
)

func TestLabelReadsTheSameInEveryForm(t *testing.T) {
	clean := madeUp.Label("events")
	want := fixture.Must(boot.ParseLabel([]byte(clean)))
	if l := want.Loaders[0]; string(l.GRUB) != madeUp[4][3].String() || len(l.MOK) != 3 || string(want.Kernels[0].Digest) != madeUp[4][4].String() {
		t.Fatalf("%+v", want)
	}
	twice := fixture.MadeUpBoot("a", "a")
	twice[4], twice[7] = append(twice[4], twice[4][4]), []fixture.Digest{fixture.Sum("a platform")}
	digest := regexp.MustCompile(`[0-9a-f]{64}`)
	for name, label := range map[string]string{
		"parts":                   madeUp.Label("parts"),
		"over several lines":      " " + strings.ReplaceAll(clean, ",", ",\r\n") + "\r\n",
		"upper case and spaces":   digest.ReplaceAllStringFunc(clean, func(s string) string { return " " + strings.ToUpper(s) + " " }),
		"kernel twice, and PCR 7": twice.Label("events"),
		"as we write it":          string(fixture.Must(json.Marshal(boot.NewLabel(boot.Chains(want, secureBoot))))),
	} {
		if got, err := boot.ParseLabel([]byte(label)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
}

func TestBadLabelsNameTheCause(t *testing.T) {
	good := madeUp.Label("events")
	for cause, label := range map[string]string{
		"expected JSON":      good[:len(good)-1],
		"no PCR 4":           fixture.Boot{14: madeUp[14]}.Label("events"),
		"PCR 14: its events": strings.Replace(good, madeUp[14][0].String(), madeUp[14][1].String(), 1),
		"event 3":            strings.Replace(good, madeUp[4][2].String(), "xyz", 1),
		"listed twice":       strings.Replace(good, `"id":14`, `"id":4`, 1),
		"0 to 23":            strings.Replace(good, `"id":14`, `"id":24`, 1),
		"belongs to PCR 7":   strings.Replace(good, `"name"`, `"pcr":7,"name"`, 1),
		`0 "events"`:         `{"pcrs":[{"id":4,"value":"` + strings.Repeat("0", 64) + `"}]}`,
		"the limit is":       good + strings.Repeat(" ", 1<<20),
	} {
		if _, err := boot.ParseLabel([]byte(label)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
}

func FuzzParseLabel(f *testing.F) {
	f.Add([]byte(madeUp.Label("events")))
	f.Add([]byte(fixture.Boot{4: madeUp[14], 11: madeUp[4]}.Label("parts")))
	f.Fuzz(func(t *testing.T, label []byte) {
		if m, err := boot.ParseLabel(label); err == nil && len(boot.Chains(m, secureBoot))+len(boot.Chains(m, boot.Platform{})) == 0 {
			t.Fatal("a valid label describes no boot")
		}
	})
}
