package image

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/text"
)

const maxVariable = 1 << 20

const (
	globalVendor   = "8be4df61-93ca-11d2-aa0d-00e098032b8c"
	databaseVendor = "d719b2cb-3d3a-4596-a3bc-dad00e67656f"
	shimVendor     = "605dab50-e046-4300-abb6-3dd810dd8b23"
)

// variables holds the content of each that has a file, by name.
type variables map[string][]byte

// read finds the files of one vendor's variables. Copies get renamed, so a name
// may be in any case, with or without the GUID, and with any extension.
func (v variables) read(dir, vendor string, names ...string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		pattern := regexp.MustCompile(`(?i)^` + name + `([-_]` + vendor + `)?(\.\w+)?$`)
		for _, entry := range entries {
			if !pattern.MatchString(entry.Name()) {
				continue
			}
			content, err := text.ReadBinary(filepath.Join(dir, entry.Name()), maxVariable)
			if err != nil {
				return err
			} else if earlier, found := v[name]; found && !bytes.Equal(earlier, content) {
				return fmt.Errorf("%s has two files for %s that differ; one is %s", dir, name, entry.Name())
			}
			v[name] = content
		}
	}
	return nil
}

// need refuses to guess whether a variable is missing from the machine or only from the copy.
func (v variables) need(dir string, names ...string) error {
	missing := slices.DeleteFunc(slices.Clone(names), func(name string) bool { _, found := v[name]; return found })
	if len(missing) == 0 {
		return nil
	}
	return fmt.Errorf("%s lacks %s; copy what is missing, or make an empty file of that name if the machine has no such variable", dir, strings.Join(missing, " and "))
}

// hasAttributes reports whether a file starts as those of efivarfs do. No signature list does.
func hasAttributes(content []byte) bool {
	return len(content) >= 4 && binary.LittleEndian.Uint32(content) <= 0xff
}

// EFIVars is a copy of a machine's /sys/firmware/efi/efivars.
type EFIVars struct {
	Firmware *boot.Firmware
	// SecureBootOff is true if the machine's SecureBoot variable says so.
	SecureBootOff bool
}

// ReadEFIVars reads one. It must have all four lists of keys, or none on a machine with Secure Boot off.
func ReadEFIVars(dir string) (EFIVars, error) {
	v := variables{}
	if err := cmp.Or(v.read(dir, globalVendor, "SecureBoot", "PK", "KEK", "BootOrder"), v.read(dir, databaseVendor, "db", "dbx")); err != nil {
		return EFIVars{}, err
	} else if len(v) == 0 {
		return EFIVars{}, fmt.Errorf("%s has no EFI variable, such as db-%s; copy the files from /sys/firmware/efi/efivars", dir, databaseVendor)
	}
	delete(v, "BootOrder") // it only shows a copy from firmware that has no Secure Boot
	for name, content := range v {
		if len(content) > 0 && !hasAttributes(content) {
			return EFIVars{}, fmt.Errorf("%s: %s lacks the four bytes of attributes that efivarfs puts first; copy it from /sys/firmware/efi/efivars as it is", dir, name)
		}
		v[name] = content[min(len(content), 4):]
	}
	off := string(v["SecureBoot"]) == "\x00"
	if keyless := len(v) == 0 || (len(v) == 1 && off); !keyless {
		if err := v.need(dir, boot.FirmwareVariableNames...); err != nil {
			return EFIVars{}, err
		} else if len(v["PK"]) == 0 && !off {
			return EFIVars{}, fmt.Errorf("%s: PK is empty, and no SecureBoot variable says that Secure Boot is off", dir)
		}
	}
	firmware, err := boot.NewFirmware(v)
	if err != nil {
		return EFIVars{}, fmt.Errorf("%s: %w", dir, err)
	}
	return EFIVars{firmware, off}, nil
}

// ReadMOKVariables reads a copy of a machine's /sys/firmware/efi/mok-variables.
func ReadMOKVariables(dir string) (boot.MOKVariables, error) {
	v := variables{}
	// Every shim makes the first two.
	if err := cmp.Or(v.read(dir, shimVendor, boot.MOKVariableNames...), v.need(dir, boot.MOKVariableNames[:2]...)); err != nil {
		return nil, err
	} else if hasAttributes(v["MokListRT"]) {
		return nil, fmt.Errorf("%s is a copy of efivars, where shim may cut its lists short; copy /sys/firmware/efi/mok-variables", dir)
	}
	return boot.MOKVariables(v), nil
}
