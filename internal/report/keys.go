package report

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// Backup compares the fleet with its last backup, automatic or not.
type Backup struct {
	Last string `json:"last,omitempty"`
	// Needed is true if a cold start from that backup would answer some node otherwise than the cluster does.
	Needed bool            `json:"needed"`
	Signer v1alpha1.Signer `json:"signer,omitempty"`
}

// Retained is a disk key that is kept and not served.
type Retained struct {
	// Machine is empty if it was gone before its key.
	Machine string    `json:"machine"`
	Secret  string    `json:"secret"`
	Until   time.Time `json:"until"`
	// Deleted is true if there is no such Machine now, so that "tec restore --machine" would bring it back.
	Deleted bool `json:"deleted"`
}

func (s *Status) addKeys(all fleet.Objects) {
	s.Rotating = []Finding{}
	unsaved := false
	for _, m := range all.Machines {
		if f, waits := findingOf(m.Name, m.Status.Conditions, v1alpha1.KeyRotated); waits {
			s.Rotating, unsaved = append(s.Rotating, f), unsaved || f.Reason == string(v1alpha1.ReasonAwaitingBackup)
		}
	}
	c := all.Cluster
	if c == nil {
		return
	}
	now, saved := backup.FleetDigest(all), c.Annotations[v1alpha1.BackupKeysAnnotation]
	s.Backup = Backup{Last: c.Annotations[v1alpha1.BackupTimeAnnotation], Signer: c.Status.BackupSigner}
	if auto := c.Status.LastBackup; auto != nil && (auto.Fleet == now || (saved != now && auto.Time.UTC().Format(time.RFC3339) > s.Backup.Last)) {
		s.Backup.Last, saved = auto.Time.UTC().Format(time.RFC3339), auto.Fleet
	}
	s.Backup.Needed = unsaved || (saved != now && (s.Backup.Last != "" || slices.ContainsFunc(all.Machines, (*v1alpha1.Machine).Released)))
}

func (s *Status) addRetained(ctx context.Context, c *kube.Client, all fleet.Objects) {
	if s.Retained = []Retained{}; all.Cluster != nil {
		s.RetainedKeys = all.Cluster.Status.RetainedKeys
		if err := all.Cluster.RetentionFull(); err != nil {
			s.Problems = append(s.Problems, "No node can enrol: "+err.Error()+".")
		}
	}
	retained, err := keys.ListRetained(ctx, c.ListHere)
	if err != nil {
		return // a viewer has the count alone
	}
	exists := sets.New("")
	for _, m := range all.Machines {
		exists.Insert(m.Name)
	}
	for _, r := range slices.Backward(retained) {
		if name := cmp.Or(r.Machine, &v1alpha1.Machine{}).Name; keys.In(r.Secret).Checksum() != "" {
			s.Retained = append(s.Retained, Retained{name, r.Secret.Name, r.Expiry(all.Cluster), !exists.Has(name)})
		}
	}
	s.RetainedKeys = int32(len(s.Retained)) //nolint:gosec // etcd holds far fewer
}
