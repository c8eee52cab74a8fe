package tpm

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/google/go-tpm/tpm2"
)

func (t *TPM) capability(kind tpm2.TPMCap, first, count uint32) (_ *tpm2.TPMUCapabilities, more bool, _ error) {
	answer, err := tpm2.GetCapability{Capability: kind, Property: first, PropertyCount: count}.Execute(t)
	if err != nil {
		return nil, false, fmt.Errorf("asking the TPM about itself: %w", err)
	}
	return &answer.CapabilityData.Data, answer.MoreData, nil
}

// property is zero for one that the TPM does not have.
func (t *TPM) property(which tpm2.TPMPT) (uint32, error) {
	data, _, err := t.capability(tpm2.TPMCapTPMProperties, uint32(which), 1)
	if err != nil {
		return 0, err
	}
	list, err := data.TPMProperties()
	if err != nil || len(list.TPMProperty) == 0 || list.TPMProperty[0].Property != which {
		return 0, err
	}
	return list.TPMProperty[0].Value, nil
}

// handles lists those that are in use, in order.
func (t *TPM) handles(first, last tpm2.TPMHandle) (used []tpm2.TPMHandle, _ error) {
	for first <= last {
		data, more, err := t.capability(tpm2.TPMCapHandles, uint32(first), 64)
		if err != nil {
			return nil, err
		}
		list, err := data.Handles()
		if err != nil {
			return nil, err
		}
		from := first
		for _, handle := range list.Handle {
			if first = max(first, handle+1); handle <= last {
				used = append(used, handle)
			}
		}
		if !more || first == from {
			break
		}
	}
	return used, nil
}

// closedError is that of a hierarchy which the agent cannot use.
type closedError struct{ error }

func isClosed(err error) bool {
	_, closed := errors.AsType[closedError](err)
	return closed
}

// open says why the owner or the endorsement hierarchy cannot be used, or is nil. It tries no password.
func (t *TPM) open(hierarchy tpm2.TPMHandle) error {
	// The bits are those of TPMA_PERMANENT and TPMA_STARTUP_CLEAR.
	name, hasPassword, isEnabled := "owner", uint32(1<<0), uint32(1<<1)
	if hierarchy == tpm2.TPMRHEndorsement {
		name, hasPassword, isEnabled = "endorsement", 1<<1, 1<<2
	}
	permanent, err := t.property(tpm2.TPMPTPermanent)
	startup, failed := t.property(tpm2.TPMPTStartupClear)
	switch {
	case cmp.Or(err, failed) != nil:
		return cmp.Or(err, failed)
	case startup&isEnabled == 0:
		return closedError{fmt.Errorf("the TPM's %s hierarchy is turned off, which the firmware's settings can change", name)}
	case permanent&hasPassword != 0:
		return closedError{fmt.Errorf(`the TPM's %s hierarchy has a password, which "tpm2_changeauth -c %c -p PASSWORD" removes`, name, name[0])}
	}
	return nil
}

// readNV gives nil for an index that is not defined, or never written.
func (t *TPM) readNV(index tpm2.TPMHandle) (content []byte, err error) {
	read, err := tpm2.NVReadPublic{NVIndex: index}.Execute(t)
	if errors.Is(err, tpm2.TPMRCHandle) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	public, err := read.NVPublic.Contents()
	if err != nil || !public.Attributes.Written {
		return nil, err
	}
	// The owner comes first, because a wrong guess at an index's own password may count towards a lockout.
	authority := tpm2.AuthHandle{Handle: index, Name: read.NVName, Auth: tpm2.PasswordAuth(nil)}
	if closed := t.open(tpm2.TPMRHOwner); public.Attributes.OwnerRead && closed == nil {
		authority = tpm2.AuthHandle{Handle: tpm2.TPMRHOwner, Auth: tpm2.PasswordAuth(nil)}
	} else if !public.Attributes.AuthRead {
		return nil, fmt.Errorf("the index %#08x cannot be read: %w", index, cmp.Or(closed, errors.New("it is for the firmware alone")))
	}
	buffer, err := t.property(tpm2.TPMPTNVBufferMax)
	if err != nil {
		return nil, err
	}
	named, most := tpm2.NamedHandle{Handle: index, Name: read.NVName}, int(min(cmp.Or(buffer, 512), 512))
	for offset := 0; offset < int(public.DataSize); offset += most {
		size := min(most, int(public.DataSize)-offset)
		chunk, err := tpm2.NVRead{AuthHandle: authority, NVIndex: named, Size: uint16(size), Offset: uint16(offset)}.Execute(t) //nolint:gosec // below DataSize
		if err != nil {
			return nil, fmt.Errorf("the index %#08x cannot be read: %w", index, err)
		}
		content = append(content, chunk.Data.Buffer...)
	}
	return content, nil
}

// Describe names the TPM's maker, and its active banks of registers.
func (t *TPM) Describe() (maker string, banks []string, _ error) {
	id, err := t.property(tpm2.TPMPTManufacturer)
	if err != nil {
		return "", nil, err
	}
	data, _, err := t.capability(tpm2.TPMCapPCRs, 0, 1)
	if err != nil {
		return "", nil, err
	}
	assigned, err := data.AssignedPCR()
	if err != nil {
		return "", nil, err
	}
	for _, bank := range assigned.PCRSelections {
		name := fmt.Sprintf("algorithm %#04x", uint16(bank.Hash))
		if hash, err := bank.Hash.Hash(); err == nil {
			name = hash.String()
		}
		if strings.Trim(string(bank.PCRSelect), "\x00") != "" {
			banks = append(banks, name)
		}
	}
	return strings.Trim(string(binary.BigEndian.AppendUint32(nil, id)), "\x00 "), banks, nil
}
