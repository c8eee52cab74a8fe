package boot_test

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// Debian drops old packages, so testdata keeps all that a prediction reads of the loaders in the
// recorded boots A and B, whose files.txt names them: their certificate tables, and three sections
// of shim. The digest of their code comes from their signatures, and
// TestAuthenticodeIsWhatTheSignerComputed holds ours to that on whatever files Debian has today.

// recordedProgram has the signatures and the named sections of a recorded loader.
func recordedProgram(name string, sectionNames ...string) []byte {
	read := func(part string) []byte { return fixture.Must(os.ReadFile(filepath.Join("testdata", name+part))) }
	sections := fixture.Sections("text")
	for _, section := range sectionNames {
		sections = append(sections, fixture.Section{Name: section, Data: string(read(section))})
	}
	const certEntry = 0x58 + 144
	program, signatures := fixture.Program(sections...), read(".signatures")
	binary.LittleEndian.PutUint32(program[certEntry:], uint32(len(program)))
	binary.LittleEndian.PutUint32(program[certEntry+4:], uint32(len(signatures)))
	return append(program, signatures...)
}

func recordedFiles() boot.Files {
	shim, grub := recordedProgram("shim", ".data.ident", ".sbatlevel", ".vendor_cert"), recordedProgram("grub")
	// One authority vouches for Debian's GRUB and its kernels.
	kernel := slices.Clone(grub)
	kernel[bytes.Index(kernel, []byte("the text"))] ^= 1
	return boot.Files{Shims: []boot.File{file(shim)}, GRUBs: []boot.File{file(grub)}, Kernels: []boot.KernelFiles{{Kernel: file(kernel)}}}
}

func TestPCR7IsWhatFirmwareRecorded(t *testing.T) {
	files := recordedFiles()
	for name, on := range map[string]bool{"A": true, "B": false} {
		p := boot.Platform{SecureBoot: on, Firmware: firmwareIn(fixture.Testdata("boots", name, "efivars")), Programs: boot.Programs{}}
		p.Programs.Add(files)
		if got := values(boot.Chains(fixture.Must(boot.Measure(files)), p), 7); len(got) == 0 || got[0] != fixture.RecordedPCR(name, 7) {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestPCR4And14AreWhatFirmwareRecorded(t *testing.T) {
	shim, grub := recordedProgram("shim"), recordedProgram("grub")
	m := fixture.Must(boot.Measure(recordedFiles()))
	m.Loaders[0].Shim, m.Loaders[0].GRUB = boot.FromBytes(fixture.SignedDigest(shim)), boot.FromBytes(fixture.SignedDigest(grub))
	m.Kernels[0].Digest = "9924f07006ac5f02c7dd8bed52f670e5c6dc6d771333bc16c753b9632d1cd4ed" // from the log
	for _, index := range []int32{4, 14} {
		if got := values(boot.Chains(m, secureBoot), index); !slices.Contains(got, fixture.RecordedPCR("A", int(index))) {
			t.Errorf("PCR %d is one of %v", index, got)
		}
	}
}
