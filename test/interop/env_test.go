//go:build interop

package interop

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/internal/trustee"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
	"github.com/tecoperator/tec-operator/test/trusteetest"
)

const (
	host     = "127.0.0.1"
	patience = harness.Patience(3 * time.Minute)
)

var goodBoot = fixture.MadeUpBoot("a", "a")

// env is a namespace with the operator, both registration servers, and goodBoot approved as
// the image "a". Whichever broker runs has the public address to itself.
type env struct {
	*testing.T
	ctx     context.Context
	target  kube.Target
	log     *slog.Logger
	cluster *kube.Cluster
	// broker is how nodes reach it.
	broker     pin.Server
	pod        *trusteetest.Pod
	stopBroker func()
}

func newEnv(t *testing.T, withTLS bool) *env {
	logFile := must(os.Create(filepath.Join(t.TempDir(), "log")))
	t.Cleanup(func() { showOnFailure(t, logFile.Name()); _ = logFile.Close() })
	e := &env{T: t, ctx: t.Context(), log: slog.New(slog.NewTextHandler(logFile, &slog.HandlerOptions{Level: slog.LevelWarn})), stopBroker: func() {}}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "interop-"}}
	e.must(cp.Client.Create(e.ctx, namespace))
	e.target, e.cluster = kube.Target{Config: cp.Config, Namespace: namespace.Name}, must(harness.NewCluster(namespace.Name, host))
	e.broker.URL = "http://" + e.cluster.Spec.PublicTrusteeAddr
	if withTLS {
		cert, key := fixture.Certificate(host)
		e.must(cp.Client.Create(e.ctx, &corev1.Secret{ObjectMeta: e.meta("tls"), Data: map[string][]byte{"tls.crt": cert, "tls.key": key, "ca.crt": cert}}))
		e.cluster.Spec.TrusteeSecret, e.broker = "tls", pin.Server{URL: "https://" + e.cluster.Spec.PublicTrusteeAddr, Cert: string(cert)}
	}
	e.background(func(ctx context.Context) error {
		return controller.Run(ctx, controller.Options{Target: e.target, Log: e.log, Getenv: func(string) string { return "" }})
	})
	e.must(cp.Client.Create(e.ctx, e.cluster))
	e.awaitTrue(e.cluster, &e.cluster.Status.Conditions, v1alpha1.Installed)
	e.serve(component.Register)
	e.serve(component.AKRegister)
	e.approve("a", fixture.Labelled(fixture.Image(), goodBoot.Label("events")))
	return e
}

func showOnFailure(t *testing.T, file string) {
	if content := must(os.ReadFile(file)); t.Failed() && len(content) > 0 {
		t.Logf("%s ends:\n%s", filepath.Base(file), content[max(len(content)-3000, 0):])
	}
}

func (e *env) must(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

func (e *env) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Namespace: e.target.Namespace}
}

func (e *env) read(obj client.Object) error {
	return cp.Client.Get(e.ctx, client.ObjectKeyFromObject(obj), obj)
}

// awaitTrue waits for a condition about obj's present spec. conditions points into obj.
func (e *env) awaitTrue(obj client.Object, conditions *[]metav1.Condition, kind v1alpha1.ConditionType) {
	e.Helper()
	patience.AwaitTrue(e.T, cp.Client, obj, conditions, kind)
}

// remove returns once the finalizers have gone.
func (e *env) remove(obj client.Object) {
	e.Helper()
	e.must(cp.Client.Delete(e.ctx, obj))
	patience.Await(e.T, func() error {
		if err := e.read(obj); err != nil {
			return client.IgnoreNotFound(err)
		}
		return errors.New(obj.GetName() + " is still there")
	})
}

func (e *env) patch(obj client.Object, merge string, args ...any) {
	e.Helper()
	e.must(cp.Client.Patch(e.ctx, obj, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, merge, args...))))
}

func (e *env) setSpec(members string, args ...any) {
	e.Helper()
	e.patch(e.cluster, `{"spec":{`+members+`}}`, args...)
}

func (e *env) awaitSynced() {
	e.Helper()
	e.awaitTrue(e.cluster, &e.cluster.Status.Conditions, v1alpha1.TrusteeSynced)
}

func (e *env) approve(name string, image v1.Image) {
	e.Helper()
	approved := &v1alpha1.ApprovedImage{ObjectMeta: e.meta(name), Spec: v1alpha1.ApprovedImageSpec{Image: registry.Push(name, image)}}
	e.must(cp.Client.Create(e.ctx, approved))
	e.awaitTrue(approved, &approved.Status.Conditions, v1alpha1.Committed)
}

func (e *env) background(run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := run(ctx); err != nil && ctx.Err() == nil {
			e.Errorf("a component stopped: %v", err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	e.Cleanup(stop)
	return stop
}

func (e *env) url(which *component.Server) string {
	return "http://" + harness.Address(host, which.ServicePort(e.cluster.Spec))
}

func (e *env) serve(which *component.Server) (stop func()) {
	e.Helper()
	listener := must(server.Listen(e.ctx, host, which.ServicePort(e.cluster.Spec)))
	stop = e.background(func(ctx context.Context) error {
		return server.Run(ctx, which, listener, server.Options{Target: e.target, Log: e.log, MaxStale: index.DefaultMaxStale})
	})
	patience.Await(e.T, func() error { _, err := harness.Get(e.ctx, e.url(which)+"/readyz"); return err })
	return stop
}

func (e *env) useBuiltin() {
	e.Helper()
	e.setSpec(`"keyBroker":"Builtin"`)
	if e.stopBroker(); e.pod != nil {
		e.remove(e.pod.Pod)
	}
	e.stopBroker, e.pod = e.serve(component.Broker), nil
}

// useTrustee runs the real Trustee as the Deployment says, and returns once it is Ready.
func (e *env) useTrustee() {
	e.Helper()
	e.setSpec(`"keyBroker":"Trustee"`)
	e.awaitTrue(e.cluster, &e.cluster.Status.Conditions, v1alpha1.Installed)
	e.stopBroker()
	e.pod = trusteetest.NewPod(e.T, cp.Client, e.target.Namespace, host, e.cluster.Spec.TrusteeKbsPort)
	e.restartTrustee()
}

// restartTrustee kills its process and starts another, with no word to Kubernetes.
func (e *env) restartTrustee() {
	e.Helper()
	e.stopBroker()
	var args, environment []string
	for _, arg := range e.pod.Container().Args {
		args = append(args, e.pod.Local(arg))
	}
	for _, variable := range e.pod.Container().Env {
		environment = append(environment, variable.Name+"="+variable.Value)
	}
	e.stopBroker = startKBS(e.T, e.pod.Address, environment, args...)
	e.must(e.pod.Live(e.ctx))
	patience.Await(e.T, func() error { return e.pod.Ready(e.ctx) })
}

func startKBS(t *testing.T, address string, environment []string, args ...string) (kill func()) {
	t.Helper()
	logFile := filepath.Join(t.TempDir(), "kbs.log")
	process := must(harness.StartProcess(logFile, environment, filepath.Join(peerDir, "kbs"), args...))
	t.Cleanup(func() { process.Kill(); showOnFailure(t, logFile) })
	patience.Await(t, func() error {
		conn, err := (&net.Dialer{}).DialContext(t.Context(), "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return process.Kill
}

// launchKBS is a trusteetest.Launch.
func launchKBS(t *testing.T, config trustee.Config) func() {
	return launchWith(t, config.Listen, must(config.TOML()))
}

func launchWith(t *testing.T, address, config string) (kill func()) {
	file := filepath.Join(t.TempDir(), trustee.ConfigField)
	fixture.Check(os.WriteFile(file, []byte(config), 0o600))
	return startKBS(t, address, []string{"RUST_LOG=warn"}, "--config-file", file)
}

// node is a node whose TPM is a key in memory, and which runs tec-agent's code.
type node struct {
	id  string
	tpm *fixture.SoftTPM
}

func (e *env) register(id, akPEM string) error {
	c := must(agent.NewClient(pin.Server{URL: e.url(component.AKRegister) + "/register-ak"}))
	defer c.Close()
	return harness.Register(e.ctx, c, akPEM, id)
}

func (e *env) enrol(tpm *fixture.SoftTPM) node {
	e.Helper()
	var enrolment harness.Enrolment
	patience.Await(e.T, func() (err error) { enrolment, err = harness.Enrol(e.ctx, e.url(component.Register)); return err })
	patience.Await(e.T, func() error { return e.register(enrolment.ID, tpm.PEM()) })
	return node{enrolment.ID, tpm}
}

// unlock fails unless the node gets the key that its Secret holds.
func (e *env) unlock(n node) error {
	c := must(agent.NewClient(e.broker))
	defer c.Close()
	key, err := c.Unlock(e.ctx, n.tpm, pin.Settings{Path: kbs.ResourcePath(n.id)})
	if err != nil {
		return err
	}
	secret := &corev1.Secret{ObjectMeta: e.meta(n.id)}
	if err := e.read(secret); err != nil || !bytes.Contains(secret.Data["root"], key.Bytes()) {
		return errors.Join(err, errors.New("the released key is not the stored one"))
	}
	return nil
}

func (e *env) unlocks(nodes ...node) {
	e.Helper()
	for _, n := range nodes {
		patience.Await(e.T, func() error { return e.unlock(n) })
	}
}

// denial is nil only for a refusal by Trustee's resource policy.
func denial(err error) error {
	if refused, ok := errors.AsType[*agent.RefusedError](err); ok && strings.Contains(refused.Detail, "denied by policy") {
		return nil
	}
	return fmt.Errorf("want a denial by policy; got: %w", err)
}

// attested returns a session that has attested, and has been seen to work.
func (e *env) attested(n node) (fetch func() error) {
	e.Helper()
	c := must(agent.NewClient(e.broker))
	e.Cleanup(c.Close)
	s := must(c.Auth(e.ctx))
	e.must(s.Attest(e.ctx, must(s.Answer(n.tpm))))
	fetch = func() error { _, err := s.Key(e.ctx, kbs.ResourcePath(n.id)); return err }
	e.must(fetch())
	return fetch
}
