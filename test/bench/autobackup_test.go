//go:build bench

package bench

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"filippo.io/age"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/kube"
)

func (s *site) collect() *backup.Backup {
	c := must(kube.Target{Config: cp.Config, Namespace: s.namespace}.NewClient(kube.AdminManager))
	return must(backup.Collect(s.b.Context(), c))
}

// awaitBackup waits for the one that has every change so far, so that its write falls in no later count.
// It gives the number that the store holds then.
func (s *site) awaitBackup() int {
	inputs := s.collect().InputsDigest()
	s.awaitRecord(func(last *v1alpha1.StoredBackup) bool { return last.Inputs == inputs })
	settle(s.operator)
	return len(must(os.ReadDir(s.backupDir)))
}

func (s *site) awaitRecord(wanted func(*v1alpha1.StoredBackup) bool) {
	patience.Await(s.b, func() error {
		if err := s.read(s.cluster); err != nil || s.cluster.Status.LastBackup == nil || !wanted(s.cluster.Status.LastBackup) {
			return errors.Join(err, fmt.Errorf("no backup yet: %+v", kube.FindCondition(s.cluster.Status.Conditions, v1alpha1.BackedUp)))
		}
		return nil
	})
}

// automaticBackup makes one change to an idle fleet.
func automaticBackup(s *site) {
	s.awaitBackup()
	old := s.cluster.DeepCopy()
	s.cluster.Spec.Recovery.RetentionDays = v1alpha1.DefaultRetentionDays + 1
	before, start := cpu(s.operator), time.Now()
	check(s.b, cp.Client.Patch(s.b.Context(), s.cluster, client.MergeFrom(old)))
	s.awaitRecord(func(last *v1alpha1.StoredBackup) bool { return last.Name != old.Status.LastBackup.Name })
	recorded := time.Now()
	settle(s.operator)
	spent := cpu(s.operator) - before

	path := filepath.Join(s.backupDir, s.cluster.Status.LastBackup.Name)
	stored := must(backup.Reader{Identities: []age.Identity{s.identity}, Signers: []v1alpha1.Signer{s.cluster.Status.BackupSigner}}.File(path))
	if len(stored.Machines) != len(s.nodes) || len(stored.Missing()) > 0 {
		s.b.Fatalf("the backup has %d Machines, and lacks the keys of %v", len(stored.Machines), stored.Missing())
	}
	fmt.Println("One automatic backup of the large fleet, to a directory")
	atMost("From a change to the backup's record in the status", recorded.Sub(start).Seconds(), "s", 60)
	show("Of that, encrypting, storing and reading back", recorded.Sub(stored.Time).Seconds(), "s")
	show("The operator's CPU, for the change and the backup", spent.Seconds(), "s")
	show("The file", float64(must(os.Stat(path)).Size())/1e6, "MB")
}
