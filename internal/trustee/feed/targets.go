package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/trustee"
)

// target is one Trustee. If anything in it changes, it is another.
type target struct {
	// name is for messages.
	name     string
	endpoint trustee.Endpoint
	drain    bool

	// pod is empty for a Trustee outside the cluster. caSecret holds a pod's CA.
	pod      types.UID
	caSecret string
}

// targets reads the active cluster object, which may be nil, and lists the Trustees.
// A pod counts whatever spec.keyBroker says: it serves nodes until it is replaced.
func (s *syncer) targets(ctx context.Context) (*kube.Cluster, []target, error) {
	var clusters v1alpha1.TrustedExecutionClusterList
	var pods corev1.PodList
	here := client.InNamespace(s.store.Live.Namespace)
	err := errors.Join(
		s.store.Cache.List(ctx, &clusters, here),
		s.store.Cache.List(ctx, &pods, here, client.MatchingLabels(kube.RoleLabels(v1alpha1.RoleTrustee))))
	if err != nil {
		return nil, nil, err
	}
	var targets []target
	for i := range pods.Items {
		if t, running := podTarget(&pods.Items[i]); running {
			targets = append(targets, t)
		}
	}
	c := fleet.Active(clusters.Items)
	if c != nil {
		for _, e := range c.Spec.ExternalTrustees {
			targets = append(targets, target{
				name: "the Trustee " + e.Name, drain: e.Drain,
				endpoint: trustee.Endpoint{URL: string(cmp.Or(e.AdminURL, e.URL)), Audience: e.Name, CA: e.CA},
			})
		}
	}
	slices.SortFunc(targets, func(a, b target) int { return cmp.Compare(a.name, b.name) })
	return c, targets, nil
}

// podTarget addresses the pod itself. One whose container is not running holds nothing.
func podTarget(pod *corev1.Pod) (t target, running bool) {
	running = pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodRunning && pod.Status.PodIP != "" &&
		slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
			return c.Name == component.Broker.Container && c.State.Running != nil
		})
	port := component.Broker.Port
	for _, c := range pod.Spec.Containers {
		if c.Name == component.Broker.Container && len(c.Ports) > 0 {
			port = c.Ports[0].ContainerPort
		}
	}
	t = target{name: "the pod " + pod.Name, pod: pod.UID}
	scheme := "http://"
	for _, volume := range pod.Spec.Volumes {
		if volume.Name == trustee.TLSVolume && volume.Secret != nil {
			scheme, t.caSecret = "https://", volume.Secret.SecretName
		}
	}
	t.endpoint = trustee.Endpoint{
		URL:      scheme + net.JoinHostPort(pod.Status.PodIP, fmt.Sprint(port)),
		Audience: trustee.PodAudience, ServerName: pod.Annotations[trustee.ServerNameAnnotation],
	}
	return t, running
}

// resolve completes the endpoint, or says why no key may be sent there.
func (t target) resolve(ctx context.Context, c *kube.Client) (trustee.Endpoint, error) {
	endpoint := t.endpoint
	if t.caSecret != "" {
		var secret corev1.Secret
		if err := c.Get(ctx, c.Key(t.caSecret), &secret); err != nil {
			return endpoint, fmt.Errorf("reading its CA: %w", err)
		}
		if endpoint.CA = string(secret.Data["ca.crt"]); endpoint.CA == "" {
			return endpoint, errors.New("the Secret " + t.caSecret + " has no ca.crt")
		}
	}
	u, err := url.Parse(endpoint.URL)
	if err != nil {
		return endpoint, err
	}
	if ip, _ := netip.ParseAddr(u.Hostname()); t.pod == "" && u.Scheme != "https" && !ip.IsLoopback() {
		return endpoint, errors.New("disk keys do not leave the cluster over plain HTTP; give it an https url or adminURL")
	}
	return endpoint, nil
}
