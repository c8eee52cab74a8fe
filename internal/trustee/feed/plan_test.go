package feed

import (
	"crypto/rsa"
	"crypto/x509"
	"fmt"
	"math/big"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/trustee"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func holding(key kbs.DiskKey) *corev1.Secret {
	return &corev1.Secret{Data: map[string][]byte{"root": key.Resource()}}
}

func TestAFullShardTurnsAwayOnlyItsNewestMachine(t *testing.T) {
	var machines []*v1alpha1.Machine
	var aks []*v1alpha1.AttestationKey
	secrets := keys.Secrets{}
	for i := range int64(trustee.MaxGrantsPerShard + 1) {
		// These differ only in their last bytes.
		modulus := new(big.Int).SetBit(big.NewInt(2*i+1), 2047, 1)
		ak := fixture.Must(evidence.ParseAK(fixture.Must(x509.MarshalPKIXPublicKey(&rsa.PublicKey{N: modulus, E: 65537}))))
		id, key := fmt.Sprint("node-", i), kbs.NewDiskKey()
		secrets[id], aks = holding(key), append(aks, &v1alpha1.AttestationKey{Spec: v1alpha1.AttestationKeySpec{PublicKey: ak.PEM(), UUID: id}})
		machines = append(machines, &v1alpha1.Machine{
			ObjectMeta: metav1.ObjectMeta{Name: id, CreationTimestamp: metav1.Unix(1000-i, 0)}, Spec: v1alpha1.MachineSpec{ID: id},
			Status: v1alpha1.MachineStatus{Key: &v1alpha1.KeyRecord{Checksum: key.Checksum()}, Binding: &v1alpha1.Binding{Fingerprint: ak.Fingerprint()}},
		})
	}
	p := newPlan()
	p.addMachines(machines, facts{grants: new(planner).grants(aks, machines), secrets: secrets})
	if len(p.content.Grants) != trustee.MaxGrantsPerShard || !slices.Equal(p.withheld[crowded], []string{"node-0"}) {
		t.Fatalf("%d grants; withheld: %v", len(p.content.Grants), p.withheld)
	}
}

func TestARotatedMachineHasItsCurrentKeyAtItsOwnPathAndNoOther(t *testing.T) {
	pem, retired, current, staged := fixture.NewSoftTPM(nil).PEM(), kbs.NewDiskKey(), kbs.NewDiskKey(), kbs.NewDiskKey()
	ak := fixture.Must(evidence.ParseAKPEM(pem))
	aks := []*v1alpha1.AttestationKey{{Spec: v1alpha1.AttestationKeySpec{PublicKey: pem, UUID: "n"}}}
	machines := []*v1alpha1.Machine{{Spec: v1alpha1.MachineSpec{ID: "n"}, Status: v1alpha1.MachineStatus{
		Key:     &v1alpha1.KeyRecord{Checksum: current.Checksum(), Generation: 1},
		NextKey: &v1alpha1.KeyRecord{Checksum: staged.Checksum(), Generation: 2},
		Binding: &v1alpha1.Binding{Fingerprint: ak.Fingerprint()},
	}}}
	p := newPlan()
	p.addMachines(machines, facts{
		grants:  new(planner).grants(aks, machines),
		secrets: keys.Secrets{"n": holding(retired), "n.key-1": holding(current), "n.key-2": holding(staged)},
	})
	const path = "default/n/root-1"
	if c := p.content; len(c.Keys) != 1 || c.Keys[path].Checksum() != current.Checksum() ||
		!slices.Equal(c.Grants, []trustee.Grant{trustee.NewGrant(ak, path)}) || !slices.Equal(c.Absent, []string{"default/n/root"}) {
		t.Fatalf("%+v", c)
	}
}
