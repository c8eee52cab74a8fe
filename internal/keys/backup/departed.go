package backup

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// content tells Secrets apart by their name and data.
func content(s *corev1.Secret) [sha256.Size]byte {
	data, _ := json.Marshal(s.Data) //nolint:errchkjson // strings and bytes
	return sha256.Sum256(append(data, s.Name...))
}

func keysByMachine(aks []*v1alpha1.AttestationKey) map[string][]*v1alpha1.AttestationKey {
	byID := map[string][]*v1alpha1.AttestationKey{}
	for _, ak := range aks {
		byID[ak.Spec.MachineID()] = append(byID[ak.Spec.MachineID()], ak)
	}
	return byID
}

// Succeed makes b the successor of an earlier snapshot, whose every released key it keeps.
func (b *Backup) Succeed(earlier *Backup) {
	// A deleted Machine disappears before its Secret does. Such a Secret counts as departed already.
	owned := b.owners()
	b.Secrets = slices.DeleteFunc(slices.Clone(b.Secrets), func(s *corev1.Secret) bool {
		return owned[s.Name] == nil && kube.RoleOf(s) == v1alpha1.RoleDiskKey && len(s.OwnerReferences) > 0
	})
	known := map[[sha256.Size]byte]bool{}
	for _, s := range b.Secrets {
		known[content(s)] = owned[s.Name] != nil || kube.RoleOf(s) != v1alpha1.RoleDiskKey
	}
	candidates := slices.Concat(earlier.Departed, b.Departed)
	owners, aks := earlier.owners(), keysByMachine(slices.Concat(earlier.AttestationKeys, earlier.Unregistered))
	for _, s := range earlier.Secrets {
		if m := owners[s.Name]; known[content(s)] {
			continue
		} else if m != nil && checksum(s) != "" && keys.MayBeInUse(m) {
			candidates = append(candidates, keys.Depart(s, m, aks[m.Spec.ID]))
		} else if s.Name == component.CASecret || (m == nil && checksum(s) != "") {
			candidates = append(candidates, keys.Depart(s, nil, nil))
		}
	}
	b.Departed, b.Unregistered = nil, nil
	present := keysByMachine(b.AttestationKeys)
	for _, m := range b.Machines {
		if bound := m.Status.Binding; bound != nil && bound.PublicKey == "" && len(present[m.Spec.ID]) == 0 {
			b.Unregistered = append(b.Unregistered, aks[m.Spec.ID]...)
		}
	}
	for _, d := range candidates {
		if id := content(d.Secret); !known[id] {
			known[id], b.Departed = true, append(b.Departed, d)
		}
	}
}

// departures are the keys that the cluster had retained and those that a standby has kept, the oldest first.
func (b *Backup) departures() []keys.Departure {
	all := slices.Clone(b.Departed)
	for _, s := range b.Secrets {
		if d, err := keys.DepartureIn(s); err == nil {
			all = append(all, d)
		}
	}
	slices.SortStableFunc(all, func(a, b keys.Departure) int { return a.Time.Compare(b.Time) })
	return all
}

// Deleted names the Machines that someone has deleted. Expiry is nobody's decision, and does not count.
func (b *Backup) Deleted() sets.Set[string] {
	return b.gone(func(d keys.Departure) bool { return !d.Expired })
}

// Erased names those of them of which no key is left.
func (b *Backup) Erased() sets.Set[string] {
	return b.gone(keys.Departure.Erased).Difference(b.gone(func(d keys.Departure) bool { return !d.Erased() }))
}

func (b *Backup) gone(counts func(keys.Departure) bool) sets.Set[string] {
	names, has := sets.New[string](), index(b.Machines)
	for _, d := range b.departures() {
		if d.Machine != nil && has[d.Machine.Name] == nil && counts(d) {
			names.Insert(d.Machine.Name)
		}
	}
	return names
}

// owners maps the name of each key Secret to its Machine.
func (b *Backup) owners() map[string]*v1alpha1.Machine {
	owners := map[string]*v1alpha1.Machine{}
	for _, m := range b.Machines {
		for _, name := range keys.Names(m) {
			if owners[name] == nil || m.Status.Key != nil {
				owners[name] = m
			}
		}
	}
	return owners
}

// Revive brings the chosen departed keys back into the backup, for a restore, and names their
// Machines. The latest comes first, and none displaces what is there.
func (b *Backup) Revive(chosen func(keys.Departure) bool) (names []string) {
	machines, secrets, aks, registered := index(b.Machines), index(b.Secrets), index(b.AttestationKeys), keysByMachine(b.AttestationKeys)
	for _, d := range slices.Backward(b.departures()) {
		m := d.Machine
		if d.Erased() || !chosen(d) {
			continue
		} else if m != nil && machines[m.Name] == nil {
			machines[m.Name], names = m, append(names, m.Name)
			// Deleting its AttestationKey revokes a node, so that is undone only if it is chosen too.
			revocation := d
			if since := m.Status.UnregisteredSince; since != nil {
				revocation.Time = since.Time
			}
			for _, ak := range attestationKeysOf(d, registered[m.Spec.ID]) {
				if chosen(revocation) {
					aks[ak.Name] = cmp.Or(aks[ak.Name], ak)
				}
			}
		}
		// A key that a rotation has retired stays so.
		if secrets[d.Secret.Name] == nil && (m == nil || machines[m.Name].Status.Key == nil || keys.OnRecord(machines[m.Name], d.Secret)) {
			if secrets[d.Secret.Name] = d.Secret; m != nil {
				names = append(names, m.Name)
			}
		}
	}
	b.Machines, b.Secrets, b.AttestationKeys = sorted(machines), sorted(secrets), sorted(aks)
	return names
}

// attestationKeysOf makes the bound one anew, unless the backup still has it.
func attestationKeysOf(d keys.Departure, present []*v1alpha1.AttestationKey) []*v1alpha1.AttestationKey {
	bound := d.Machine.Status.Binding
	if bound == nil || bound.PublicKey == "" || slices.ContainsFunc(present, func(ak *v1alpha1.AttestationKey) bool { return ak.Spec.PublicKey == bound.PublicKey }) {
		return d.AttestationKeys
	}
	return []*v1alpha1.AttestationKey{fleet.BoundKey(d.Machine)}
}

// Since chooses the keys that left after that time, but for those of Machines that were still enrolling.
func Since(t time.Time) func(keys.Departure) bool {
	return func(d keys.Departure) bool { return d.Time.After(t) && (d.Machine == nil || !d.Machine.Pending()) }
}

// NameOf gives the name of the Machine that a person means, which may have departed.
func (b *Backup) NameOf(typed string) (string, error) {
	known := slices.Clone(b.Machines)
	for _, d := range b.departures() {
		if d.Machine != nil {
			known = append(known, d.Machine)
		}
	}
	return fleet.NameOf(known, typed)
}

// Only reduces the backup to that Machine.
func (b *Backup) Only(typed string) error {
	machine, err := b.NameOf(typed)
	if err != nil {
		return err
	}
	b.Revive(func(d keys.Departure) bool { return d.Of(machine) })
	if b.Reduce(machine); len(b.Machines) == 0 {
		return fmt.Errorf("the backup has no Machine %q; --dry-run without --machine lists those that it has", machine)
	}
	return nil
}

// Reduce leaves the Machines with these names or ids, and their keys.
func (b *Backup) Reduce(machines ...string) {
	chosen, aks := sets.New(machines...), keysByMachine(b.AttestationKeys)
	b.Cluster, b.Images, b.Sources, b.Departed, b.AttestationKeys = nil, nil, nil, nil, nil
	b.Machines = slices.DeleteFunc(b.Machines, func(m *v1alpha1.Machine) bool { return !chosen.HasAny(m.Name, m.Spec.ID) })
	for _, m := range b.Machines {
		b.AttestationKeys, aks[m.Spec.ID] = append(b.AttestationKeys, aks[m.Spec.ID]...), nil
	}
	owners := b.owners()
	b.Secrets = slices.DeleteFunc(b.Secrets, func(s *corev1.Secret) bool { return owners[s.Name] == nil })
}

// Prune drops the departed keys that a standby has kept, of one Machine or, with "", of all.
func (b *Backup) Prune(machine string) (pruned []keys.Departure) {
	b.Departed = slices.DeleteFunc(b.Departed, func(d keys.Departure) bool {
		if machine != "" && !d.Of(machine) {
			return false
		}
		pruned = append(pruned, d)
		return true
	})
	return pruned
}

// DiskKeys returns every key that a Machine is known to have had, departed ones too.
func (b *Backup) DiskKeys(machineID string) (found []kbs.DiskKey) {
	secrets := slices.Clone(b.Secrets)
	for _, d := range b.departures() {
		secrets = append(secrets, d.Secret)
	}
	for _, s := range secrets {
		if key := keys.In(s); key.Checksum() != "" && strings.HasPrefix(s.Name, machineID) {
			found = append(found, key)
		}
	}
	return found
}
