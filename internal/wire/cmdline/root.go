// Package cmdline reads from a kernel command line which root it verifies. The broker and the
// initramfs must agree on that, so both use this.
package cmdline

import (
	"regexp"
	"slices"
	"strings"
)

// Kind is the name of the argument that gives a digest.
type Kind string

// The kinds.
const (
	RootHash  Kind = "roothash"
	UsrHash   Kind = "usrhash"
	Composefs Kind = "composefs"
)

// Root is such an argument, or zero.
type Root struct {
	Kind   Kind
	Digest string
}

func (r Root) String() string {
	if r.Kind == "" {
		return ""
	}
	return string(r.Kind) + "=" + r.Digest
}

var (
	word    = regexp.MustCompile(`(?:[^\s"']|"[^"]*"?|'[^']*'?)+`)
	digest  = regexp.MustCompile(`^(?:[0-9a-fA-F]{32}){2,4}$`)
	unquote = strings.NewReplacer(`"`, "", "'", "")
	// lenient options let a changed block be read.
	lenient = regexp.MustCompile(`ignore.corruption|check.at.most.once`)
)

// VerifiedRoot gives the digest that the command line holds the system to. It gives none
// if anything on the line might switch the check off, or mount something else.
func VerifiedRoot(line string) Root {
	values := map[string][]string{}
	for _, argument := range word.FindAllString(line, -1) {
		name, value, _ := strings.Cut(unquote.Replace(argument), "=")
		if name = strings.ReplaceAll(name, "-", "_"); strings.HasPrefix(name, "rd.systemd.") {
			name = name[len("rd."):]
		}
		values[name] = append(values[name], value)
	}
	only := func(name string, allowed ...string) bool {
		return !slices.ContainsFunc(values[name], func(value string) bool { return !slices.Contains(allowed, value) })
	}
	verity := only("systemd.verity", "", "1", "yes", "true", "on") &&
		!slices.ContainsFunc(slices.Concat(values["systemd.verity_root_options"], values["systemd.verity_usr_options"]), lenient.MatchString)
	for _, k := range []struct {
		kind     Kind
		enforced bool
	}{
		{RootHash, verity && only("root", "/dev/mapper/root") && only("mount.usr")},
		{UsrHash, verity && only("mount.usr", "/dev/mapper/usr")},
		{Composefs, only("ostree.prepare_root.composefs", "verity", "signed")},
	} {
		if given := values[string(k.kind)]; len(given) > 0 {
			if !k.enforced || !digest.MatchString(given[0]) || !only(string(k.kind), given[0]) {
				return Root{}
			}
			return Root{k.kind, given[0]}
		}
	}
	return Root{}
}
