package backup

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"time"

	"filippo.io/age"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// change is one thing that happens to a cluster. Each node's Machine, id and AttestationKey have its name.
type change func(*Backup)

// scene is the backup of a cluster with no node, for reader, after those changes.
func scene(changes ...change) *Backup {
	b := &Backup{Format: Format, Time: time.Now().UTC(), Namespace: "tec", Recipients: reader().Recipients()}
	b.Cluster = &kube.Cluster{}
	return b.after(changes...)
}

// after leaves b as it is.
func (b *Backup) after(changes ...change) *Backup {
	next := fixture.Must(Parse(fixture.Must(json.Marshal(b))))
	for _, c := range changes {
		c(next)
	}
	return next
}

func (b *Backup) machine(name string) *v1alpha1.Machine { return index(b.Machines)[name] }

func (b *Backup) addKey(node string, generation v1alpha1.KeyGeneration) *v1alpha1.KeyRecord {
	key := kbs.NewDiskKey()
	b.Secrets = append(b.Secrets, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: generation.Secret(node), Labels: kube.RoleLabels(v1alpha1.RoleDiskKey)},
		Data:       map[string][]byte{"root": key.Resource()},
	})
	return &v1alpha1.KeyRecord{Checksum: key.Checksum(), Generation: generation}
}

func (b *Backup) retain(d keys.Departure) {
	b.Secrets = append(b.Secrets, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "retained-" + d.Secret.Name, Labels: kube.RoleLabels(v1alpha1.RoleRetainedKey)},
		Data:       map[string][]byte{"record": fixture.Must(json.Marshal(d))},
	})
}

func each(nodes []string, do func(b *Backup, node string)) change {
	return func(b *Backup) {
		for _, node := range nodes {
			do(b, node)
		}
	}
}

// ignite is a node that has fetched its config, and no more.
func ignite(nodes ...string) change {
	return each(nodes, func(b *Backup, node string) {
		b.Machines = append(b.Machines, &v1alpha1.Machine{
			ObjectMeta: metav1.ObjectMeta{Name: node, Labels: map[string]string{v1alpha1.PendingLabel: "true"}},
			Spec:       v1alpha1.MachineSpec{ID: node, State: &v1alpha1.MachineState{}},
			Status:     v1alpha1.MachineStatus{Key: b.addKey(node, 0)},
		})
	})
}

// tpms are by name, and shared, since each takes a while to make.
var tpms = map[string]*fixture.SoftTPM{}

func bind(node, tpm string) change {
	return func(b *Backup) {
		if tpms[tpm] == nil {
			tpms[tpm] = fixture.NewSoftTPM(nil)
		}
		b.machine(node).Status.Binding = &v1alpha1.Binding{Fingerprint: v1alpha1.Fingerprint(tpms[tpm].Fingerprint()), PublicKey: tpms[tpm].PEM()}
		b.AttestationKeys = append(b.AttestationKeys, &v1alpha1.AttestationKey{
			ObjectMeta: metav1.ObjectMeta{Name: tpm}, Spec: v1alpha1.AttestationKeySpec{UUID: node, PublicKey: tpms[tpm].PEM(), Claim: v1alpha1.ClaimVouched},
		})
	}
}

func unlock(node string) change { return func(b *Backup) { b.machine(node).Labels = nil } }

func enrol(nodes ...string) change {
	return each(nodes, func(b *Backup, node string) {
		ignite(node)(b)
		bind(node, node)(b)
		unlock(node)(b)
	})
}

func unregister(node string) change {
	return func(b *Backup) {
		b.AttestationKeys = slices.DeleteFunc(b.AttestationKeys, func(ak *v1alpha1.AttestationKey) bool { return ak.Spec.UUID == node })
	}
}

func loseSecret(name string) change {
	return func(b *Backup) {
		b.Secrets = slices.DeleteFunc(b.Secrets, func(s *corev1.Secret) bool { return s.Name == name })
	}
}

// vanish leaves no trace of a node.
func vanish(nodes ...string) change {
	return each(nodes, func(b *Backup, node string) {
		loseSecret(b.machine(node).KeySecret())(b)
		unregister(node)(b)
		b.Machines = slices.DeleteFunc(b.Machines, func(m *v1alpha1.Machine) bool { return m.Name == node })
	})
}

// remove deletes a Machine, whose key is retained.
func remove(nodes ...string) change {
	return each(nodes, func(b *Backup, node string) {
		removeKey(node)(b)
		vanish(node)(b)
	})
}

func expire(node string) change {
	return func(b *Backup) {
		d := keys.Depart(b.Secret(node), b.machine(node), nil)
		d.Expired = true
		b.retain(d)
		vanish(node)(b)
	}
}

// removeKey deletes the Secret alone.
func removeKey(node string) change {
	return func(b *Backup) {
		m := b.machine(node)
		b.retain(keys.Depart(b.Secret(m.KeySecret()), m, nil))
		loseSecret(m.KeySecret())(b)
	}
}

func erase(nodes ...string) change {
	return each(nodes, func(b *Backup, node string) {
		b.retain(keys.Depart(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: node}}, b.machine(node), nil))
		vanish(node)(b)
	})
}

func stage(node string, generation v1alpha1.KeyGeneration) change {
	return func(b *Backup) {
		b.machine(node).Spec.KeyGeneration, b.machine(node).Status.NextKey = generation, b.addKey(node, generation)
	}
}

// confirm ends a rotation, and retains the old key.
func confirm(node string) change {
	return func(b *Backup) {
		removeKey(node)(b)
		m := b.machine(node)
		m.Spec.State.ConfirmedKeyGeneration, m.Status.Key, m.Status.NextKey = m.Status.NextKey.Generation, m.Status.NextKey, nil
	}
}

func newSigner(b *Backup) {
	loseSecret(component.SignerSecret)(b)
	signer := NewSigner()
	signer.Name, b.Secrets = component.SignerSecret, append(b.Secrets, signer)
}

func (b *Backup) signer() v1alpha1.Signer { return SignerIn(b.Secret(component.SignerSecret)) }

func (b *Backup) sealed() []byte {
	var out bytes.Buffer
	fixture.Check(b.Encrypt(&out))
	return out.Bytes()
}

// seal and unseal use age alone.
func seal(plain []byte) []byte {
	to := reader().Identities[0].(*age.X25519Identity).Recipient()
	return fixture.Must(io.ReadAll(fixture.Must(age.EncryptReader(bytes.NewReader(plain), to))))
}

func unseal(file []byte, identities ...age.Identity) []byte {
	return fixture.Must(io.ReadAll(fixture.Must(age.Decrypt(bytes.NewReader(file), identities...))))
}
