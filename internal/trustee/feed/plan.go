package feed

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/trustee"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// crowded is the one reason to withhold a key that is Trustee's own.
const crowded v1alpha1.Reason = "Crowded"

// remedies say what to do about Machines whose keys are withheld.
var remedies = map[v1alpha1.Reason]string{
	v1alpha1.ReasonAKNotApproved:    "No approved attestation key identifies these, so bind one, or run \"tec approve --machine\"",
	v1alpha1.ReasonKeyUnavailable:   "These have no usable disk key, as their KeyReady condition explains",
	v1alpha1.ReasonEventLogRequired: `These must send an event log, which Trustee does not read, so set spec.trusteeWaivesEventLog or run "tec reset --event-log" on them`,
	v1alpha1.ReasonVTPMRequired:     "These are bound to a confidential VM's vTPM, which only the built-in broker checks, so use that",
	crowded:                         "The attestation keys of these are too like those of hundreds of others, so look for Machines that are not yours",
}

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
	withheld  map[v1alpha1.Reason][]string
	// unenforceable says why every key is withheld, if so.
	unenforceable string
}

func newPlan() *plan {
	p := &plan{
		content: trustee.Content{Keys: map[string]kbs.DiskKey{}},
		going:   map[types.UID]string{}, machineAt: map[string]string{}, withheld: map[v1alpha1.Reason][]string{},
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
	// Secrets first: if an AttestationKey's is going, the later lists show why.
	secrets, err := keys.List(ctx, p.Peek)
	if err != nil {
		return nil, err
	}
	all, err := fleet.Read(ctx, p.Peek)
	if err != nil {
		return nil, err
	}
	next, f := newPlan(), facts{grants: pl.grants(all.AttestationKeys, all.Machines), secrets: secrets}
	// With no cluster object there are no rules to judge by, so nothing is approved.
	if c != nil {
		next.content.Boots, next.unenforceable = pl.approved(c, all.Images), release.BeyondTrustee(c.Spec.BootPolicy)
		f.waiveLog, f.banned, next.generation = c.Spec.TrusteeWaivesEventLog, binding.ListOf(c.Enrollment().BannedEKs), c.Generation
	}
	for _, image := range all.Images {
		next.noteGoing(image, "")
	}
	for _, secret := range secrets {
		next.noteGoing(secret, "")
	}
	if auth := secrets[trustee.AuthSecret]; auth != nil {
		if key, err := trustee.ParseAdminKey(auth.Data[trustee.AdminKeyField]); err == nil {
			next.key = &key
		}
	}
	next.addMachines(all.Machines, f)
	return next, nil
}

func (pl *planner) approved(c *kube.Cluster, images []*v1alpha1.ApprovedImage) trustee.Boots {
	if inputs := fmt.Sprint(c.UID, "/", c.Generation, kube.Versions(images)); inputs != pl.bootsFor {
		pl.bootsFor, pl.boots = inputs, trustee.NewBoots(bootpolicy.Of(images, c.Spec.BootPolicy))
	}
	return pl.boots
}

// grants holds what each AttestationKey would have if its Machine were bound to it.
func (pl *planner) grants(aks []*v1alpha1.AttestationKey, machines []*v1alpha1.Machine) map[claim]trustee.Grant {
	rotated := map[string]string{}
	for i := range machines {
		if m := machines[i]; m.Status.Key != nil && m.Status.Key.Generation > 0 {
			rotated[m.Spec.ID] = keyPath(m)
		}
	}
	parsed, grants := make(map[granted]registration, len(aks)), make(map[claim]trustee.Grant, len(aks))
	for i := range aks {
		id := aks[i].Spec.MachineID()
		spec := granted{aks[i].Spec.PublicKey, id, cmp.Or(rotated[id], kbs.ResourcePath(id))}
		r, known := pl.parsed[spec]
		if !known {
			if key, err := evidence.AKOf(aks[i]); err == nil {
				r = registration{claim{id, key.Fingerprint()}, trustee.NewGrant(key, spec.path)}
			}
		}
		if parsed[spec] = r; r.key != "" && aks[i].Grants() {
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

func (p *plan) addMachines(machines []*v1alpha1.Machine, f facts) {
	slices.SortFunc(machines, v1alpha1.Older)
	inShard, absent, kept := map[trustee.Shard]int{}, map[string]bool{}, map[string]bool{}
	for _, m := range machines {
		path := keyPath(m)
		going := p.noteGoing(m, path)
		var grant trustee.Grant
		stored := release.Machine{Machine: m, Stored: f.secrets.Current(m)}
		if m.Status.Binding != nil {
			grant, stored.Registered = f.grants[claim{m.Spec.ID, m.Status.Binding.Fingerprint}]
		}
		why := release.ForTrustee(stored, f.banned, f.waiveLog)
		// A pending Machine waits until the AttestationKey controller has removed that label, so that it cannot
		// expire.
		if !fleet.ValidID(m.Spec.ID) || (why == release.ReasonStillPending && !going) {
			continue
		}
		p.machineAt[path] = cmp.Or(p.machineAt[path], m.Name)
		if key := m.Status.Key; key != nil && key.Generation > 0 {
			// A record of format 1 names no key that it replaces.
			absent[kbs.KeyPath(m.Spec.ID, int32(key.Replaces))], absent[kbs.KeyPath(m.Spec.ID, int32(key.Generation-1))] = true, true
		}
		if going {
			absent[path] = true
			continue
		}
		if why == "" && inShard[grant.Shard] >= trustee.MaxGrantsPerShard {
			why = crowded
		}
		if why != "" || p.unenforceable != "" {
			p.withheld[why] = append(p.withheld[why], m.Name)
			// Trustee may have the last copy of a lost key.
			absent[path], kept[path] = true, kept[path] || (why == v1alpha1.ReasonKeyUnavailable && m.Status.Key != nil)
			continue
		}
		inShard[grant.Shard]++
		p.content.Grants, p.content.Keys[path], kept[path] = append(p.content.Grants, grant), stored.Stored, true
	}
	// Machines may share an id, and one that has no key takes nothing from one that has.
	for path := range absent {
		if !kept[path] {
			p.content.Absent = append(p.content.Absent, path)
		}
	}
}

// facts are what package release asks about a Machine.
type facts struct {
	grants   map[claim]trustee.Grant
	secrets  keys.Secrets
	waiveLog bool
	banned   binding.List
}
