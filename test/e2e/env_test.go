package e2e

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/install/manifests"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/test/harness"
)

// patience is long because it measures nothing.
var patience = flag.Duration("patience", 90*time.Second, "how long to wait for any one outcome")

var envCount atomic.Int32

// env is one namespace.
type env struct {
	*testing.T
	ctx context.Context
	ns  string
	// host is a loopback address of this test's own, so that ports never collide.
	host    string
	log     *logBuffer
	cluster *kube.Cluster

	operator, lastStarted         *running
	brokerURL, ignitionURL, akURL string
}

// newEnv makes a namespace with the shipped roles in it, and nothing running.
func newEnv(t *testing.T) *env {
	t.Helper()
	t.Parallel()
	n := envCount.Add(1)
	e := &env{T: t, ctx: t.Context(), ns: fmt.Sprint("test-", n), log: &logBuffer{}}
	e.host = fmt.Sprintf("127.%d.%d.%d", 1+os.Getpid()%250, n/250, 1+n%250)
	e.must(cp.Client.Create(e.ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: e.ns}}))
	e.applyRoles()
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("log of %s:\n%s", e.ns, e.log.tail(60))
		}
	})
	return e
}

func (e *env) applyRoles() {
	for _, object := range manifests.RBAC(e.ns) {
		e.must(cp.Client.Apply(e.ctx, object, client.ForceOwnership))
	}
	// The authorizer has a cache of its own.
	last := must(e.target(component.AKRegister.ServiceAccount, nil).NewClient("probe"))
	e.await(func() error {
		return last.List(e.ctx, &v1alpha1.TrustedExecutionClusterList{}, client.InNamespace(e.ns))
	})
}

// newInstall also starts the operator, creates a cluster object and starts the servers.
func newInstall(t *testing.T, options ...func(*controller.Options)) *env {
	t.Helper()
	e := newEnv(t)
	e.startOperator(options...)
	e.install()
	e.startServers(e.cluster)
	return e
}

// newFleet also approves goodBoot, as the image "a".
func newFleet(t *testing.T, options ...func(*controller.Options)) *env {
	t.Helper()
	e := newInstall(t, options...)
	e.approve("a", labelled(goodBoot))
	return e
}

func (e *env) newCluster() *kube.Cluster { return must(harness.NewCluster(e.ns, e.host)) }

// install creates the cluster object, and waits for the operator to install it.
func (e *env) install(change ...func(*kube.Cluster)) {
	e.Helper()
	e.cluster = e.newCluster()
	for _, f := range change {
		f(e.cluster)
	}
	e.create(e.cluster)
	e.awaitReason(e.cluster, v1alpha1.Installed, v1alpha1.ReasonInstallationCompleted)
}

func (e *env) startServers(cluster *kube.Cluster) {
	e.Helper()
	at := func(which *component.Server) string {
		return e.launchServer(which, which.ServicePort(cluster.Spec), nil)
	}
	e.brokerURL, e.ignitionURL, e.akURL = at(component.Broker), at(component.Register), at(component.AKRegister)
	e.awaitReady(e.ignitionURL)
	e.awaitReady(e.akURL)
	if e.akURL += "/register-ak"; cluster.Status.Established {
		e.awaitReady(e.brokerURL)
	}
}

// administrator is the account of a component that runs outside the cluster.
const administrator = ""

func (e *env) target(account string, link *harness.Link) kube.Target {
	config := cp.As(e.ns, account)
	if account == administrator {
		config = rest.CopyConfig(cp.Config)
	}
	if link != nil {
		config.Wrap(link.Wrap)
	}
	return kube.Target{Config: config, Namespace: e.ns}
}

func (e *env) logger() *slog.Logger { return slog.New(slog.NewTextHandler(e.log, nil)) }

// running is a component in this process, and its link to the API server.
type running struct {
	*harness.Link
	// stop shuts it down gracefully.
	stop func()
}

// kill lets no further request out, as when a process dies.
func (r *running) kill() {
	r.Cut(true)
	r.stop()
}

func (e *env) background(link *harness.Link, run func(context.Context) error) *running {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := run(ctx); err != nil && ctx.Err() == nil {
			e.Errorf("a component stopped: %v", err)
		}
	}()
	r := &running{link, func() { cancel(); <-done }}
	e.Cleanup(r.kill)
	e.lastStarted = r
	return r
}

func (e *env) startOperator(options ...func(*controller.Options)) *running {
	return e.startOperatorOn(harness.NewLink(), options...)
}

func (e *env) startOperatorOn(link *harness.Link, options ...func(*controller.Options)) *running {
	o := controller.Options{Target: e.target(component.OperatorName, link), Log: e.logger(), Getenv: func(string) string { return "" }}
	for _, f := range options {
		f(&o)
	}
	e.operator = e.background(link, func(ctx context.Context) error { return controller.Run(ctx, o) })
	return e.operator
}

// startServer starts a replica, on any port if that is 0, and returns its URL once it is ready.
func (e *env) startServer(which *component.Server, port int32, link *harness.Link, options ...func(*server.Options)) string {
	e.Helper()
	url := e.launchServer(which, port, link, options...)
	e.awaitReady(url)
	return url
}

func (e *env) launchServer(which *component.Server, port int32, link *harness.Link, options ...func(*server.Options)) string {
	if link == nil {
		link = harness.NewLink()
	}
	o := server.Options{Target: e.target(which.ServiceAccount, link), Log: e.logger(), MaxStale: fleet.DefaultMaxStale}
	for _, f := range options {
		f(&o)
	}
	listener := must(server.Listen(e.ctx, e.host, port))
	e.background(link, func(ctx context.Context) error { return server.Run(ctx, which, listener, o) })
	return "http://" + listener.Addr().String()
}

func (e *env) awaitReady(url string) {
	e.Helper()
	e.await(func() error { _, err := harness.Get(e.ctx, url+"/readyz"); return err })
}

// awaitControllers waits until a new operator has started all its controllers.
// before is the count of "Starting workers" in the log before it began.
func (e *env) awaitControllers(before int) {
	e.Helper()
	e.await(func() error {
		return unless(e.log.count("Starting workers") >= before+6, "the controllers have not all started")
	})
}

func (e *env) awaitLog(words ...string) {
	e.Helper()
	e.await(func() error {
		if e.log.count(words...) == 0 {
			return fmt.Errorf("no log line has %q", words)
		}
		return nil
	})
}

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.Write(p)
}

func (l *logBuffer) reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.buf.Reset()
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.String()
}

// count is the number of lines that hold all the words.
func (l *logBuffer) count(words ...string) (n int) {
	for line := range strings.Lines(l.String()) {
		if missing(line, words...) == "" {
			n++
		}
	}
	return n
}

func (l *logBuffer) tail(n int) string {
	var lines []string
	for line := range strings.Lines(l.String()) {
		if !strings.Contains(line, `msg="Start`) && !strings.Contains(line, `msg="Stopping`) && !strings.Contains(line, " workers ") {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines[max(len(lines)-n, 0):], "")
}

// missing returns the first of the words that s lacks, or "".
func missing(s string, words ...string) string {
	for _, word := range words {
		if !strings.Contains(s, word) {
			return word
		}
	}
	return ""
}
