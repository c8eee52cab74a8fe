package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/kube"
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
	var names, liveNames []string
	var live []*v1alpha1.Machine
	for _, one := range typed {
		name := fleet.ObjectName(one)
		i := slices.IndexFunc(machines.Items, func(m v1alpha1.Machine) bool { return m.Name == name || m.Spec.ID == name })
		if names = append(names, name); i >= 0 && !onlyRetained {
			live, liveNames = append(live, &machines.Items[i]), append(liveNames, machines.Items[i].Name)
		} else if len(keysOf(retained, []string{name})) == 0 {
			return nil, fmt.Errorf("the namespace %s has no such key of %q; \"tec status\" lists those that are retained", c.Namespace, name)
		}
	}
	what := text.Count(len(keysOf(retained, names)), "retained key")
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
		for _, r := range keysOf(retained, names) {
			if err := r.Erase(ctx, c); err != nil {
				return err
			}
		}
		return nil
	}
	return change, nil
}

// keysOf picks the retained disk keys of these Machines or, with none, all.
func keysOf(retained []keys.Retained, machines []string) []keys.Retained {
	return slices.DeleteFunc(slices.Clone(retained), func(r keys.Retained) bool {
		return keys.In(r.Secret).Checksum() == "" || (len(machines) > 0 && !slices.ContainsFunc(machines, r.Of))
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
