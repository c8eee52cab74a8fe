package cli

import (
	"fmt"
	"io"
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/text"
)

// backupStatus compares the keys with those of the last "tec backup".
type backupStatus struct {
	Last   string `json:"last,omitempty"`
	Needed bool   `json:"needed"`
}

func (s *status) addKeys(all objects) {
	s.Rotating = []finding{}
	machines := make([]*v1alpha1.Machine, len(all.machines))
	for i := range all.machines {
		m := &all.machines[i]
		if f, waits := findingOf(m.Name, m.Status.Conditions, v1alpha1.KeyRotated); waits {
			s.Rotating = append(s.Rotating, f)
		}
		machines[i] = m
	}
	if all.cluster != nil {
		s.Backup.Last = all.cluster.Annotations[v1alpha1.BackupTimeAnnotation]
		s.Backup.Needed = slices.ContainsFunc(machines, (*v1alpha1.Machine).Released) &&
			all.cluster.Annotations[v1alpha1.BackupKeysAnnotation] != backup.KeysDigest(machines)
	}
}

func (b backupStatus) print(w io.Writer) {
	switch last := text.Line(b.Last, 40); {
	case b.Needed && last == "":
		fmt.Fprintln(w, "Backup: needed; none has been taken")
	case b.Needed:
		fmt.Fprintln(w, "Backup: needed; the keys have changed since", last)
	case last != "":
		fmt.Fprintln(w, "Backup: has every key, from", last)
	}
}
