package boot_test

import (
	"encoding/binary"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/wire/eventlog"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func firmwareIn(dir string) *boot.Firmware { return fixture.Must(image.ReadEFIVars(dir)).Firmware }

// debianChains predicts Debian's loaders and kernel.
func debianChains(shim []byte, p boot.Platform) []boot.Chain {
	d := fixture.Debian()
	files := boot.Files{Shims: []boot.File{file(shim)}, GRUBs: []boot.File{file(d.GRUB)}, Kernels: []boot.KernelFiles{{Kernel: file(d.Kernel)}}}
	p.Programs = boot.Programs{}
	p.Programs.Add(files)
	return boot.Chains(fixture.Must(boot.Measure(files)), p)
}

func TestVariableEventsAreWhatFirmwareRecorded(t *testing.T) {
	for _, name := range []string{"A", "C-sb"} {
		pinned := fixture.Must(firmwareIn(fixture.Testdata("boots", name, "efivars")).Pin())
		got := []v1alpha1.TypedDigest{v1alpha1.TypedDigest(boot.SecureBootOn), pinned.PK, pinned.KEK, pinned.DB, pinned.DBX}
		recorded := fixture.RecordedLog(name).Boot()[7]
		for i := range got {
			if string(got[i]) != recorded[i].String() {
				t.Errorf("%s: event %d is %s", name, i, got[i])
			}
		}
		if !slices.Contains(pinned.Authorities, v1alpha1.TypedDigest(recorded[6].String())) {
			t.Errorf("%s: the signer's event is not among %v", name, pinned.Authorities)
		}
	}
}

func TestChainThatTheKeysDoNotTrustHasNoPCR7(t *testing.T) {
	chains := debianChains(fixture.Debian().Shim, boot.Platform{SecureBoot: true, Firmware: firmwareIn(fixture.Testdata("boots", "C-sb", "efivars"))})
	if err := chains[0].NoPCR7; len(values(chains, 7)) > 0 || err == nil || !strings.Contains(err.Error(), "would not start shim") {
		t.Errorf("%+v", chains)
	}
}

// madeUpShim has these built-in keys, no forbidden ones, and one revocation level.
func madeUpShim(version string, keys []byte, level string) []byte {
	table := fixture.Must(binary.Append(nil, binary.LittleEndian, []uint32{uint32(len(keys)), 0, 16, 16 + uint32(len(keys))}))
	return fixture.Program(
		fixture.Section{Name: ".data.ident", Data: "UEFI SHIM\n$Version: " + version + " $\n"},
		fixture.Section{Name: ".sbatlevel", Data: "\x00\x00\x00\x00\x08\x00\x00\x00\x08\x00\x00\x00" + level + "\x00"},
		fixture.Section{Name: ".vendor_cert", Data: string(table) + string(keys)})
}

func loadersOf(shim []byte) v1alpha1.Loaders {
	return fixture.Must(boot.Measure(boot.Files{Shims: []boot.File{file(shim)}, GRUBs: []boot.File{file(fixture.Program(fixture.Sections("text")...))}})).Loaders[0]
}

// listHeader is what comes before the certificate in a list that has just one.
const listHeader = 44

func TestPCR14FollowsFromTheShimAlone(t *testing.T) {
	list := fixture.Recorded("A", "efivars/MokListRT-605dab50-e046-4300-abb6-3dd810dd8b23")[4:]
	recorded := fixture.RecordedLog("A").Boot()[14]
	const emptyDBX = "8d8a3aae" // of MokListXRT on machines whose shim forbids nothing
	for name, c := range map[string]struct {
		shim   []byte
		events int
	}{
		"a certificate":         {madeUpShim("15.8", list[listHeader:], ""), 3},
		"a database":            {madeUpShim("16", list, ""), 3},
		"before MokListTrusted": {madeUpShim("15.4", list[listHeader:], ""), 2},
	} {
		mok := loadersOf(c.shim).MOK
		if len(mok) != c.events || string(mok[0]) != recorded[0].String() || !strings.HasPrefix(string(mok[1]), emptyDBX) ||
			(c.events == 3 && string(mok[2]) != recorded[2].String()) {
			t.Errorf("%s: %v", name, mok)
		}
	}
	given := boot.MOKVariables{}
	for _, name := range []string{"MokListRT", "MokListXRT", "MokListTrustedRT"} {
		given[name] = fixture.Recorded("A", "efivars/"+name+"-605dab50-e046-4300-abb6-3dd810dd8b23")[4:]
	}
	if got := values(debianChains(madeUpShim("15.4", nil, ""), boot.Platform{MOK: given}), 14); got[0] != fixture.RecordedPCR("A", 14) {
		t.Errorf("from variables: %v", got)
	}
}

func TestAgreesWithPublishedPredictions(t *testing.T) {
	public := filepath.Join(fixture.Root(), "..", "shared", "public")
	cases := fixture.Must(filepath.Glob(filepath.Join(public, "compute-pcrs", "*", "*", "*", "pcr14.json")))
	if len(cases) == 0 {
		t.Skip("other projects' test data is not at " + public + "; the tests on recorded boots cover the same rules")
	}
	for _, path := range cases {
		dir := filepath.Dir(path)
		published := func(name string) (pcr boot.PCR) {
			if content, err := os.ReadFile(filepath.Join(dir, name)); err == nil {
				fixture.Check(json.Unmarshal(content, &pcr))
			}
			return pcr
		}
		platform := fixture.Must(filepath.Rel(filepath.Join(public, "compute-pcrs"), filepath.Dir(dir)))
		firmware := firmwareIn(filepath.Join(public, "reference-values", "efivars", platform))
		system := strings.NewReplacer(".20250929.3.0", "", ".20260111.91.1", "", ".20250523-0", "").Replace(filepath.Base(dir))
		mok := fixture.Must(image.ReadMOKVariables(filepath.Join(public, "reference-values", "mok-variables", system)))

		// Their shims are not to be had, so build one around the published keys.
		keys := mok["MokListRT"]
		if !strings.HasPrefix(system, "rhel") {
			keys = keys[listHeader:]
		}
		shim := madeUpShim("15.8", keys, "sbat,1,2023012900\nshim,2\ngrub,3\ngrub.debian,4\n")
		if system == "fedora-44" {
			shim = madeUpShim("16.1", keys, "sbat,1,2024040900\nshim,4\ngrub,4\ngrub.peimage,2\n")
		}
		for _, p := range []boot.Platform{{MOK: mok}, {}} {
			if got := values(debianChains(shim, p), 14); got[0] != string(published("pcr14.json").Value) {
				t.Errorf("%s: PCR 14 is %v", dir, got)
			}
		}

		on := boot.Digests(published("pcr7-sb-enabled.json").Events)
		pinned, l := fixture.Must(firmware.Pin()), loadersOf(shim)
		ours := boot.Digests(boot.FirmwareEvents(boot.SecureBootOn, [4]boot.Digest{boot.Digest(pinned.PK), boot.Digest(pinned.KEK), boot.Digest(pinned.DB), boot.Digest(pinned.DBX)}))
		if !slices.Equal(ours, on[:6]) || !slices.Contains(pinned.Authorities, v1alpha1.TypedDigest(on[6])) || l.SBATLevels[0] != on[7] || !slices.Contains(l.VendorKeys, on[8]) {
			t.Errorf("%s: PCR 7 has %v, %v and %+v; want %v", dir, ours, pinned.Authorities, l, on)
		}
		if off := published("pcr7-sb-disabled.json").Value; off != "" && !slices.Contains(values(debianChains(shim, boot.Platform{Firmware: firmware}), 7), string(off)) {
			t.Errorf("%s: PCR 7 with Secure Boot off is not predicted", dir)
		}
	}
}

func FuzzFirmware(f *testing.F) {
	f.Add(fixture.Recorded("A", "efivars/db-d719b2cb-3d3a-4596-a3bc-dad00e67656f")[4:], madeUpShim("15.8", nil, "x"))
	f.Add([]byte{}, fixture.UKI("252", fixture.Sections("linux", "cmdline", "profile")...))
	f.Fuzz(func(t *testing.T, db, program []byte) {
		firmware, err := boot.NewFirmware(map[string][]byte{"db": db})
		if err != nil {
			return
		}
		one := []boot.File{file(program)}
		for _, files := range []boot.Files{{UKIs: one}, {Shims: one, GRUBs: one, Kernels: []boot.KernelFiles{{Kernel: one[0]}}}} {
			m, err := boot.Measure(files)
			if err != nil {
				continue
			}
			p := boot.Platform{SecureBoot: len(program)%2 == 0, Firmware: firmware, Programs: boot.Programs{}}
			if p.Programs.Add(files); len(boot.Chains(m, p)) == 0 {
				t.Fatal("valid files give no boot")
			}
		}
	})
}

func TestUbuntusShimLeavesItsForbiddenKeysOutOfPCR14(t *testing.T) {
	keys := fixture.Recorded("A", "efivars/MokListRT-605dab50-e046-4300-abb6-3dd810dd8b23")[4+listHeader:]
	const forbidden = "a list of forbidden programs"
	table := fixture.Must(binary.Append(nil, binary.LittleEndian, []uint32{uint32(len(keys)), uint32(len(forbidden)), 16, 16 + uint32(len(keys))}))
	// The first is MokListX in Ubuntu's logs, whose PCR 14 starts 306f9d8b.
	for vendor, want := range map[string]string{"ubuntu": "8d8a3aae", "debian": fixture.Sum(forbidden).String()} {
		mok := loadersOf(fixture.Program(
			fixture.Section{Name: ".sbat", Data: "shim,4,UEFI shim,shim,1,x\nshim." + vendor + ",1,V,shim,15.8,x\n"},
			fixture.Section{Name: ".vendor_cert", Data: string(table) + string(keys) + forbidden})).MOK
		if !strings.HasPrefix(string(mok[1]), want) {
			t.Errorf("%s: %v", vendor, mok)
		}
		for _, name := range []string{"gtt-ubuntu-2404-amd-sevsnp.bin", "gtt-gdc-host.bin"} {
			// The log gives Canonical's certificate, by its digest. Without the logs, the check above stands alone.
			if raw, err := os.ReadFile(filepath.Join(fixture.Root(), "..", "shared", "public", "eventlogs", name)); err == nil {
				canonical := boot.FromBytes(fixture.Must(eventlog.Parse(raw)).PCRs[14][0].Digest)
				if got := boot.Replay(canonical, mok[1], mok[2]); strings.HasPrefix(string(got), "306f9d8b") != (vendor == "ubuntu") {
					t.Errorf("%s and %s: PCR 14 is %s", vendor, name, got)
				}
			}
		}
	}
}
