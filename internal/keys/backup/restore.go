package backup

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/image/signature"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/install/settings"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// Action is what a restore does about one object.
type Action string

// The actions.
const (
	Create Action = "create"
	// Complete fills in what an object lacks, as after a restore that was cut short.
	Complete Action = "complete"
	// Keep leaves an object that is there already.
	Keep Action = "keep"
	// Conflict leaves something that contradicts the backup.
	Conflict Action = "conflict"
)

// Step is one object's part in a restore.
type Step struct {
	Action Action `json:"action"`
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Detail string `json:"detail,omitempty"`

	write func(context.Context) error
	// node names the Machine that it is a part of, if any.
	node string
}

// parallelNodes hides the API server's latency.
const parallelNodes = 16

// Run does the steps in order, but for those of different nodes, which go side by side.
func Run(ctx context.Context, steps []Step) error {
	nodes := &errgroup.Group{}
	nodes.SetLimit(parallelNodes)
	var failed atomic.Bool
	for len(steps) > 0 && !failed.Load() {
		n := 1
		for n < len(steps) && steps[n].node == steps[0].node {
			n++
		}
		part := steps[:n]
		if steps = steps[n:]; part[0].node != "" {
			nodes.Go(func() error {
				err := runInOrder(ctx, part)
				failed.CompareAndSwap(false, err != nil)
				return err
			})
		} else if err := nodes.Wait(); err != nil {
			return err
		} else if err := runInOrder(ctx, part); err != nil {
			return err
		}
	}
	return nodes.Wait()
}

func runInOrder(ctx context.Context, steps []Step) error {
	for _, s := range steps {
		if s.write == nil {
			continue
		} else if err := s.write(ctx); err != nil {
			return fmt.Errorf("restoring the %s %s: %w", s.Kind, s.Name, err)
		}
	}
	return nil
}

type planner struct {
	client *kube.Client
	steps  []Step
	// node is the Machine that is being planned. going is true once something stands in the way
	// that is about to be deleted.
	node  string
	going bool
	// These are what the namespace holds now.
	secrets  map[string]*corev1.Secret
	machines map[string]*v1alpha1.Machine
	keys     map[string]*v1alpha1.AttestationKey
	holders  map[string]*v1alpha1.Machine
}

// Plan works out a restore, and writes nothing. The steps must run in order. The operator
// makes whatever it finds missing, so each key comes before its Machine, and the CA before
// the cluster object. That comes last, so no broker answers from half a fleet. Nothing is
// given an owner: the operator adopts it all.
func (b *Backup) Plan(ctx context.Context, c *kube.Client) ([]Step, error) {
	for deadline := time.Now().Add(deletionWait); ; time.Sleep(time.Second) {
		p, err := b.plan(ctx, c)
		if err != nil {
			return nil, err
		} else if !p.going || time.Now().After(deadline) {
			return p.steps, nil
		}
	}
}

// deletionWait lets the operator and the garbage collector finish with what has just been deleted.
const deletionWait = 15 * time.Second

func (b *Backup) plan(ctx context.Context, c *kube.Client) (*planner, error) {
	now, err := list(ctx, paged(c))
	if err != nil {
		return nil, err
	}
	if now.Cluster != nil && now.Cluster.DeletionTimestamp != nil {
		return nil, fmt.Errorf("the cluster object %s is being deleted, and would take the keys with it; wait until it has gone", now.Cluster.Name)
	}
	p := &planner{
		client: c, secrets: index(now.Secrets), machines: index(now.Machines), keys: index(now.AttestationKeys),
		holders: map[string]*v1alpha1.Machine{},
	}
	for _, m := range now.Machines {
		if m.Status.Key != nil {
			p.holders[m.Spec.ID] = m
		}
	}
	owners, keysOf := b.owners(), map[string][]*corev1.Secret{}
	for _, s := range b.Secrets {
		if m := owners[s.Name]; m != nil {
			keysOf[m.Name] = append(keysOf[m.Name], s)
		} else if kube.RoleOf(s) != v1alpha1.RoleDiskKey || len(s.OwnerReferences) == 0 { // else its Machine had just been deleted
			p.secret(s)
		}
	}
	aks := keysByMachine(b.AttestationKeys)
	for _, m := range b.Machines {
		p.node = m.Name
		p.machine(m, keysOf[m.Name], aks[m.Spec.ID])
		delete(aks, m.Spec.ID)
	}
	p.node = ""
	for _, id := range slices.Sorted(maps.Keys(aks)) {
		p.attestationKeys(aks[id])
	}
	// After the Machines, since a source deletes the images that none of those needs.
	images := index(now.Images)
	for _, image := range b.Images {
		p.image(image, images[image.Name], now.Cluster)
	}
	sources := index(now.Sources)
	for _, source := range b.Sources {
		p.source(source, sources[source.Name])
	}
	p.cluster(b, now)
	return p, nil
}

func (p *planner) add(action Action, obj client.Object, detail string, write func(context.Context) error) {
	p.steps = append(p.steps, Step{action, kube.KindOf(obj), obj.GetName(), detail, write, p.node})
}

// create makes the object, and then writes what a create cannot, unless then is nil.
func (p *planner) create(obj client.Object, detail string, then func(context.Context) error) {
	p.add(Create, obj, detail, func(ctx context.Context) error {
		if err := p.client.Create(ctx, obj); err != nil || then == nil {
			return err
		}
		return then(ctx)
	})
}

// meta is an object's metadata without what tied it to its old cluster.
func (p *planner) meta(old metav1.ObjectMeta) metav1.ObjectMeta {
	m := metav1.ObjectMeta{Name: old.Name, Namespace: p.client.Namespace, Labels: maps.Clone(old.Labels), Annotations: maps.Clone(old.Annotations)}
	delete(m.Labels, v1alpha1.PendingLabel)
	v1alpha1.SetAdoptedBy(&m, "")
	delete(m.Annotations, v1alpha1.ConfirmDeleteAnnotation)
	return m
}

func (p *planner) secret(s *corev1.Secret) {
	switch have := p.secrets[s.Name]; {
	case have == nil:
		p.create(&corev1.Secret{ObjectMeta: p.meta(s.ObjectMeta), Type: s.Type, Immutable: s.Immutable, Data: s.Data}, "", nil)
	case checksum(have) != checksum(s):
		p.add(Conflict, s, "it holds a different key", nil)
	case checksum(s) != "" || equality.Semantic.DeepEqual(have.Data, s.Data):
		p.add(Keep, s, "", nil)
	case s.Name == component.CASecret:
		p.add(Conflict, s, "it holds a different CA, which the restored nodes do not trust", nil)
	case s.Name == component.SignerSecret:
		p.add(Keep, s, "this cluster signs its backups as "+string(SignerIn(have))+", so name that beside your identity too", nil)
	default:
		p.add(Keep, s, "it differs from the backup's", nil)
	}
}

// image restores the measurements too, so that no registry is needed. cluster is the one that is there, or nil.
func (p *planner) image(image, have *v1alpha1.ApprovedImage, cluster *kube.Cluster) {
	if image = image.DeepCopy(); cluster != nil {
		image.Status.Signature = signature.For(cluster.Spec.Signatures, image.Spec.Image).Arriving(image.Status.Signature)
	}
	measure := func(ctx context.Context) error {
		if image.Status.Measurements == nil && image.Status.Signature == nil {
			return nil
		}
		return kube.ApplyStatus(ctx, p.client, kube.OperatorManager, &v1alpha1.ApprovedImage{ObjectMeta: p.meta(image.ObjectMeta)}, image.Status)
	}
	switch {
	case have == nil:
		p.create(&v1alpha1.ApprovedImage{ObjectMeta: p.meta(image.ObjectMeta), Spec: image.Spec}, "", measure)
	case have.Spec.Image != image.Spec.Image:
		p.add(Conflict, image, "it approves another image than "+image.Spec.Image, nil)
	case !have.Approves() && image.Approves() && have.DeletionTimestamp == nil && image.Status.Standing == "",
		have.Status.Measurements == nil && image.Status.Measurements != nil:
		p.add(Complete, image, "its measurements", measure)
	default:
		p.add(Keep, image, "", nil)
	}
}

// source restores the status too, which keeps it from approving an image that was older or revoked.
func (p *planner) source(source, have *v1alpha1.ImageSource) {
	remember := func(ctx context.Context) error {
		return kube.ApplyStatus(ctx, p.client, kube.OperatorManager, &v1alpha1.ImageSource{ObjectMeta: p.meta(source.ObjectMeta)}, source.Status)
	}
	switch {
	case have == nil:
		p.create(&v1alpha1.ImageSource{ObjectMeta: p.meta(source.ObjectMeta), Spec: source.Spec}, "", remember)
	case !sets.New(have.Status.Approved...).HasAll(source.Status.Approved...) && len(have.Status.Approved) <= 1: // it has been made anew, as from git
		p.add(Complete, source, "what it has approved", remember)
	default:
		p.add(Keep, source, "", nil)
	}
}

func (p *planner) attestationKeys(aks []*v1alpha1.AttestationKey) {
	for _, ak := range aks {
		if p.keys[ak.Name] != nil {
			p.add(Keep, ak, "", nil)
		} else {
			created := &v1alpha1.AttestationKey{ObjectMeta: p.meta(ak.ObjectMeta), Spec: ak.Spec}
			created.Spec.Claim = "" // in format 1, as a Machine is
			created.SetClaim(ak.Claim())
			p.create(created, "", nil)
		}
	}
}

func (p *planner) cluster(b *Backup, now fleet.Objects) {
	if b.Cluster == nil {
		return
	}
	// The API refuses some values that an earlier release stored.
	spec, faults := settings.Usable(b.Cluster.Spec)
	ban := func(ctx context.Context) error { return fleet.SetBans(ctx, p.client, b.Cluster.Status.BannedEKs, nil) }
	switch {
	case now.Cluster == nil:
		c, detail := &kube.Cluster{ObjectMeta: p.meta(b.Cluster.ObjectMeta), Spec: spec}, ""
		if b.annotate(c); len(faults) > 0 {
			detail = "without what cannot work, so check these settings: " + strings.Join(faults, "; ")
		}
		p.create(c, detail, ban)
	case !sets.New(now.Cluster.Status.BannedEKs...).HasAll(b.Cluster.Status.BannedEKs...):
		p.add(Complete, now.Cluster, "its bans", ban)
	case equality.Semantic.DeepEqual(now.Cluster.Spec, b.Cluster.Spec), equality.Semantic.DeepEqual(now.Cluster.Spec, spec):
		p.add(Keep, now.Cluster, "", nil)
	default:
		p.add(Keep, now.Cluster, "its spec differs from the backup's; check its addresses and its boot policy", nil)
	}
}
