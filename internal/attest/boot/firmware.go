package boot

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// maxAuthorities is how many entries of db a pinned platform lists.
const maxAuthorities = 32

// SecureBootOn is the first event of PCR 7 when Secure Boot is on.
var SecureBootOn = variableEvent(globalGUID, "SecureBoot", []byte{1})

// SecureBootOff holds that event when it is off, and when the firmware has none.
var SecureBootOff = []Digest{variableEvent(globalGUID, "SecureBoot", []byte{0}), variableEvent(globalGUID, "SecureBoot", nil)}

// Events that some machines add to PCR 7. Each is fixed, runs nothing and vouches for nothing, and none can be
// brought about from the boot partition, so a pinned platform allows for them.
var (
	// AuditModeOff and DeployedMode, off and on, are measured by firmware that has those variables.
	AuditModeOff = variableEvent(globalGUID, "AuditMode", []byte{0})
	DeployedMode = []Digest{variableEvent(globalGUID, "DeployedMode", []byte{0}), variableEvent(globalGUID, "DeployedMode", []byte{1})}
	// NoDMAProtection reports a setting of the firmware, which its keys say nothing about.
	NoDMAProtection = Sum([]byte("DMA Protection Disabled"))
	// MOKListTrusted follows the revocation level with shim 15.5 and 15.6.
	MOKListTrusted = variableEvent(shimGUID, "MokListTrusted", []byte{1})
)

// FirmwareVariableNames are the variables that firmware measures after SecureBoot, in that order.
var FirmwareVariableNames = []string{"PK", "KEK", "db", "dbx"}

// Firmware is a platform's Secure Boot keys. The zero value has none enrolled.
type Firmware struct {
	variables [4][]byte
	db        []authority
}

// NewFirmware takes the variables by name, without their attributes. Any may be missing.
func NewFirmware(variables map[string][]byte) (*Firmware, error) {
	f := &Firmware{}
	for i, name := range FirmwareVariableNames {
		f.variables[i] = variables[name]
		if _, err := parseLists(variables[name]); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	f.db, _ = authorities(variables["db"], secDBGUID, "db", "DbCert") // checked above
	return f, nil
}

func (f *Firmware) digests() (digests [4]Digest) {
	for i, vendor := range []guid{globalGUID, globalGUID, secDBGUID, secDBGUID} {
		digests[i] = variableEvent(vendor, FirmwareVariableNames[i], f.variables[i])
	}
	return digests
}

// Pin describes the platform for a boot policy.
func (f *Firmware) Pin() (*v1alpha1.SecureBootVariables, error) {
	if len(f.variables[0]) == 0 || len(f.db) == 0 {
		return nil, errors.New("it has no PK or no db, so Secure Boot cannot be on")
	}
	var events []Digest
	for _, a := range f.db {
		events = append(events, a.event)
	}
	return PinVariables(f.digests(), events), nil
}

// PinVariables puts the digests of PK, KEK, db and dbx, and of db's entries, in a policy's form.
func PinVariables(d [4]Digest, authorities []Digest) *v1alpha1.SecureBootVariables {
	type typed = v1alpha1.TypedDigest
	pinned := &v1alpha1.SecureBootVariables{PK: typed(d[0]), KEK: typed(d[1]), DB: typed(d[2]), DBX: typed(d[3])}
	for _, event := range authorities[:min(len(authorities), maxAuthorities)] {
		pinned.Authorities = appendNew(pinned.Authorities, typed(event))
	}
	return pinned
}

// FirmwareEvents are PCR 7 up to the separator, before any program has run.
func FirmwareEvents(secureBoot Digest, variables [4]Digest) []Event {
	const config = "EV_EFI_VARIABLE_DRIVER_CONFIG"
	events := []Event{{Name: config, PCR: 7, Hash: secureBoot, ID: "Pcr7SecureBoot", What: "SecureBoot"}}
	for i, id := range []string{"Pcr7Pk", "Pcr7Kek", "Pcr7Db", "Pcr7Dbx"} {
		events = append(events, Event{Name: config, PCR: 7, Hash: variables[i], ID: id, What: FirmwareVariableNames[i]})
	}
	return append(events, Event{Name: separator, PCR: 7, Hash: Separator, ID: "Pcr7Separator", What: "separator"})
}

// authorityEvents are the rest of PCR 7: who vouched for each program, and shim's
// revocation level. Firmware and shim each leave out their own repeats, but not
// each other's.
func (p Platform) authorityEvents(programs []Event) ([]Event, error) {
	var events []Event
	add := func(digest Digest, id, what string) {
		events = append(events, Event{Name: "EV_EFI_VARIABLE_AUTHORITY", PCR: 7, Hash: digest, ID: id, What: what})
	}
	trusted, measured := p.Firmware.db, map[Digest]bool{}
	for _, program := range programs {
		pe := p.Programs[program.Hash]
		if pe == nil {
			return nil, errors.New("that takes the boot files, and only a label is known")
		}
		role := program.ID[len("Pcr4"):]
		if p.SecureBoot {
			a := vouching(trusted, pe)
			if a == nil {
				return nil, fmt.Errorf("with these keys Secure Boot would not start %s", program.What)
			}
			if id := "Pcr7" + role + a.id; !measured[a.event] {
				if program.ID == shimID {
					id = "Pcr7ShimCert"
				}
				add(a.event, id, "the signer of "+program.What)
			}
			measured[a.event] = true
		}
		if program.ID != shimID {
			continue
		}
		s, err := parseShim(pe)
		if err != nil {
			return nil, err
		}
		if len(s.sbatLevels) > 0 {
			level := originalSBATLevel
			if p.SecureBoot {
				level = s.sbatLevels[0]
			}
			add(sbatEvent(level), "Pcr7SbatLevel", "SbatLevel")
		}
		owner, _ := authorities(p.MOK["MokListRT"], shimGUID, "MokListRT", "MokListCert") // a list that is unreadable vouches for nothing
		trusted, measured = slices.Concat(trusted, s.keys, owner), map[Digest]bool{}
	}
	return events, nil
}
