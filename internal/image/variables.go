package image

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/text"
)

const maxVariable = 1 << 20

// variableVendors are the GUIDs in the names of the files that we read.
var variableVendors = map[string]string{
	"SecureBoot": globalVendor, "PK": globalVendor, "KEK": globalVendor, "db": databaseVendor, "dbx": databaseVendor,
}

const (
	globalVendor   = "8be4df61-93ca-11d2-aa0d-00e098032b8c"
	databaseVendor = "d719b2cb-3d3a-4596-a3bc-dad00e67656f"
)

// EFIVars is a copy of a machine's /sys/firmware/efi/efivars.
type EFIVars struct {
	Firmware *boot.Firmware
	// SecureBootOff is true if the machine's SecureBoot variable says so.
	SecureBootOff bool
}

// ReadEFIVars reads one. Any variable may be missing, but not all.
func ReadEFIVars(dir string) (EFIVars, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return EFIVars{}, err
	}
	variables := map[string][]byte{}
	var plausible bool
	for _, entry := range entries {
		name, vendor, _ := strings.Cut(entry.Name(), "-")
		plausible = plausible || len(vendor) == len(globalVendor)
		if want := variableVendors[name]; want == "" || !strings.EqualFold(vendor, want) {
			continue
		}
		content, err := text.ReadBinary(filepath.Join(dir, entry.Name()), maxVariable)
		if err != nil {
			return EFIVars{}, err
		} else if len(content) < 4 {
			return EFIVars{}, fmt.Errorf("%s: %s lacks the four bytes of attributes that efivarfs puts first", dir, entry.Name())
		}
		variables[name] = content[4:]
	}
	if !plausible {
		return EFIVars{}, fmt.Errorf("%s has no EFI variable, such as db-%s; copy the files from /sys/firmware/efi/efivars", dir, databaseVendor)
	}
	firmware, err := boot.NewFirmware(variables)
	if err != nil {
		return EFIVars{}, fmt.Errorf("%s: %w", dir, err)
	}
	return EFIVars{firmware, string(variables["SecureBoot"]) == "\x00"}, nil
}

// ReadMOKVariables reads a copy of a machine's /sys/firmware/efi/mok-variables.
func ReadMOKVariables(dir string) (boot.MOKVariables, error) {
	variables := boot.MOKVariables{}
	for i, name := range boot.MOKVariableNames {
		content, err := text.ReadBinary(filepath.Join(dir, name), maxVariable)
		// Every shim makes the first.
		if err != nil && (i == 0 || !errors.Is(err, fs.ErrNotExist)) {
			return nil, err
		}
		variables[name] = content
	}
	return variables, nil
}
