package boot_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// values lists what the chains predict for a register, in order.
func values(chains []boot.Chain, index int32) (all []string) {
	for _, chain := range chains {
		for _, pcr := range chain.PCRs {
			if pcr.ID == index {
				all = append(all, string(pcr.Value))
			}
		}
	}
	return all
}

func ukiChains(uki []byte, p boot.Platform) []boot.Chain {
	return boot.Chains(fixture.Must(boot.Measure(boot.Files{UKIs: []boot.File{file(uki)}})), p)
}

// The values are those of systemd-measure 252.39 and 257.13, each given a file with
// the content "the NAME" for each section that the stub in question measures:
//
//	systemd-measure calculate --bank=sha256 --phase=: --phase=enter-initrd --linux=linux ...
//
// In 257.13, --hwids gives the section .dtbauto, and --dtbauto gives .hwids.
func TestPCR11IsWhatSystemdMeasureGives(t *testing.T) {
	of := fixture.Sections
	all := of("pcrpkey", "sbat", "pcrsig", "uname", "dtb", "splash", "ucode", "initrd", "cmdline", "osrel", "linux", "text")
	other := func(name string) fixture.Section { return fixture.Section{Name: name, Data: "another"} }
	const newest = "f59b9d61fcf6edab62533563899be95fd3f986f062ae4d882e8e8d2a3e853f95 f5a159ef58aefa3480d1d84bb2699de3459a3353a9ffb7a2bde3df0b7c4ab24b"
	for name, c := range map[string]struct {
		uki  []byte
		want string
	}{
		"252 knows no .uname, .sbat or .ucode": {fixture.UKI("252.39-1~deb12u2", all...),
			"060422e085cc7a72b69034f3bf7dc9e90a006f0b616d14ecd467a747e9d383a9 4b780a63e7b16d634d3d7d056ffec47b6f4070993a43429fc1d92f3104b3afd2"},
		"an empty section is not measured": {fixture.UKI("253", append(of("initrd", "linux"), fixture.Section{Name: ".cmdline"})...),
			"f0a39f8a27fd692f340fe8ac5a7249e14b84136121d9f50f2705f35df8fa0dd1 b8931b326ac4246b98bf42070a3b5219182f3104457fc5463b2a5bcbecac8913"},
		"255 knows no .ucode": {fixture.UKI("255.4", all...),
			"258b2ac843560209446fe6046a4f380576f6f6f7de387da771ab21d17ca14614 52092c81a238cf3eecf3962031070aced6735f5535f214f9f200e7f98db41b16"},
		"257, in reverse order": {fixture.UKI("257.13", all...), newest},
		"no version":            {fixture.Program(all...), newest},
		"no .uname": {fixture.UKI("v257", of("ucode", "linux", "pcrpkey", "osrel", "sbat", "cmdline", "initrd")...),
			"b44d5c6ea8e1d641db39f32c0cb3b89fb4665ed5c4b68ea69e3475ac7651c83e e7655e08a5e0d455e29d851af69904ad39c271fa794ea66c552da20c33158b00"},
		"two profiles": {fixture.UKI("257", slices.Concat(of("linux", "osrel", "initrd"), []fixture.Section{other(".cmdline")},
			of("profile", "cmdline"), []fixture.Section{other(".profile"), other(".cmdline"), other(".ucode")})...),
			"3a8ec8b3c6e6f3cc964f6257bfff545b8df7a4ba6137ed0929b0c89d529a523c 693f8f3deddd6c9bba791e178ff391a4b60dbf8c4a5a5f5abe6a427dd70c912b " +
				"a8ca8f4c06dad5d080e10393347a5e97af6e17ac0e44566f1ae5d5e5f1dad2f5 4007d44d2389d157323208cbc5823101e9d421d39048e3c15bd8eaa00bb59ee3"},
		"either device tree, or none; 257 knows no .efifw": {fixture.UKI("257", append(of("linux", "initrd", "hwids", "efifw", "dtbauto"), other(".dtbauto"))...),
			"14feac275d78be57be822cc743628accb4879b67032086b9f100a70e5b34b2b7 0b801309b8fac16a9acb0300238d49d03cff18f74234a1b55e32ec6a770acc55 " +
				"8e5cfb480d53562916f1b6823f09b5fa6285166c5d6e0321c9c5efe8abe0f9a4 4f404247e4595588b8fe91381421b9b0c842d747803ed48f67cb2ec2e5e3fb99 " +
				"52a0024e625951c13bb38e252b8fc61735416bd588f3773d6bd2cf8719fbb08b 66da5c41b19602e1f389dc9f5b04c583d33e772a61bbdab8211fe23408cb765f"},
	} {
		if got := strings.Join(values(ukiChains(c.uki, secureBoot), 11), " "); got != c.want {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestUKIKernelIsInPCR4WithSecureBootOff(t *testing.T) {
	kernel := fixture.Debian().GRUB // any signed program will do
	sections := []fixture.Section{{Name: ".linux", Data: string(kernel)}, {Name: ".initrd", Data: "short", Zeros: 5000}}
	uki := fixture.UKI("252", sections...)
	sections[1].Data += string(make([]byte, 5000))
	on, off := fixture.UKIBoot(uki, sections...), fixture.UKIBoot(uki, sections...)
	off[4] = append(off[4], fixture.SignedDigest(kernel))
	for p, want := range map[bool]fixture.Boot{true: on, false: off} {
		chains := ukiChains(uki, boot.Platform{SecureBoot: p})
		if values(chains, 4)[0] != want.PCR(4).String() || values(chains, 11)[0] != want.PCR(11).String() {
			t.Errorf("Secure Boot %v: %+v", p, chains)
		}
	}
}

func TestBadUKIsNameTheCause(t *testing.T) {
	good := fixture.UKI("257", fixture.Sections("linux", "initrd")...)
	for cause, uki := range map[string][]byte{
		"systemd-stub 251":     fixture.UKI("251", fixture.Sections("linux")...),
		"two .initrd sections": fixture.UKI("257", fixture.Sections("linux", "initrd", "initrd")...),
		"has no kernel":        fixture.UKI("257", fixture.Section{Name: ".linux"}),
		"limit of 128 ways":    fixture.UKI("258", slices.Concat(fixture.Sections("linux"), slices.Repeat(fixture.Sections("dtbauto", "efifw"), 11))...),
		"empty .profile":       fixture.UKI("257", append(fixture.Sections("linux", "profile"), fixture.Section{Name: ".profile"})...),
		"truncated":            good[:len(good)-100],
		"limit of 1 GiB":       fixture.UKI("257", fixture.Section{Name: ".linux", Data: "x", Zeros: 3 << 30}),
	} {
		if _, err := boot.Measure(boot.Files{UKIs: []boot.File{file(uki)}}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
}
