package evidence

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/wire/eventlog"
)

// GRUB measures each command before it runs it, as its words joined by spaces. A
// config can therefore add any text to PCR 8, and so can whatever has booted, but
// nothing can take a command out. So the rules here ask that there is only one
// candidate for each step, and never which of several was real.

var (
	// unmeasuredCommands start or change a kernel in ways that the other events do
	// not show, run a command without measuring it, have shim measure a program that is not
	// then started, or can stop the measuring.
	unmeasuredCommands = []string{
		"acpi", "appleloader", "devicetree", "fakebios", "loadbios", "freedos", "ntldr", "plan9", "truecrypt", //nolint:misspell // GRUB's names
		"linux16", "initrd16", "module", "module2", "rmmod", "time", "uki", "file",
	}
	unmeasuredPrefixes = []string{"legacy_", "multiboot", "xen_", "xnu_", "kfreebsd", "knetbsd", "kopenbsd", "gdbstub", "write_"}
)

// measuredText gives the text that an event's digest covers. The prefix, which says
// whether it is a command or a command line, is not covered, so it is dropped.
//
// The closing-NUL quirk: RHEL 8's GRUB hashes each command with its NUL. No command can hold one, so a
// digest still has one reading, and a writer of the boot partition can hide nothing by it.
func measuredText(event eventlog.Event) (string, bool) {
	_, text, _ := strings.Cut(strings.TrimRight(string(event.Data), "\x00"), " ")
	digest := boot.FromBytes(event.Digest)
	return text, boot.Sum([]byte(text)) == digest || boot.Sum([]byte(text+"\x00")) == digest
}

func sumUpGRUB(events []eventlog.Event) *v1alpha1.GRUBRecord {
	problem := func(format string, args ...any) *v1alpha1.GRUBRecord {
		return &v1alpha1.GRUBRecord{Problem: fmt.Sprintf(format, args...)}
	}
	texts := make([]string, len(events))
	for i, event := range events {
		var covered bool
		if texts[i], covered = measuredText(event); !covered {
			return problem("the text of event %d in PCR 8 is not what its digest covers", i+1)
		}
	}

	record := &v1alpha1.GRUBRecord{}
	var loaded, booted bool
	for i := 0; i < len(texts); i++ {
		name, arguments := command(texts[i])
		switch {
		case booted:
			return problem("PCR 8 goes on after GRUB's boot command, with %.80q", texts[i])
		case slices.Contains(unmeasuredCommands, name) || slices.ContainsFunc(unmeasuredPrefixes, func(p string) bool { return strings.HasPrefix(name, p) }):
			return problem("GRUB ran %.80q, whose effect is not measured", texts[i])
		case name == "chainloader":
			if loaded {
				return problem("GRUB did not load exactly one kernel: it ran %.80q", texts[i])
			}
			loaded, record.Chainloaded = true, true
		case name == "linux" || name == "linuxefi":
			if i++; loaded || i == len(texts) {
				return problem("GRUB did not load exactly one kernel: it ran %.80q", texts[i-1])
			}
			// The next event is what the kernel is given. If the command had failed, it
			// would be another command, which must not escape these rules.
			if loaded, record.CommandLine = true, texts[i]; !isPath(texts[i]) {
				return problem("GRUB ran %.80q, and measured no command line for it", texts[i-1])
			} else if len(texts[i]) > maxCommandLine || !utf8.ValidString(texts[i]) {
				return problem("the kernel command line is not UTF-8, or exceeds the limit of %d bytes", maxCommandLine)
			}
		case name == "initrd" || name == "initrdefi":
			if record.Initrds > 0 {
				return problem("GRUB ran %.80q, which replaces the initramfs of an earlier command", texts[i])
			}
			for file := range strings.FieldsSeq(arguments) {
				// A name such as newc:X:FILE would wrap the file in another archive.
				if record.Initrds++; record.CommandLine == "" || !isPath(file) {
					return problem("GRUB ran %.80q, which is not a plain path after the kernel", texts[i])
				}
			}
		case name == "boot":
			booted = true
		}
	}
	if !loaded {
		return problem("GRUB ran no linux command")
	}
	return record
}

// command splits off the name. GRUB takes a first word "!" for a negation.
func command(text string) (name, arguments string) {
	name, arguments, _ = strings.Cut(strings.TrimLeft(text, "! "), " ")
	return name, arguments
}

func isPath(text string) bool { return strings.HasPrefix(text, "/") || strings.HasPrefix(text, "(") }
