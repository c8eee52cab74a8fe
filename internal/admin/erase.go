package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/report"
	"github.com/tecoperator/tec-operator/internal/text"
)

// eraseTimeout is for the operator, which first has every Trustee drop the key.
const eraseTimeout = 2 * time.Minute

const stillOpens = "backups from before, a standby's live snapshot and the disk's own recovery copy still open the disk; " +
	`to end that, delete those backups, run "tec prune", and wipe the disk's header with "cryptsetup erase"`

// Erase destroys every key of the named Machines, and deletes those that exist. With onlyRetained
// it destroys just the keys that are retained: of the named Machines or, with none, of all.
func Erase(ctx context.Context, c *kube.Client, typed []string, onlyRetained bool) (*Change, error) {
	retained, err := keys.ListRetained(ctx, c.ListHere)
	var machines v1alpha1.MachineList
	if err = errors.Join(err, c.ListHere(ctx, &machines)); err != nil {
		return nil, err
	}
	exists, kept := map[string]*v1alpha1.Machine{}, sets.New[string]()
	for _, m := range kube.Pointers(machines.Items) {
		exists[m.Name], exists[m.Spec.ID] = m, m
	}
	known := kube.Pointers(machines.Items)
	for _, r := range keysOf(retained, nil, nil) {
		m := cmp.Or(r.Machine, &v1alpha1.Machine{})
		known = append(known, m)
		kept.Insert(m.Name, m.Spec.ID)
	}
	names := sets.New[string]()
	var liveNames, losers []string
	var live []*v1alpha1.Machine
	for _, one := range typed {
		name, err := fleet.NameOf(known, one)
		if err != nil {
			return nil, err
		}
		if names.Insert(name); exists[name] != nil && !onlyRetained {
			live, liveNames = append(live, exists[name]), append(liveNames, exists[name].Title())
		} else if name == "" || !kept.Has(name) {
			return nil, fmt.Errorf("the namespace %s has no such key of %q; \"tec status\" lists those that are retained", c.Namespace, name)
		}
	}
	if !onlyRetained {
		clear(exists)
	}
	for _, r := range keysOf(retained, names, exists) {
		losers = append(losers, cmp.Or(r.Machine, &v1alpha1.Machine{ObjectMeta: r.Secret.ObjectMeta}).Name)
	}
	what := text.Count(len(losers), "retained key")
	if slices.Sort(losers); len(losers) > 0 {
		what += " (of " + text.Some(slices.Compact(losers), 20) + ")"
	}
	if len(live) > 0 {
		what = "the keys of " + text.Some(liveNames, 20) + ", which would stop booting, and " + what
	}
	change := &Change{Question: "Erase " + what + ", for good?", Result: "The cluster no longer has " + what + ".", Note: stillOpens}
	change.Apply = func(ctx context.Context) error {
		for _, m := range live {
			if err := remove(ctx, c, m); err != nil {
				return err
			}
		}
		if len(live) > 0 {
			if retained, err = keys.ListRetained(ctx, c.ListHere); err != nil {
				return err
			}
		}
		for _, r := range keysOf(retained, names, exists) {
			if err := r.Erase(ctx, c); err != nil {
				return err
			}
		}
		return nil
	}
	return change, nil
}

// keysOf picks the retained disk keys of the Machines with these names or ids or, with none, all.
// It leaves a key that one of the staying Machines has lost, as this may be its only copy.
func keysOf(retained []keys.Retained, machines sets.Set[string], staying map[string]*v1alpha1.Machine) []keys.Retained {
	return slices.DeleteFunc(slices.Clone(retained), func(r keys.Retained) bool {
		m := cmp.Or(r.Machine, &v1alpha1.Machine{})
		needed := staying[m.Name] != nil && report.KeyLost(staying[m.Name]) && keys.OnRecord(staying[m.Name], r.Secret)
		return needed || keys.In(r.Secret).Checksum() == "" || (machines.Len() > 0 && !machines.HasAny(m.Name, m.Spec.ID))
	})
}

// remove deletes a Machine and its Secrets. Once they have gone, the operator has retained all that it will.
func remove(ctx context.Context, c *kube.Client, m *v1alpha1.Machine) error {
	if err := c.Delete(ctx, m, client.Preconditions{UID: &m.UID}); client.IgnoreNotFound(err) != nil {
		return err
	}
	err := wait.PollUntilContextTimeout(ctx, pollInterval, eraseTimeout, true, func(ctx context.Context) (bool, error) {
		if err := c.Get(ctx, c.Key(m.Name), &v1alpha1.Machine{}); !apierrors.IsNotFound(err) {
			return false, err
		}
		return keys.DeleteAll(ctx, c, m)
	})
	if wait.Interrupted(err) {
		return errors.New(m.Name + " is being deleted, and is not served, but its keys are not erased yet; check that the operator runs, and run this again")
	}
	return err
}
