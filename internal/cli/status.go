package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// objects is everything of our kinds in a namespace.
type objects struct {
	// cluster is the active one, or nil.
	cluster  *kube.Cluster
	images   []v1alpha1.ApprovedImage
	machines []v1alpha1.Machine
	keys     []v1alpha1.AttestationKey
}

func readFleet(ctx context.Context, c *kube.Client) (objects, error) {
	var clusters v1alpha1.TrustedExecutionClusterList
	var images v1alpha1.ApprovedImageList
	var machines v1alpha1.MachineList
	var keys v1alpha1.AttestationKeyList
	for _, list := range []client.ObjectList{&clusters, &images, &machines, &keys} {
		if err := c.List(ctx, list, client.InNamespace(c.Namespace)); err != nil {
			return objects{}, err
		}
	}
	return objects{kube.Active(clusters.Items), images.Items, machines.Items, keys.Items}, nil
}

// status is the output of tec status.
type status struct {
	Namespace string `json:"namespace"`
	Cluster   string `json:"cluster"`
	// Problems is empty when the installation is healthy.
	Problems  []string                   `json:"problems"`
	Workloads []workload                 `json:"workloads"`
	Nodes     map[fleet.MachineState]int `json:"nodes"`
	Images    []imageStatus              `json:"images"`
	Refused   []finding                  `json:"refused"`
	// Keyless are the Machines whose disk key is lost or cannot be made.
	Keyless     []finding `json:"keyless"`
	WaitingKeys []finding `json:"waitingKeys"`
	NotHardened []string  `json:"notHardened"`
	// Rotating are the Machines that have not confirmed their new key.
	Rotating []finding    `json:"rotating"`
	Backup   backupStatus `json:"backup"`
}

type workload struct {
	Name     string `json:"name"`
	Ready    int32  `json:"ready"`
	Replicas int32  `json:"replicas"`
}

type imageStatus struct {
	finding
	Image string           `json:"image"`
	State fleet.ImageState `json:"state"`
	// Nodes last got their key with its kernel or its loaders.
	Nodes int `json:"nodes"`
}

// finding is one object's condition.
type finding struct {
	Name string `json:"name"`
	outcome
}

func findingOf(name string, conditions []metav1.Condition, kind v1alpha1.ConditionType) (f finding, bad bool) {
	c := kube.FindCondition(conditions, kind)
	if c == nil {
		return finding{Name: name}, false
	}
	return finding{name, outcome{c.Reason, c.Message}}, c.Status != metav1.ConditionTrue
}

func statusCommand() *cobra.Command {
	var where clusterFlags
	var bundle string
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the fleet on one screen",
		Long: "Show the installation's health, the images with their node counts, the nodes\n" +
			"that were refused, and what is not hardened. -o json lists every node that the\n" +
			"screen leaves out.",
		Example: "  tec status\n  tec status --bundle support.tar.gz",
		Args:    cobra.NoArgs,
	}
	where.add(cmd)
	format := addOutput(cmd)
	cmd.Flags().StringVar(&bundle, "bundle", "", "also write objects, events and logs, with no secret in them, to this tar.gz `file`")
	cmd.RunE = work(func(cmd *cobra.Command, _ []string) error {
		c, err := where.client()
		if err != nil {
			return err
		}
		s, err := readStatus(cmd.Context(), c)
		if err == nil {
			err = printResult(cmd, format, s, s.print)
		}
		if bundle != "" {
			// It is wanted most when something is broken.
			err = errors.Join(err, writeBundle(cmd, &where, bundle, s))
		}
		return err
	})
	return cmd
}

func readStatus(ctx context.Context, c *kube.Client) (status, error) {
	s := status{
		Namespace: c.Namespace, Problems: []string{}, Workloads: []workload{}, Nodes: map[fleet.MachineState]int{}, Images: []imageStatus{},
		Refused: []finding{}, Keyless: []finding{}, WaitingKeys: []finding{}, NotHardened: []string{},
	}
	all, err := readFleet(ctx, c)
	if err != nil {
		return s, err
	}
	s.addCluster(all.cluster)
	var deployments appsv1.DeploymentList
	if err := c.List(ctx, &deployments, client.InNamespace(c.Namespace)); err != nil {
		s.Problems = append(s.Problems, "The Deployments cannot be read: "+err.Error())
	}
	s.addWorkloads(deployments.Items)
	s.addFleet(all)
	s.addKeys(all)
	return s, nil
}

func (s *status) addCluster(cluster *kube.Cluster) {
	if cluster == nil {
		s.Problems = append(s.Problems, "There is no TrustedExecutionCluster in this namespace, so no node can get its key; -n names another namespace.")
		return
	}
	if s.Cluster = cluster.Name; len(cluster.Status.Conditions) == 0 {
		s.Problems = append(s.Problems, "No operator has looked at the cluster object yet.")
	}
	for _, c := range cluster.Status.Conditions {
		switch {
		case c.Status == metav1.ConditionTrue:
		case c.Type == string(v1alpha1.Hardened):
			_, list, _ := strings.Cut(strings.TrimSuffix(c.Message, "."), ": ")
			s.NotHardened = strings.Split(list, "; ")
		default:
			s.Problems = append(s.Problems, c.Reason+": "+c.Message)
		}
	}
}

func (s *status) addWorkloads(deployments []appsv1.Deployment) {
	for _, d := range deployments {
		if d.Name != component.OperatorName && !slices.ContainsFunc(component.Servers, func(c *component.Server) bool { return c.Deployment == d.Name }) {
			continue
		}
		w := workload{d.Name, d.Status.ReadyReplicas, *cmp.Or(d.Spec.Replicas, new(int32(1)))}
		if s.Workloads = append(s.Workloads, w); w.Ready < max(w.Replicas, 1) {
			s.Problems = append(s.Problems, fmt.Sprintf("%s has %d of %d pods ready.", w.Name, w.Ready, w.Replicas))
		}
	}
}

func (s *status) addFleet(all objects) {
	for _, state := range fleet.MachineStates {
		s.Nodes[state] = 0
	}
	users := map[string]int{}
	for _, m := range all.machines {
		s.Nodes[fleet.StateOfMachine(&m)]++
		users[m.Status.Image]++
		users[m.Status.LoaderImage]++
		if f, bad := findingOf(m.Name, m.Status.Conditions, v1alpha1.Attested); bad {
			s.Refused = append(s.Refused, f)
		}
		if f, bad := findingOf(m.Name, m.Status.Conditions, v1alpha1.KeyReady); bad {
			s.Keyless = append(s.Keyless, f)
		}
	}
	if len(s.Keyless) > 0 {
		s.Problems = append(s.Problems, "There is no disk key for "+count(len(s.Keyless), "Machine")+".")
	}
	for _, img := range all.images {
		f, _ := findingOf(img.Name, img.Status.Conditions, v1alpha1.Committed)
		s.Images = append(s.Images, imageStatus{f, img.Spec.Image, fleet.StateOfImage(&img), users[img.Name]})
	}
	if !slices.ContainsFunc(all.images, func(a v1alpha1.ApprovedImage) bool { return a.Approves() }) {
		s.Problems = append(s.Problems, "No image is approved, so no node can boot; see \"tec approve\".")
	}
	for _, key := range all.keys {
		if f, bad := findingOf(key.Name, key.Status.Conditions, v1alpha1.Approved); bad {
			s.WaitingKeys = append(s.WaitingKeys, f)
		}
	}
}
