package boot_test

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"slices"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// Debian drops old packages, so a recorded boot's image is described from its
// record: files by what sha256sum gave, and programs by what the firmware measured.

func hexes(events []fixture.Digest) (all []v1alpha1.Digest) {
	for _, e := range events {
		all = append(all, v1alpha1.Digest(e.String()))
	}
	return all
}

func fileOf(recorded, name string) v1alpha1.Digest {
	return v1alpha1.Digest(fixture.RecordedFile(recorded, name))
}

func grubImage(name string) bootpolicy.Image {
	b := fixture.RecordedLog(name).Boot()
	programs, signers := hexes(b[4][2:]), hexes(b[7][7:])
	return bootpolicy.Image{Name: name, Measurements: &v1alpha1.Measurements{
		Loaders: []v1alpha1.Loaders{{Shim: programs[0], GRUB: programs[1], MOK: hexes(b[14]), SBATLevels: signers[:1], VendorKeys: signers[1:]}},
		Kernels: []v1alpha1.Kernel{{Digest: programs[2], File: fileOf(name, "vmlinuz"), Initramfs: fileOf(name, "initrd")}},
	}}
}

// ukiImage is for a boot that went through systemd-boot, or through nothing.
func ukiImage(name string, systemdBoot bool) bootpolicy.Image {
	programs, m := hexes(fixture.RecordedLog(name).Boot()[4][2:]), &v1alpha1.Measurements{}
	if systemdBoot {
		m.Loaders, programs = []v1alpha1.Loaders{{SystemdBoot: programs[0]}}, programs[1:]
	}
	uki := v1alpha1.UKI{
		Digest: programs[0], Kernel: grubImage("A").Measurements.Kernels[0].Digest,
		LoadOptions: hexes([]fixture.Digest{fixture.LoadOptions(12, "console=ttyS0 quiet panic=-1").Digest}),
	}
	for _, s := range [][2]string{{".linux", "vmlinuz"}, {".osrel", "osrel"}, {".cmdline", "cmdline"}, {".initrd", "initrd"}} {
		uki.Sections = append(uki.Sections, v1alpha1.UKISection{Name: s[0], Digest: fileOf(name, s[1])})
	}
	m.UKIs = []v1alpha1.UKI{uki}
	return bootpolicy.Image{Name: name, Measurements: m}
}

type recordedTPM string

func (r recordedTPM) PCR(i int32) v1alpha1.Digest {
	return v1alpha1.Digest(fixture.RecordedPCR(string(r), int(i)))
}

func logged(l fixture.Log) *v1alpha1.BootRecord {
	return evidence.Record(registers(l.Boot()), l.Bytes())
}

func approving(spec v1alpha1.BootPolicy, images ...bootpolicy.Image) *bootpolicy.Policy {
	return bootpolicy.New(images, spec)
}

var defaults v1alpha1.BootPolicy

func TestRecordedBootsAreJudgedRightly(t *testing.T) {
	p := approving(defaults, grubImage("A"), ukiImage("C", false), ukiImage("C-sb", false), ukiImage("C-sdboot", true))
	for name, want := range map[string][2]string{
		// With its log, and as a stock node.
		"A":          {"A+A", "A+A"},
		"A-allbanks": {"A+A", "A+A"},
		"B":          {"SecureBootOff", "SecureBootOff"},
		"B-linuxefi": {"SecureBootOff shim and GRUB match A", "SecureBootOff"},
		"C":          {"C+C", "C+C"},
		"C-sb":       {"C-sb+C-sb", "C-sb+C-sb"},
		"C-sdboot":   {"C-sdboot+C-sdboot", "C-sdboot+C-sdboot"},
		"D":          {"KernelNotApproved is in no approved image; shim and GRUB match A. Approve the image", "BootNotApproved"},
		"E":          {`CommandLineNotAllowed "changed=1"`, "A+A"},
		"E-initrd":   {"InitramfsNotApproved " + fixture.RecordedFile("E-initrd", "initrd")[:12], "A+A"},
	} {
		for i, log := range [][]byte{fixture.Recorded(name, "eventlog.bin"), nil} {
			record := evidence.Record(recordedTPM(name), log)
			check(t, fmt.Sprint(name, " ", i), p.Judge(record), want[i])
			checkExplanation(t, name, p, record)
		}
	}
}

// From GRUB 2.12 the kernel measures its own start, and 2.14 reads its config twice.
func TestRecordedBootsOfNewerLoaders(t *testing.T) {
	for _, name := range []string{"A-grub-2.12", "A-grub-2.14"} {
		log := fixture.RecordedLog(name)
		checkLogs(t, approving(defaults, grubImage(name)), []logCase{
			{name, log, name + "+" + name}, {name + " with another initramfs", log.Set(9, -1, at(9, foreign)), "InitramfsNotApproved"},
		})
	}
	const name = "C-sdboot-262"
	checkLogs(t, approving(defaults, labelled(name, fixture.RecordedLog(name).Boot())), []logCase{{name, fixture.RecordedLog(name), name + "+" + name}})
}

// checkExplanation wants an approved boot to show no event as wrong, and a boot that
// is refused for a program or a file to show one.
func checkExplanation(t *testing.T, name string, p *bootpolicy.Policy, record *v1alpha1.BootRecord) {
	t.Helper()
	e := p.Explain(record, p.Judge(record))
	wrong := slices.ContainsFunc(e.PCRs, func(c bootpolicy.Comparison) bool {
		return slices.ContainsFunc(c.Events, func(r bootpolicy.Row) bool { return r.Result != bootpolicy.Match && r.Result != bootpolicy.Permitted })
	})
	visible := []v1alpha1.Reason{v1alpha1.ReasonKernelNotApproved, v1alpha1.ReasonLoaderNotApproved, v1alpha1.ReasonApplicationNotAllowed}
	if (e.Allowed && wrong) || (slices.Contains(visible, e.Reason) && !wrong) {
		t.Errorf("%s: the explanation contradicts the verdict: %+v", name, e)
	}
}

// fleetOf has that many images, each with loaders of its own.
func fleetOf(n int) []bootpolicy.Image {
	images := []bootpolicy.Image{grubImage("A")}
	for i := 1; i < n; i++ {
		images = append(images, labelled(fmt.Sprint(i), fixture.MadeUpBoot(fmt.Sprint(i), fmt.Sprint(i))))
	}
	return images
}

func BenchmarkJudge(b *testing.B) {
	log := fixture.Recorded("A", "eventlog.bin")
	quoted := map[int32]boot.Digest{}
	for i := range int32(24) {
		quoted[i] = recordedTPM("A").PCR(i)
	}
	for _, n := range []int{1, 50} {
		p := approving(defaults, fleetOf(n)...)
		b.Run(fmt.Sprint("images=", n), func(b *testing.B) {
			for b.Loop() {
				if !p.Judge(evidence.Record(valuesOf(quoted), log)).Allowed() {
					b.Fatal("refused")
				}
			}
		})
	}
}

type valuesOf map[int32]boot.Digest

func (v valuesOf) PCR(i int32) v1alpha1.Digest { return v[i] }

func BenchmarkNewWith50Images(b *testing.B) {
	images := fleetOf(50)
	for b.Loop() {
		approving(defaults, images...)
	}
}

func FuzzJudge(f *testing.F) {
	for _, name := range []string{"A", "C-sdboot", "D"} {
		f.Add(slices.DeleteFunc(fixture.RecordedLog(name), func(e fixture.Event) bool { return len(e.Data) > 200 }).Bytes())
	}
	a := grubImage("A")
	p := approving(defaults, a, ukiImage("C-sdboot", true))
	f.Fuzz(func(t *testing.T, raw []byte) {
		log, err := evidence.ParseLog(raw)
		if err != nil {
			return
		}
		record := evidence.Record(log, raw)
		e := p.Explain(record, p.Judge(record))
		hasInitramfs := bytes.Contains(raw, fixture.Must(hex.DecodeString(string(a.Measurements.Kernels[0].Initramfs))))
		if e.Message == "" || (e.Allowed && !hasInitramfs) {
			t.Fatalf("%+v", e)
		}
	})
}
