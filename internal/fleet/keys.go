package fleet

import (
	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// Keys are a Machine's records of its current key and of a staged one. Either may be nil.
type Keys struct{ Current, Next *v1alpha1.KeyRecord }

// Retired reports whether a rotation has replaced that key.
func (k Keys) Retired(generation v1alpha1.KeyGeneration) bool {
	return k.Current != nil && generation < k.Current.Generation
}

// DiskKey returns one of a Machine's keys, if its Secret holds the key on record.
func (ix *Index) DiskKey(m *Machine, generation v1alpha1.KeyGeneration) (kbs.DiskKey, bool) {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	s := ix.secrets.rows[generation.Secret(m.ID)]
	for _, r := range []*v1alpha1.KeyRecord{m.Keys.Current, m.Keys.Next} {
		if r != nil && r.Generation == generation && r.Checksum != "" && r.Checksum == s.checksum {
			return s.disk, true
		}
	}
	return kbs.DiskKey{}, false
}

// Spec is the active cluster object's, or empty.
func (ix *Index) Spec() (spec v1alpha1.TrustedExecutionClusterSpec) {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	if ix.active != nil {
		spec = ix.active.Spec
	}
	return spec
}
