// Package report tells an administrator how things stand: the status, a support bundle, and the
// explanation of a boot. It changes nothing, and takes each verdict from the packages under policy.
package report

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
)

// Status is the output of tec status.
type Status struct {
	Namespace string `json:"namespace"`
	Cluster   string `json:"cluster"`
	// Problems is empty when the installation is healthy.
	Problems  []string             `json:"problems"`
	Workloads []Workload           `json:"workloads"`
	Nodes     map[MachineState]int `json:"nodes"`
	Images    []Image              `json:"images"`
	Refused   []Finding            `json:"refused"`
	// Stranded are the Machines that have their key, and would be refused at their next boot.
	Stranded []Finding `json:"stranded"`
	// Unknown counts those for which that cannot be told.
	Unknown  int       `json:"unknown"`
	Standbys []Standby `json:"standbys"`
	// Keyless are the Machines whose disk key is lost or cannot be made.
	Keyless     []Finding `json:"keyless"`
	WaitingKeys []Finding `json:"waitingKeys"`
	NotHardened []string  `json:"notHardened"`
	// NotEnrolling says what keeps new nodes out. It is no problem for those that have enrolled.
	NotEnrolling string `json:"notEnrolling,omitempty"`
	// Rotating are the Machines that have not confirmed their new key.
	Rotating []Finding `json:"rotating"`
	Backup   Backup    `json:"backup"`
	// RetainedKeys counts the deleted and replaced keys. Retained lists them, for whoever may read Secrets.
	RetainedKeys int32      `json:"retainedKeys"`
	Retained     []Retained `json:"retained"`
}

// Workload is one of our Deployments.
type Workload struct {
	Name     string `json:"name"`
	Ready    int32  `json:"ready"`
	Replicas int32  `json:"replicas"`
}

// Image is an ApprovedImage.
type Image struct {
	Finding
	Image string     `json:"image"`
	State ImageState `json:"state"`
	// Nodes last got their key with its kernel or its loaders.
	Nodes int `json:"nodes"`
}

// Outcome is a condition's content.
type Outcome struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// Finding is one object's condition.
type Finding struct {
	Name string `json:"name"`
	// Hostname is a Machine's own claim.
	Hostname string `json:"hostname,omitempty"`
	Outcome
}

func findingOf(name string, conditions []metav1.Condition, kind v1alpha1.ConditionType) (f Finding, bad bool) {
	c := kube.FindCondition(conditions, kind)
	if c == nil {
		return Finding{Name: name}, false
	}
	return Finding{Name: name, Outcome: Outcome{c.Reason, c.Message}}, c.Status != metav1.ConditionTrue
}

// ReadStatus sums a namespace up. After an error it has what could be read.
func ReadStatus(ctx context.Context, c *kube.Client) (Status, error) {
	s := Status{
		Namespace: c.Namespace, Problems: []string{}, Workloads: []Workload{}, Nodes: map[MachineState]int{}, Images: []Image{},
		Refused: []Finding{}, Stranded: []Finding{}, Keyless: []Finding{}, WaitingKeys: []Finding{}, NotHardened: []string{},
	}
	all, err := fleet.Read(ctx, c.Stream)
	if err != nil {
		return s, err
	}
	s.addCluster(all.Cluster)
	var deployments appsv1.DeploymentList
	if err := c.ListHere(ctx, &deployments); err != nil {
		s.Problems = append(s.Problems, "The Deployments cannot be read: "+err.Error())
	}
	s.addWorkloads(deployments.Items)
	s.addFleet(all)
	sources, err := fleet.ReadSources(ctx, c.ListHere)
	if err != nil {
		s.Problems = append(s.Problems, "The ImageSources cannot be read: "+err.Error())
	}
	for _, source := range sources {
		if f, bad := findingOf(source.Name, source.Status.Conditions, v1alpha1.Ready); bad && f.Reason != string(v1alpha1.ReasonComputing) {
			s.Problems = append(s.Problems, "The source "+f.Name+" is not ready. "+f.Message)
		}
	}
	s.addStandbys(ctx, c, all)
	s.addKeys(all)
	s.addRetained(ctx, c, all)
	return s, nil
}

func (s *Status) addCluster(cluster *kube.Cluster) {
	if cluster == nil {
		s.Problems = append(s.Problems, "There is no TrustedExecutionCluster in this namespace, so no node can get its key; -n names another namespace.")
		return
	}
	if s.Cluster = cluster.Name; len(cluster.Status.Conditions) == 0 {
		s.Problems = append(s.Problems, "No operator has looked at the cluster object yet.")
	}
	for _, c := range cluster.Status.Conditions {
		switch {
		case c.Status == metav1.ConditionTrue, c.Type == string(v1alpha1.Ready): // its causes are listed
		case c.Type == string(v1alpha1.Enrolling):
			s.NotEnrolling = c.Message
		case c.Type == string(v1alpha1.Hardened):
			_, list, _ := strings.Cut(strings.TrimSuffix(c.Message, "."), ": ")
			s.NotHardened = strings.Split(list, "; ")
		default:
			s.Problems = append(s.Problems, c.Reason+": "+c.Message)
		}
	}
}

func (s *Status) addWorkloads(deployments []appsv1.Deployment) {
	for _, d := range deployments {
		if d.Name != component.OperatorName && !slices.ContainsFunc(component.Servers, func(c *component.Server) bool { return c.Deployment == d.Name }) {
			continue
		}
		w := Workload{d.Name, d.Status.ReadyReplicas, *cmp.Or(d.Spec.Replicas, new(int32(1)))}
		if s.Workloads = append(s.Workloads, w); w.Ready < max(w.Replicas, 1) {
			s.Problems = append(s.Problems, fmt.Sprintf("%s has %d of %d pods ready.", w.Name, w.Ready, w.Replicas))
		}
	}
}

func (s *Status) addFleet(all fleet.Objects) {
	for _, state := range MachineStates {
		s.Nodes[state] = 0
	}
	users, rules := map[string]int{}, rulesOf(all.Cluster, all.Images)
	for _, m := range all.Machines {
		s.Nodes[StateOfMachine(m)]++
		for _, name := range append([]string{m.Status.Image, m.Status.LoaderImage}, m.Status.PossibleImages...) {
			users[name]++
		}
		// The boot is judged here, since the operator may be down, or still writing the fleet's conditions.
		last, refused := findingOf(m.Name, m.Status.Conditions, v1alpha1.Attested)
		key := fleet.KeyOf(m)
		next := fleet.Ready(m, key, rules)
		if last.Hostname = m.Status.Host.Claims.Hostname; refused && next.OK {
			last.Message = "It would now be admitted, once it asks again or reboots. It was told: " + last.Message
		}
		if refused {
			s.Refused = append(s.Refused, last)
		}
		switch {
		case !key.OK:
			s.Keyless = append(s.Keyless, machineFinding(m, key))
		case next.Unknown:
			s.Unknown++
		case !next.OK && !refused && m.HadKey():
			s.Stranded = append(s.Stranded, machineFinding(m, next))
		}
	}
	for _, p := range []struct {
		format   string
		findings []Finding
	}{{"The last boot of %s was refused.", s.Refused}, {"The next boot of %s would be refused.", s.Stranded}, {"There is no disk key for %s.", s.Keyless}} {
		if len(p.findings) > 0 {
			s.Problems = append(s.Problems, fmt.Sprintf(p.format, text.Count(len(p.findings), "Machine")))
		}
	}
	for _, img := range all.Images {
		f, _ := findingOf(img.Name, img.Status.Conditions, v1alpha1.Committed)
		s.Images = append(s.Images, Image{f, img.Spec.Image, StateOfImage(img), users[img.Name]})
	}
	if !slices.ContainsFunc(all.Images, (*v1alpha1.ApprovedImage).Approves) {
		s.Problems = append(s.Problems, "No image is approved, so no node can boot; see \"tec approve\".")
	}
	for _, key := range all.AttestationKeys {
		if f, bad := findingOf(key.Name, key.Status.Conditions, v1alpha1.Approved); bad && f.Reason != string(v1alpha1.ReasonReplaced) {
			s.WaitingKeys = append(s.WaitingKeys, f)
		}
	}
}
