package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/ek"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/trustee"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// obstacle is why Trustees are denied a Machine's key, and what to do about it.
type obstacle string

const (
	noAK       obstacle = "No approved attestation key identifies these, so bind one"
	keyUnknown obstacle = "These have no usable disk key, as their KeyReady condition explains"
	needsLog   obstacle = "These are held to an event log, which Trustee does not read, so set spec.trusteeWaivesEventLog or remove their annotation " +
		v1alpha1.EventLogSinceAnnotation
	hasVTPM obstacle = "These are bound to a confidential VM's vTPM, which only the built-in broker checks, so use that"
	crowded obstacle = "The attestation keys of these are too like those of hundreds of others, so look for Machines that are not yours"
)

// plan is what every Trustee should hold. It never changes.
type plan struct {
	content trustee.Content
	// drained is the content of one that is to hold nothing.
	drained func() *trustee.Content
	key     *trustee.AdminKey
	// generation is the cluster object's.
	generation int64

	// going holds each object whose deletion the content reflects: with its resource's
	// path if it is a Machine.
	going     map[types.UID]string
	machineAt map[string]string
	withheld  map[obstacle][]string
	// unenforceable says why every key is withheld, if so.
	unenforceable string
}

func newPlan() *plan {
	p := &plan{
		content: trustee.Content{Keys: map[string]kbs.DiskKey{}},
		going:   map[types.UID]string{}, machineAt: map[string]string{}, withheld: map[obstacle][]string{},
	}
	p.drained = sync.OnceValue(func() *trustee.Content { return &trustee.Content{Absent: slices.Collect(maps.Keys(p.machineAt))} })
	return p
}

// planner keeps what is slow to work out from one plan to the next.
type planner struct {
	bootsFor string
	boots    trustee.Boots
	parsed   map[granted]registration
}

// granted is an AttestationKey, and the path of its Machine's current key.
type granted struct {
	publicKey, id, path string
}

// keyPath is where a Machine's current key is served. A staged one never goes to a Trustee.
func keyPath(m *v1alpha1.Machine) string { return kbs.KeyPath(m.Spec.ID, int32(m.CurrentGeneration())) }

// registration is an AttestationKey, parsed. It is empty if that failed.
type registration struct {
	claim
	grant trustee.Grant
}

type claim struct {
	machineID string
	key       v1alpha1.Fingerprint
}

// plan reads the caches alone, and changes nothing that they hold. c may be nil.
func (pl *planner) plan(ctx context.Context, p *kube.Pass, c *kube.Cluster) (*plan, error) {
	var (
		images   v1alpha1.ApprovedImageList
		machines v1alpha1.MachineList
		aks      v1alpha1.AttestationKeyList
		secrets  corev1.SecretList
		err      error
	)
	for _, list := range []client.ObjectList{&secrets, &images, &machines, &aks} {
		err = errors.Join(err, p.ListCached(ctx, list, client.UnsafeDisableDeepCopy))
	}
	if err != nil {
		return nil, err
	}
	next := newPlan()
	f := facts{grants: pl.grants(aks.Items, machines.Items), resources: map[string][]byte{}}
	// With no cluster object there are no rules to judge by, so nothing is approved.
	if c != nil {
		next.content.Boots, next.unenforceable = pl.approved(c, images.Items), unenforceable(c.Spec.BootPolicy)
		f.waiveLog, next.generation = c.Spec.TrusteeWaivesEventLog, c.Generation
		f.banned = ek.Fingerprints(c.Spec.Enrollment.BannedEKs)
	}
	for i := range images.Items {
		next.noteGoing(&images.Items[i], "")
	}
	for i := range secrets.Items {
		secret := &secrets.Items[i]
		next.noteGoing(secret, "")
		f.resources[secret.Name] = secret.Data[kbs.DiskKeyField]
		if secret.Name == trustee.AuthSecret {
			if key, err := trustee.ParseAdminKey(secret.Data[trustee.AdminKeyField]); err == nil {
				next.key = &key
			}
		}
	}
	next.addMachines(machines.Items, f)
	return next, nil
}

func unenforceable(spec v1alpha1.BootPolicy) string {
	if spec.RequireConfidentialVM {
		return "spec.bootPolicy.requireConfidentialVM needs checks that only the built-in broker makes."
	} else if setting := bootpolicy.NeedsLog(spec); setting != "" {
		return setting + " needs an event log, which Trustee does not read."
	}
	return ""
}

func (pl *planner) approved(c *kube.Cluster, images []v1alpha1.ApprovedImage) trustee.Boots {
	versions := []string{fmt.Sprint(c.UID, "/", c.Generation)}
	for i := range images {
		versions = append(versions, string(images[i].UID)+"/"+images[i].ResourceVersion)
	}
	slices.Sort(versions)
	if inputs := fmt.Sprint(versions); inputs != pl.bootsFor {
		pl.bootsFor, pl.boots = inputs, trustee.NewBoots(fleet.PolicyOf(images, c.Spec.BootPolicy))
	}
	return pl.boots
}

// grants holds what each AttestationKey would have if its Machine were bound to it.
func (pl *planner) grants(aks []v1alpha1.AttestationKey, machines []v1alpha1.Machine) map[claim]trustee.Grant {
	rotated := map[string]string{}
	for i := range machines {
		if m := &machines[i]; m.Status.Key != nil && m.Status.Key.Generation > 0 {
			rotated[m.Spec.ID] = keyPath(m)
		}
	}
	parsed, grants := make(map[granted]registration, len(aks)), make(map[claim]trustee.Grant, len(aks))
	for i := range aks {
		id := kube.MachineID(aks[i].Spec.UUID)
		spec := granted{aks[i].Spec.PublicKey, id, cmp.Or(rotated[id], kbs.ResourcePath(id))}
		r, known := pl.parsed[spec]
		if !known {
			if key, err := evidence.ParseAKPEM(spec.publicKey); err == nil {
				r = registration{claim{id, key.Fingerprint()}, trustee.NewGrant(key, spec.path)}
			}
		}
		if parsed[spec] = r; r.key != "" && aks[i].DeletionTimestamp == nil {
			grants[r.claim] = r.grant
		}
	}
	pl.parsed = parsed
	return grants
}

func (p *plan) noteGoing(obj client.Object, path string) bool {
	if obj.GetDeletionTimestamp() != nil {
		p.going[obj.GetUID()] = path
	}
	return obj.GetDeletionTimestamp() != nil
}

func (p *plan) addMachines(items []v1alpha1.Machine, f facts) {
	machines := make([]*v1alpha1.Machine, len(items))
	for i := range items {
		machines[i] = &items[i]
	}
	slices.SortFunc(machines, func(a, b *v1alpha1.Machine) int { return kube.Older(a, b) })
	inShard, absent, kept := map[trustee.Shard]int{}, map[string]bool{}, map[string]bool{}
	for _, m := range machines {
		path := keyPath(m)
		going := p.noteGoing(m, path)
		// The pending mark says that the key has never left. The reconciler of
		// its AttestationKey removes it first, and only then is the key sent.
		if !kube.ValidID(m.Spec.ID) || (m.Pending() && !going) {
			continue
		}
		p.machineAt[path] = cmp.Or(p.machineAt[path], m.Name)
		if generation := m.CurrentGeneration(); generation > 0 {
			absent[kbs.KeyPath(m.Spec.ID, int32(generation-1))] = true
		}
		if going {
			absent[path] = true
			continue
		}
		grant, key, why := f.admit(m)
		if why == "" && inShard[grant.Shard] >= trustee.MaxGrantsPerShard {
			why = crowded
		}
		if why != "" || p.unenforceable != "" {
			p.withheld[why] = append(p.withheld[why], m.Name)
			// Trustee may have the last copy of a lost key.
			absent[path], kept[path] = true, kept[path] || (why == keyUnknown && m.Status.Key != nil)
			continue
		}
		inShard[grant.Shard]++
		p.content.Grants, p.content.Keys[path], kept[path] = append(p.content.Grants, grant), key, true
	}
	// Machines may share an id, and one that has no key takes nothing from one that has.
	for path := range absent {
		if !kept[path] {
			p.content.Absent = append(p.content.Absent, path)
		}
	}
}

// facts are what a Machine is judged by.
type facts struct {
	grants map[claim]trustee.Grant
	// resources holds each Secret's disk key, unparsed.
	resources map[string][]byte
	waiveLog  bool
	banned    sets.Set[v1alpha1.Fingerprint]
}

// admit asks what the built-in broker would ask of a node that sends no event log.
func (f facts) admit(m *v1alpha1.Machine) (grant trustee.Grant, key kbs.DiskKey, why obstacle) {
	key, err := kbs.ParseDiskKey(f.resources[m.KeySecret()])
	if err != nil || m.Status.Key == nil || m.Status.Key.Checksum != key.Checksum() {
		return grant, key, keyUnknown
	}
	b, registered := m.Status.Binding, false
	if b != nil && kube.Admit(m, b.Fingerprint, true) == kube.Admitted && !f.banned.Has(b.EK) {
		grant, registered = f.grants[claim{m.Spec.ID, b.Fingerprint}]
	}
	switch {
	case fleet.VTPMOf(m).Held:
		why = hasVTPM
	case !registered:
		why = noAK
	case bootpolicy.HistoryOf(m).Logged && !f.waiveLog:
		why = needsLog
	}
	return grant, key, why
}
