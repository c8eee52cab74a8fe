package cli

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// activeCluster reads the cluster object that counts.
func activeCluster(ctx context.Context, c *kube.Client) (*kube.Cluster, error) {
	var list v1alpha1.TrustedExecutionClusterList
	if err := c.List(ctx, &list, client.InNamespace(c.Namespace)); err != nil {
		return nil, err
	}
	if active := kube.Active(list.Items); active != nil {
		return active, nil
	}
	return nil, fmt.Errorf("the namespace %s has no TrustedExecutionCluster; -n names another", c.Namespace)
}

// findMachine reads a Machine by its name, as kubectl prints it, or by its id.
func findMachine(ctx context.Context, c *kube.Client, typed string) (*v1alpha1.Machine, error) {
	name := strings.ToLower(strings.TrimSpace(typed[strings.LastIndex(typed, "/")+1:]))
	m := &v1alpha1.Machine{}
	for _, candidate := range []string{name, v1alpha1.MachineName(name)} {
		if err := c.Get(ctx, c.Key(candidate), m); !apierrors.IsNotFound(err) {
			return m, err
		}
	}
	return nil, fmt.Errorf("the namespace %s has no Machine %q; \"kubectl get tecm\" lists them", c.Namespace, name)
}

// lastBoot is the boot on a Machine's record.
func lastBoot(m *v1alpha1.Machine) (*v1alpha1.BootRecord, error) {
	switch c := kube.FindCondition(m.Status.Conditions, v1alpha1.Attested); {
	case m.Status.LastBoot != nil:
		return m.Status.LastBoot, nil
	case c != nil:
		return nil, fmt.Errorf("%s has no boot on record; its last outcome was %s: %s", m.Name, c.Reason, c.Message)
	}
	return nil, fmt.Errorf("%s has not attested yet", m.Name)
}
