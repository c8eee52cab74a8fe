package cmdline

import (
	"strings"
	"testing"
)

func TestOnlyAnEnforcedDigestCounts(t *testing.T) {
	fill := strings.NewReplacer("A", strings.Repeat("a", 64), "B", strings.Repeat("b", 128)).Replace
	for line, want := range map[string]string{
		"quiet roothash=A ro\n":                                      "roothash=A",
		`roothash="A" root=/dev/mapper/root systemd.verity=yes`:      "roothash=A",
		"roothash=A systemd.verity_root_options=panic-on-corruption": "roothash=A",
		"usrhash=A root=tmpfs":                                       "usrhash=A",
		"composefs=B root=UUID=1":                                    "composefs=B",
		"composefs=?B":                                               "",
		"composefs=B ostree.prepare-root.composefs=0":                "",
		"roothash=abc":                                               "",
		"roothash=A roothash=B":                                      "",
		"roothash=A root=UUID=1":                                     "",
		"roothash=A mount.usr=/dev/sda":                              "",
		"usrhash=A mount.usr=/dev/sda":                               "",
		"roothash=A systemd.verity=no":                               "",
		"usrhash=A rd.systemd.verity=0":                              "",
		"roothash=A systemd.verity-root-options=x,ignore-corruption": "",
		"usrhash=A systemd.verity_usr_options='check-at-most-once'":  "",
		`note="see roothash=A"`:                                      "",
		"xroothash=A":                                                "",
	} {
		if got := VerifiedRoot(fill(line)).String(); got != fill(want) {
			t.Errorf("%s: got %q", line, got)
		}
	}
}

func FuzzVerifiedRoot(f *testing.F) {
	f.Add("ro roothash=" + strings.Repeat("a", 64))
	f.Fuzz(func(t *testing.T, line string) {
		if root := VerifiedRoot(line); VerifiedRoot(root.String()) != root || VerifiedRoot("systemd.verity=no "+line).Kind == RootHash {
			t.Fatalf("%q gives %v", line, root)
		}
	})
}
