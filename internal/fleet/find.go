package fleet

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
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

// FindMachine reads a Machine by its name, as kubectl prints it, or by its id.
func FindMachine(ctx context.Context, c *kube.Client, typed string) (*v1alpha1.Machine, error) {
	name, m := ObjectName(typed), &v1alpha1.Machine{}
	for _, candidate := range []string{name, v1alpha1.MachineName(name)} {
		if err := c.Get(ctx, c.Key(candidate), m); !apierrors.IsNotFound(err) {
			return m, err
		}
	}
	return nil, fmt.Errorf("the namespace %s has no Machine %q; \"kubectl get tecm\" lists them", c.Namespace, name)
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
