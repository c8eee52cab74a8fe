package boot

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/text"
)

// Difference is one cause of a refusal.
type Difference struct {
	Reason  v1alpha1.Reason `json:"reason"`
	Message string          `json:"message"`
	// Allowances would together remove it. There are none if that takes another image, a change on the node, or
	// turning a protection off.
	Allowances []Allowance `json:"allowances,omitempty"`
}

// Differs words a difference.
func Differs(reason v1alpha1.Reason, format string, args ...any) *Difference {
	return &Difference{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Allowing says that these digests, in that list, would remove it.
func (d *Difference) Allowing(list List, digests ...boot.Digest) *Difference {
	d.Allowances = list.Allow(digests...)
	return d
}

// Differences are all the causes of one refusal, the gravest first.
type Differences []*Difference

// add keeps those that are not nil, and reports whether there were none.
func (all *Differences) add(found ...*Difference) (clean bool) {
	before := len(*all)
	for _, d := range found {
		if d != nil {
			*all = append(*all, d)
		}
	}
	return len(*all) == before
}

// distance counts the differences, and twice those that the policy cannot allow.
func (all Differences) distance() (n int) {
	for _, d := range all {
		if n++; d.Allowances == nil {
			n++
		}
	}
	return n
}

// Has reports whether any has this reason.
func (all Differences) Has(reason v1alpha1.Reason) bool {
	return slices.ContainsFunc(all, func(d *Difference) bool { return d.Reason == reason })
}

// Reason is that of the first, or "".
func (all Differences) Reason() v1alpha1.Reason {
	if len(all) == 0 {
		return ""
	}
	return all[0].Reason
}

// Message lists them. If the policy can allow them all, it ends with the command for that Machine, unless that is "".
func (all Differences) Message(machine string) string {
	var parts []string
	for i, d := range all {
		if parts = append(parts, d.Message); len(all) > 1 {
			parts[i] = fmt.Sprintf("(%d of %d) %s", i+1, len(all), d.Message)
		}
	}
	if machine != "" && len(all) > 0 && !slices.ContainsFunc(all, func(d *Difference) bool { return d.Allowances == nil }) {
		parts = append(parts, "To see what allowing this boot gives up, and allow it, run: tec approve --boot "+machine)
	}
	return strings.Join(parts, " ")
}

// Spell gives digests in full, for a message.
func Spell(digests []boot.Digest) string {
	const most = 8
	spelt := make([]string, len(digests))
	for i, d := range digests {
		spelt[i] = "sha256:" + string(d)
	}
	return text.Some(spelt, most)
}

// distinct gives each digest that keep is true of, once and in order.
func distinct(digests []boot.Digest, keep func(boot.Digest) bool) (kept []boot.Digest) {
	for _, d := range digests {
		if keep(d) && !slices.Contains(kept, d) {
			kept = append(kept, d)
		}
	}
	return kept
}
