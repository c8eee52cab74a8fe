package report

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/kube"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/wire/eventlog"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// imageIn describes the image that a log of shim and GRUB is of. firmware counts the programs before shim.
func imageIn(raw []byte, firmware int) bootpolicy.Image {
	log := fixture.Must(eventlog.Parse(raw))
	digests := func(pcr int, keep func(eventlog.Event) bool) (all []boot.Digest) {
		for _, e := range log.PCRs[pcr] {
			if d := boot.FromBytes(e.Digest); keep(e) && !boot.IsMarker(d) {
				all = append(all, d)
			}
		}
		return all
	}
	every := func(eventlog.Event) bool { return true }
	file := func(names ...string) boot.Digest {
		return append(digests(9, func(e eventlog.Event) bool {
			return slices.ContainsFunc(names, func(name string) bool { return strings.Contains(string(e.Data), name) })
		}), "")[0]
	}
	// With Secure Boot off, PCR 4 has no kernel.
	programs := append(digests(4, every)[firmware:], boot.Sum(nil), boot.Sum(nil))
	return bootpolicy.Image{Name: "own", Measurements: &v1alpha1.Measurements{
		Loaders: []v1alpha1.Loaders{{Shim: programs[0], GRUB: programs[1], MOK: digests(14, every)}},
		Kernels: []v1alpha1.Kernel{{Digest: programs[2], File: file("vmlinuz", "Kernel", "/kernel"), Initramfs: file("/initr", "Initrd")}},
	}}
}

func saved(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	fixture.Check(os.WriteFile(path, content, 0o600))
	return path
}

// admittedBy reads a suggestion back, as --policy does, and judges by it.
func admittedBy(t *testing.T, c Case, s Suggestion) string {
	t.Helper()
	manifest := fixture.Must(s.Manifest())
	c.Cluster = fixture.Must(ReadCluster(saved(t, manifest)))
	if e := c.Explain(); !e.Allowed {
		t.Errorf("%s does not admit the boot: %s", manifest, e.Message)
	}
	return string(manifest)
}

func TestLogsOfRealMachines(t *testing.T) {
	const cannot, off = "cannot prove a command line", "Secure Boot is off"
	for name, want := range map[string]struct {
		firmware int
		// added is what the one step adds. refused is for a boot that none admits.
		added   string
		refused []string
	}{
		"fcos42":                     {},
		"kpy-rhcos":                  {},
		"kl-mb-secureboot":           {added: "resume"},
		"kpy-supermicro":             {added: "imgurl XCAT XCATHTTPPORT iommu ds"},
		"gtt-cos-101-amd-sev":        {refused: []string{"No approved image vouches for this initramfs"}},
		"ga-sb_cert_eventlog":        {refused: []string{cannot}},
		"hirs-laptop":                {refused: []string{cannot}},
		"gtt-gdc-host":               {firmware: 1, refused: []string{off, "sha256:ed79ddf4"}},
		"kl-mb":                      {firmware: 1, refused: []string{off, "sha256:81231bcc", "resume="}},
		"gtt-ubuntu-2404-amd-sevsnp": {refused: []string{off, "root=PARTUUID="}},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(fixture.Root(), "..", "shared", "public", "eventlogs", name+".bin")
			raw, err := os.ReadFile(path)
			if err != nil {
				t.Skip("the logs are not in ../shared/public; package policy/boot has each quirk in a log of our own")
			}
			c := Case{Booted: fixture.Must(ReadLog(path)), Images: []bootpolicy.Image{imageIn(raw, want.firmware)}, Cluster: &kube.Cluster{}}
			s, err := c.Suggest()
			if want.refused != nil {
				message := c.Explain().Message + s.Explanation.Message
				if err == nil || slices.ContainsFunc(want.refused, func(words string) bool { return !strings.Contains(message, words) }) {
					t.Fatalf("got %v, and before it: %s", err, message)
				}
				return
			}
			var added []string
			for _, a := range s.Added {
				added = append(added, strings.Split(a.Value, "=")[0])
			}
			if err != nil || strings.Join(added, " ") != want.added {
				t.Fatalf("it adds %v: %v", added, err)
			}
			admittedBy(t, c, s)
		})
	}
}

func caseOf(t *testing.T, log fixture.Log, spec v1alpha1.BootPolicy) Case {
	return Case{
		Booted: fixture.Must(ReadLog(saved(t, log.Bytes()))), Images: []bootpolicy.Image{imageIn(fixture.RecordedLog("A").Bytes(), 0)},
		Cluster: &kube.Cluster{Spec: v1alpha1.TrustedExecutionClusterSpec{BootPolicy: spec}},
	}
}

func TestASuggestionAddsAllThatIsLackingAndNoMore(t *testing.T) {
	a, other := fixture.RecordedLog("A"), func(pcr int, name string) fixture.Event { return fixture.Measured(pcr, fixture.Sum(name)) }
	usual := caseOf(t, a, v1alpha1.BootPolicy{}).Booted
	before := v1alpha1.BootPolicy{
		RequireSecureBoot: new(true), KernelArguments: []v1alpha1.ArgumentPattern{"site=*"}, Platforms: []v1alpha1.Platform{fixture.Must(bootpolicy.PlatformOf("usual", usual))},
	}
	log := a.WithArguments(`site=7 rd.break yes #x:"{y}' 010`).Insert(4, 0, other(4, "Dell's")).Set(14, 0, other(14, "a key")).Set(7, 4, other(7, "dbx")).
		Insert(7, 6, fixture.Signer("a card's")).Set(8, -2, fixture.Command("initrd /initrd /etc.img")).Then(other(9, "etc")).Insert(9, 1, other(9, "a picture"))
	c := caseOf(t, log, *before.DeepCopy())
	proven := &v1alpha1.Proven{GRUBFiles: true}
	for _, signer := range usual.Signers {
		proven.Signers = append(proven.Signers, signer.Key)
	}
	c.Machine = &v1alpha1.Machine{Spec: v1alpha1.MachineSpec{State: &v1alpha1.MachineState{Proven: proven}}}
	if e := c.Explain(); len(e.Differences) != 7 {
		t.Errorf("the refusal has %d differences: %s", len(e.Differences), e.Message)
	}

	s := fixture.Must(c.Suggest())
	manifest := admittedBy(t, c, s)
	for _, words := range []string{"requireSecureBoot: true", "  - site=*\n      # DANGER: it gives a shell", "the key.\n      - rd.break\n", "name: usual", "signers:\n      # Whoever"} {
		if !strings.Contains(manifest, words) {
			t.Errorf("%s lacks %q", manifest, words)
		}
	}
	if comments := strings.Count(manifest, "  # "); comments != len(s.Added) || !reflect.DeepEqual(c.Cluster.Spec.BootPolicy, before) {
		t.Errorf("%d comments for %d additions, and the policy became %+v", comments, len(s.Added), c.Cluster.Spec.BootPolicy)
	}
	for i, spared := range s.Added {
		c.Cluster.Spec.BootPolicy = *before.DeepCopy()
		for _, a := range slices.Concat(s.Added[:i], s.Added[i+1:]) {
			a.AddTo(&c.Cluster.Spec.BootPolicy)
		}
		if c.Explain().Allowed {
			t.Errorf("%s was not needed in %s", spared.Value, spared.List)
		}
	}
}

func TestNothingIsSuggestedThatTurnsAProtectionOff(t *testing.T) {
	a := fixture.RecordedLog("A")
	for words, c := range map[string]Case{
		"Secure Boot is off":   caseOf(t, fixture.RecordedLog("B-linuxefi"), v1alpha1.BootPolicy{}),
		"in no approved image": caseOf(t, fixture.RecordedLog("D"), v1alpha1.BootPolicy{}),
		"not the kernel's own": caseOf(t, fixture.RecordedLog("E-initrd"), v1alpha1.BootPolicy{}),
		"requires a UKI":       caseOf(t, a.WithArguments("site=7"), v1alpha1.BootPolicy{RequireUKI: true}),
		`"site=*"`:             caseOf(t, a.WithArguments("site=*"), v1alpha1.BootPolicy{}),
		`"a=\ninit=/bin/sh"`:   caseOf(t, a.WithArguments("a=\ninit=/bin/sh"), v1alpha1.BootPolicy{}),
		`"a=initrd=/mine"`:     caseOf(t, a.WithArguments("a=initrd=/mine"), v1alpha1.BootPolicy{}),
	} {
		if s, err := c.Suggest(); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s: got %v: %v", words, s.Added, err)
		}
	}
}
