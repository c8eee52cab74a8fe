package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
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

// objectName reads NAME, or KIND/NAME as kubectl prints it.
func objectName(typed string) string {
	return strings.ToLower(strings.TrimSpace(typed[strings.LastIndex(typed, "/")+1:]))
}

// complete offers the names of one kind to a shell.
func (f *clusterFlags) complete(kind string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		var list metav1.PartialObjectMetadataList
		list.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(kind + "List"))
		if c, err := f.client(); err == nil && c.List(cmd.Context(), &list, client.InNamespace(c.Namespace)) == nil {
			for _, item := range list.Items {
				names = append(names, item.Name)
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// findMachine reads a Machine by its name, as kubectl prints it, or by its id.
func findMachine(ctx context.Context, c *kube.Client, typed string) (*v1alpha1.Machine, error) {
	name := objectName(typed)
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

// editCluster changes the active cluster object's spec, again if another write comes first.
func editCluster(ctx context.Context, c *kube.Client, change func(*v1alpha1.TrustedExecutionClusterSpec) error) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		cluster, err := activeCluster(ctx, c)
		if err != nil {
			return err
		}
		changed := cluster.DeepCopy()
		if err := change(&changed.Spec); err != nil {
			return err
		}
		return c.Patch(ctx, changed, client.MergeFromWithOptions(cluster, client.MergeFromWithOptimisticLock{}))
	})
}
