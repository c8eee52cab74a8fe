package backup

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// Departure is a key that has left the cluster, with what it takes to put it back. It is never served.
type Departure struct {
	Time   time.Time      `json:"time"`
	Secret *corev1.Secret `json:"secret"`
	// Machine is the one that had the key, as it last was. The CA has none.
	Machine         *v1alpha1.Machine          `json:"machine,omitempty"`
	AttestationKeys []*v1alpha1.AttestationKey `json:"attestationKeys,omitempty"`
}

// Is reports whether a name or an id stands for the Machine, which may be nil.
func Is(m *v1alpha1.Machine, name string) bool {
	return m != nil && (m.Name == name || m.Spec.ID == name)
}

// content tells Secrets apart by their name and data.
func content(s *corev1.Secret) [sha256.Size]byte {
	data, _ := json.Marshal(s.Data) //nolint:errchkjson // strings and bytes
	return sha256.Sum256(append(data, s.Name...))
}

func keysByMachine(aks []*v1alpha1.AttestationKey) map[string][]*v1alpha1.AttestationKey {
	keys := map[string][]*v1alpha1.AttestationKey{}
	for _, ak := range aks {
		id := ak.Spec.MachineID()
		keys[id] = append(keys[id], ak)
	}
	return keys
}

// Succeed makes b the successor of an earlier snapshot, whose every released key it keeps.
func (b *Backup) Succeed(earlier *Backup) {
	// A deleted Machine disappears before its Secret does. Such a Secret counts as departed already.
	owned := b.owners()
	b.Secrets = slices.DeleteFunc(slices.Clone(b.Secrets), func(s *corev1.Secret) bool {
		orphan := owned[s.Name] == nil && roleOf(s) == v1alpha1.RoleDiskKey
		return orphan && len(s.OwnerReferences) > 0
	})
	known := map[[sha256.Size]byte]bool{}
	for _, s := range b.Secrets {
		known[content(s)] = owned[s.Name] != nil || roleOf(s) != v1alpha1.RoleDiskKey
	}

	candidates := slices.Concat(earlier.Departed, b.Departed)
	owners, keys := earlier.owners(), keysByMachine(slices.Concat(earlier.AttestationKeys, earlier.Unregistered))
	b.Unregistered = b.unregistered(keys)
	for _, s := range earlier.Secrets {
		d := Departure{Time: b.Time, Secret: s, Machine: owners[s.Name]}
		if d.Machine != nil {
			d.AttestationKeys = keys[d.Machine.Spec.ID]
		}
		unused := d.Machine != nil && d.Machine.Pending() && d.Machine.Status.Binding == nil
		if s.Name == component.CASecret || (checksum(s) != "" && !unused) {
			candidates = append(candidates, d)
		}
	}
	b.Departed = nil
	for _, d := range candidates {
		if id := content(d.Secret); !known[id] {
			known[id], b.Departed = true, append(b.Departed, d)
		}
	}
}

// unregistered picks, of the earlier attestation keys, each that a Machine is bound to and now lacks.
func (b *Backup) unregistered(earlier map[string][]*v1alpha1.AttestationKey) (gone []*v1alpha1.AttestationKey) {
	present := index(b.AttestationKeys)
	for _, m := range b.Machines {
		for _, ak := range earlier[m.Spec.ID] {
			if present[ak.Name] != nil {
				continue
			} else if key, err := evidence.AKOf(ak); err == nil && m.BoundTo(key.Fingerprint()) {
				present[ak.Name], gone = ak, append(gone, ak)
			}
		}
	}
	return gone
}

// owners maps the name of each key Secret to its Machine.
func (b *Backup) owners() map[string]*v1alpha1.Machine {
	owners := map[string]*v1alpha1.Machine{}
	for _, m := range b.Machines {
		names := []string{m.KeySecret(), m.Spec.KeyGeneration.Secret(m.Spec.ID)}
		if m.Status.NextKey != nil {
			names = append(names, m.Status.NextKey.Generation.Secret(m.Spec.ID))
		}
		for _, name := range names {
			if owners[name] == nil || m.Status.Key != nil {
				owners[name] = m
			}
		}
	}
	return owners
}

// Revive brings departed keys back into the backup, for a restore: those of one Machine, or
// with "" all. The latest comes first, and none displaces what is there.
func (b *Backup) Revive(machine string) {
	machines, keys, secrets := index(b.Machines), index(b.AttestationKeys), index(b.Secrets)
	for _, d := range slices.Backward(b.Departed) {
		if machine != "" && !Is(d.Machine, machine) {
			continue
		}
		if d.Machine != nil && machines[d.Machine.Name] == nil {
			machines[d.Machine.Name], b.Machines = d.Machine, append(b.Machines, d.Machine)
		}
		// A key that a rotation has retired stays so.
		if secrets[d.Secret.Name] != nil || (d.Machine != nil && !onRecord(machines[d.Machine.Name], d.Secret)) {
			continue
		}
		secrets[d.Secret.Name], b.Secrets = d.Secret, append(b.Secrets, d.Secret)
		for _, ak := range d.AttestationKeys {
			if keys[ak.Name] == nil {
				keys[ak.Name], b.AttestationKeys = ak, append(b.AttestationKeys, ak)
			}
		}
	}
}

func onRecord(m *v1alpha1.Machine, s *corev1.Secret) bool {
	sum := checksum(s)
	return slices.ContainsFunc(m.KeyRecords(), func(r v1alpha1.KeyRecord) bool { return r.Checksum == sum })
}

// Only reduces the backup to one Machine, given by its name or id.
func (b *Backup) Only(machine string) error {
	b.Revive(machine)
	i := slices.IndexFunc(b.Machines, func(m *v1alpha1.Machine) bool { return Is(m, machine) })
	if i < 0 {
		return fmt.Errorf("the backup has no Machine %q; --dry-run without --machine lists those that it has", machine)
	}
	m := b.Machines[i]
	b.Cluster, b.Images, b.Departed = nil, nil, nil
	b.Machines, b.AttestationKeys = []*v1alpha1.Machine{m}, keysByMachine(b.AttestationKeys)[m.Spec.ID]
	owners := b.owners()
	b.Secrets = slices.DeleteFunc(b.Secrets, func(s *corev1.Secret) bool { return owners[s.Name] == nil })
	return nil
}

// DiskKeys returns every key that a Machine is known to have had, departed ones too.
func (b *Backup) DiskKeys(machineID string) (found []kbs.DiskKey) {
	secrets := slices.Clone(b.Secrets)
	for _, d := range b.Departed {
		secrets = append(secrets, d.Secret)
	}
	for _, s := range secrets {
		if key := keys.In(s); key.Checksum() != "" && strings.HasPrefix(s.Name, machineID) {
			found = append(found, key)
		}
	}
	return found
}
