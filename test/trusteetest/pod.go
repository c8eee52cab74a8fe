package trusteetest

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/internal/trustee"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// Pod is a pod of trustee-deployment, for which a test plays the kubelet. Its volumes are
// under Root, and its address is on loopback.
type Pod struct {
	*corev1.Pod
	Root, Address string
}

// NewPod creates one from the Deployment as it is now, and says that it is running.
func NewPod(t testing.TB, c client.Client, namespace, host string, port int32) *Pod {
	t.Helper()
	ctx := t.Context()
	var d appsv1.Deployment
	succeeds(t, c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "trustee-deployment"}, &d))
	p := &Pod{&corev1.Pod{ObjectMeta: d.Spec.Template.ObjectMeta, Spec: d.Spec.Template.Spec}, t.TempDir(), harness.Address(host, port)}
	p.Namespace, p.GenerateName, p.Container().Ports[0].ContainerPort = namespace, d.Name+"-", port
	succeeds(t, c.Create(ctx, p.Pod))
	for _, mount := range p.Container().VolumeMounts {
		volume := p.Spec.Volumes[slices.IndexFunc(p.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		files, err := p.files(ctx, c, volume)
		succeeds(t, errors.Join(err, os.MkdirAll(p.Root+mount.MountPath, 0o700)))
		for name, content := range files {
			succeeds(t, os.WriteFile(filepath.Join(p.Root, mount.MountPath, name), content, 0o600))
		}
	}
	p.Status = corev1.PodStatus{Phase: corev1.PodRunning, PodIP: host, ContainerStatuses: []corev1.ContainerStatus{
		{Name: p.Container().Name, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
	}}
	succeeds(t, c.Status().Update(ctx, p.Pod))
	return p
}

// Container is its only one.
func (p *Pod) Container() *corev1.Container { return &p.Spec.Containers[0] }

// Local moves the container's paths under Root, and its address to loopback.
func (p *Pod) Local(text string) string {
	pairs := []string{"0.0.0.0:8080", p.Address, "[::]:8080", p.Address}
	for _, mount := range p.Container().VolumeMounts {
		pairs = append(pairs, mount.MountPath, p.Root+mount.MountPath)
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

func (p *Pod) files(ctx context.Context, c client.Client, volume corev1.Volume) (map[string][]byte, error) {
	files := map[string][]byte{}
	if volume.ConfigMap != nil {
		var source corev1.ConfigMap
		err := c.Get(ctx, client.ObjectKey{Namespace: p.Namespace, Name: volume.ConfigMap.Name}, &source)
		for name, content := range source.Data {
			files[name] = []byte(p.Local(content))
		}
		return files, err
	}
	var source corev1.Secret
	err := c.Get(ctx, client.ObjectKey{Namespace: p.Namespace, Name: volume.Secret.SecretName}, &source)
	if len(volume.Secret.Items) == 0 {
		return source.Data, err
	}
	for _, item := range volume.Secret.Items {
		files[item.Path] = source.Data[item.Key]
	}
	return files, err
}

// StandIn starts one in place of the container, for the rest of the test.
func (p *Pod) StandIn(t testing.TB) *StandIn {
	config := trustee.Config{Listen: p.Address, Audience: trustee.PodAudience, KeyDir: p.Root + "/opt/trustee/keys"}
	if _, err := os.Stat(p.Root + "/etc/tls"); err == nil {
		config.TLSDir = p.Root + "/etc/tls"
	}
	s := StartStandIn(config)
	t.Cleanup(s.Kill)
	return s
}

// Live runs its liveness probe once.
func (p *Pod) Live(ctx context.Context) error {
	return p.probe(ctx, p.Container().LivenessProbe.HTTPGet)
}

// Ready runs its readiness probe once.
func (p *Pod) Ready(ctx context.Context) error {
	return p.probe(ctx, p.Container().ReadinessProbe.HTTPGet)
}

func (p *Pod) probe(ctx context.Context, get *corev1.HTTPGetAction) error {
	header := http.Header{}
	for _, h := range get.HTTPHeaders {
		header.Add(h.Name, h.Value)
	}
	status, err := request(ctx, http.MethodGet, strings.ToLower(string(get.Scheme))+"://"+p.Address+get.Path, header, "")
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("the probe of %s got %d", get.Path, status)
	}
	return err
}

// request, like the kubelet, verifies no certificate and offers HTTP/2.
func request(ctx context.Context, method, url string, header http.Header, body string) (int, error) {
	req := fixture.Must(http.NewRequestWithContext(ctx, method, url, strings.NewReader(body)))
	req.Header = header
	transport := &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}} //nolint:gosec // as said
	defer transport.CloseIdleConnections()
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}
