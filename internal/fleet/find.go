package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
)

// FindCluster reads the active cluster object, which must exist.
func FindCluster(ctx context.Context, c *kube.Client) (*kube.Cluster, error) {
	active, err := ReadCluster(ctx, c.ListHere)
	if err == nil && active == nil {
		err = fmt.Errorf("the namespace %s has no TrustedExecutionCluster; -n names another", c.Namespace)
	}
	return active, err
}

// ObjectName reads NAME, or KIND/NAME as kubectl prints it.
func ObjectName(typed string) string {
	return strings.ToLower(strings.TrimSpace(typed[strings.LastIndex(typed, "/")+1:]))
}

// FindMachine reads a Machine by its name, as kubectl prints it, by its id, or by what is known of its host.
func FindMachine(ctx context.Context, c *kube.Client, typed string) (*v1alpha1.Machine, error) {
	name, m := ObjectName(typed), &v1alpha1.Machine{}
	for _, candidate := range []string{name, v1alpha1.MachineName(name)} {
		if !ValidID(candidate) {
			continue
		} else if err := c.Get(ctx, c.Key(candidate), m); !apierrors.IsNotFound(err) {
			return m, err
		}
	}
	var all v1alpha1.MachineList
	if err := c.ListHere(ctx, &all); err != nil {
		return nil, err
	}
	m, err := Pick(kube.Pointers(all.Items), typed)
	if m == nil && err == nil {
		err = fmt.Errorf("the namespace %s has no Machine %q; \"kubectl get tecm -o wide\" lists them", c.Namespace, strings.TrimSpace(typed))
	}
	return m, err
}

// Pick gives the Machine that a person means, or nil. The list may have one several times. A node can claim to be any host, so a name or an
// id comes first, and a claim counts only if no other Machine makes it.
func Pick(machines []*v1alpha1.Machine, typed string) (found *v1alpha1.Machine, _ error) {
	var claimants []string
	for _, m := range machines {
		if name := ObjectName(typed); m.Name == name || m.Spec.ID == name {
			return m, nil
		} else if m.Answers(typed) && !slices.ContainsFunc(claimants, func(title string) bool { return strings.HasPrefix(title+" ", m.Name+" ") }) {
			found, claimants = m, append(claimants, m.Title())
		}
	}
	if len(claimants) > 1 {
		const named = 5
		return nil, fmt.Errorf("%q may be any of %s; give the Machine's name", strings.TrimSpace(typed), text.Some(claimants, named))
	}
	return found, nil
}

// FindLastBoot is FindMachine for one that must have a boot on record.
func FindLastBoot(ctx context.Context, c *kube.Client, typed string) (*v1alpha1.Machine, *v1alpha1.BootRecord, error) {
	m, err := FindMachine(ctx, c, typed)
	if err != nil {
		return nil, nil, err
	} else if m.Status.LastBoot != nil {
		return m, m.Status.LastBoot, nil
	} else if last := kube.FindCondition(m.Status.Conditions, v1alpha1.Attested); last != nil {
		return nil, nil, fmt.Errorf("%s has no boot on record; its last outcome was %s: %s", m.Name, last.Reason, last.Message)
	}
	return nil, nil, fmt.Errorf("%s has not attested yet", m.Name)
}

// NameOf is Pick's Machine's name or, if there is none, what was typed, as a name.
func NameOf(machines []*v1alpha1.Machine, typed string) (string, error) {
	m, err := Pick(machines, typed)
	if m == nil || err != nil {
		return ObjectName(typed), err
	}
	return m.Name, nil
}
