package boot_test

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"debug/pe"
	"encoding/binary"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func file(content []byte) boot.File {
	return boot.File{Path: "file.efi", Content: fixture.Must(boot.Scan(bytes.NewReader(content), int64(len(content))))}
}

func TestAuthenticodeIsWhatTheSignerComputed(t *testing.T) {
	d := fixture.Debian()
	for name, content := range map[string][]byte{"shim": d.Shim, "GRUB": d.GRUB, "kernel": d.Kernel, "other kernel": d.OtherKernel} {
		if got, want := fixture.Must(file(content).PE()).Authenticode, fixture.SignedDigest(content); string(got) != want.String() {
			t.Errorf("%s: %s, want %s", name, got, want)
		}
	}
	trickled := boot.File{Content: fixture.Must(boot.Scan(iotest.OneByteReader(bytes.NewReader(d.Shim)), int64(len(d.Shim))))}
	if string(fixture.Must(trickled.PE()).Authenticode) != fixture.SignedDigest(d.Shim).String() {
		t.Error("the digest depends on how the bytes arrive")
	}
}

// tinyPE has 512 bytes of headers, and sections at the given offsets and sizes.
func tinyPE(size int, sections ...[2]uint32) []byte {
	out := bytes.Repeat([]byte("0123456"), size)[:size]
	head := append([]byte("MZ"), make([]byte, 0x3a)...)
	parts := []any{
		uint32(0x40), uint32(0x4550),
		pe.FileHeader{Machine: pe.IMAGE_FILE_MACHINE_AMD64, NumberOfSections: uint16(len(sections)), SizeOfOptionalHeader: 240},
		pe.OptionalHeader64{Magic: 0x20b, SizeOfHeaders: 512, NumberOfRvaAndSizes: 16},
	}
	for _, s := range sections {
		parts = append(parts, pe.SectionHeader32{Name: [8]byte{'.', 's'}, PointerToRawData: s[0], SizeOfRawData: s[1], VirtualSize: s[1]})
	}
	for _, part := range parts {
		head = fixture.Must(binary.Append(head, binary.LittleEndian, part))
	}
	copy(out, head)
	return out
}

func TestAuthenticodeOfUnusualLayouts(t *testing.T) {
	const checksum, certEntry = 0x58 + 64, 0x58 + 144
	for name, c := range map[string]struct {
		size     int
		sections [][2]uint32
		hashed   [][2]int
	}{
		"an odd length is not padded":            {1027, [][2]uint32{{512, 512}}, [][2]int{{512, 1027}}},
		"sections go in file order":              {1536, [][2]uint32{{1024, 512}, {512, 512}}, [][2]int{{512, 1536}}},
		"after a gap the trailer starts earlier": {1600, [][2]uint32{{1024, 512}}, [][2]int{{1024, 1536}, {1024, 1600}}},
		"a gap and no trailer":                   {1536, [][2]uint32{{1024, 512}}, [][2]int{{1024, 1536}, {1024, 1536}}},
	} {
		content := tinyPE(c.size, c.sections...)
		want := slices.Concat(content[:checksum], content[checksum+4:certEntry], content[certEntry+8:512])
		for _, r := range c.hashed {
			want = append(want, content[r[0]:r[1]]...)
		}
		if got := fixture.Must(file(content).PE()).Authenticode; got != boot.FromBytes(sha256.Sum256(want)) {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestBadPEFilesNameTheCause(t *testing.T) {
	shim := fixture.Debian().Shim
	for cause, content := range map[string][]byte{
		"empty":                 nil,
		"no MZ header":          []byte("#!/bin/sh\n"),
		"no PE header":          append([]byte("MZ"), make([]byte, 200)...),
		"signatures end past":   shim[:len(shim)-1],
		`".s" ends past`:        tinyPE(1000, [2]uint32{512, 512}),
		"overlaps":              tinyPE(2048, [2]uint32{512, 1024}, [2]uint32{1024, 512}),
		"table is empty":        tinyPE(1024),
		"size, 512, is impossi": tinyPE(400, [2]uint32{0, 0}),
	} {
		if _, err := file(content).PE(); err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), "file.efi") {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
	grub := file(fixture.Debian().GRUB)
	if _, err := boot.Measure(boot.Files{Shims: []boot.File{grub}, GRUBs: []boot.File{grub}}); err == nil || !strings.Contains(err.Error(), ".vendor_cert") {
		t.Errorf("GRUB passes for shim: %v", err)
	}
}

func TestPredictionIsWhatTheSoftwareNodeExtends(t *testing.T) {
	d := fixture.Debian()
	m := fixture.Must(boot.Measure(boot.Files{
		Shims: []boot.File{file(d.Shim)}, GRUBs: []boot.File{file(d.GRUB)}, Kernels: []boot.KernelFiles{{Kernel: file(d.Kernel)}},
	}))
	twice, once := d.Boot(d.Kernel), d.Boot(d.Kernel)
	once[4] = once[4][:5]
	p := boot.Chains(m, secureBoot)[0].PCRs
	for i, want := range []fixture.Digest{once.PCR(4), twice.PCR(4), twice.PCR(14)} {
		if string(p[i].Value) != want.String() {
			t.Errorf("%+v", p[i])
		}
	}
}

func FuzzScan(f *testing.F) {
	f.Add(tinyPE(1600, [2]uint32{1024, 512}))
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	fixture.Must(w.Write(tinyPE(1600, [2]uint32{1024, 512})))
	fixture.Check(w.Close())
	f.Add(packed.Bytes())
	f.Add(fixture.UKI("258", fixture.Sections("linux", "dtbauto", "profile", "uname", "profile", "cmdline", "efifw")...))
	f.Add(tinyPE(1536, [2]uint32{512, 512}, [2]uint32{1024, 512}))
	f.Fuzz(func(t *testing.T, content []byte) {
		scanned := file(content)
		if scanned.SHA256 != boot.Sum(content) {
			t.Fatal("the file's own hash is wrong")
		}
		_, _ = boot.Measure(boot.Files{Shims: []boot.File{scanned}, GRUBs: []boot.File{scanned}, Kernels: []boot.KernelFiles{{Kernel: scanned}}})
		_, _ = boot.Measure(boot.Files{UKIs: []boot.File{scanned}, AddOns: map[string][]boot.File{scanned.Path: {scanned}}})
	})
}
