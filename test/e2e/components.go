package e2e

import (
	"context"
	"time"

	"k8s.io/client-go/rest"

	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// Running is a component in this process, and its link to the API server.
type Running struct {
	*harness.Link
	// Stop shuts it down gracefully.
	Stop func()
}

// Kill lets no further request out, as when a process dies.
func (r *Running) Kill() {
	r.Cut(true)
	r.Stop()
}

func (e *Env) background(link *harness.Link, run func(context.Context) error) *Running {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := run(ctx); err != nil && ctx.Err() == nil {
			e.Errorf("a component stopped: %v", err)
		}
	}()
	r := &Running{link, func() { cancel(); <-done }}
	e.Cleanup(r.Kill)
	e.LastStarted = r
	return r
}

// Administrator is the account of a component that runs outside the cluster.
const Administrator = ""

// Target connects as a ServiceAccount, through the link unless that is nil.
func (e *Env) Target(account string, link *harness.Link) kube.Target {
	config := Plane.As(e.Namespace, account)
	if account == Administrator {
		config = rest.CopyConfig(Plane.Config)
	}
	if link != nil {
		config.Wrap(link.Wrap)
	}
	return kube.Target{Config: config, Namespace: e.Namespace}
}

// StartOperator starts an operator in this process, and sets Operator.
func (e *Env) StartOperator(options ...func(*controller.Options)) *Running {
	return e.StartOperatorOn(harness.NewLink(), options...)
}

// StartOperatorOn is StartOperator through the given link.
func (e *Env) StartOperatorOn(link *harness.Link, options ...func(*controller.Options)) *Running {
	o := controller.Options{Target: e.Target(component.OperatorName, link), Log: e.Logger(), Getenv: func(string) string { return "" }}
	for _, f := range options {
		f(&o)
	}
	e.Operator = e.background(link, func(ctx context.Context) error { return controller.Run(ctx, o) })
	return e.Operator
}

// ExpireAtOnce is an option under which the operator gives a pending Machine no time.
func ExpireAtOnce(o *controller.Options) { o.PendingTTL = time.Nanosecond }

// AwaitControllers waits until a new operator has started all its controllers.
// before is the count of "Starting workers" in the log before it began.
func (e *Env) AwaitControllers(before int) {
	e.Helper()
	e.Await(func() error {
		return Unless(e.Logs.Count("Starting workers") >= before+12, "the controllers have not all started")
	})
}

// StartServers starts the three servers on the cluster object's ports, and sets their URLs.
func (e *Env) StartServers(cluster *kube.Cluster) {
	e.Helper()
	at := func(which *component.Server) string {
		return e.LaunchServer(which, which.ServicePort(cluster.Spec), nil)
	}
	e.BrokerURL, e.IgnitionURL, e.AKURL = at(component.Broker), at(component.Register), at(component.AKRegister)
	e.AwaitReady(e.IgnitionURL)
	e.AwaitReady(e.AKURL)
	if e.AKURL += "/register-ak"; cluster.Status.Established {
		e.AwaitReady(e.BrokerURL)
	}
}

// StartServer starts a replica, on any port if that is 0, and returns its URL once it is ready.
func (e *Env) StartServer(which *component.Server, port int32, link *harness.Link, options ...func(*server.Options)) string {
	e.Helper()
	url := e.LaunchServer(which, port, link, options...)
	e.AwaitReady(url)
	return url
}

// LaunchServer is StartServer without the wait.
func (e *Env) LaunchServer(which *component.Server, port int32, link *harness.Link, options ...func(*server.Options)) string {
	if link == nil {
		link = harness.NewLink()
	}
	o := server.Options{Target: e.Target(which.ServiceAccount, link), Log: e.Logger(), MaxStale: index.DefaultMaxStale}
	for _, f := range options {
		f(&o)
	}
	listener := fixture.Must(server.Listen(e.Context(), e.Host, port))
	e.background(link, func(ctx context.Context) error { return server.Run(ctx, which, listener, o) })
	return "http://" + listener.Addr().String()
}

// AwaitReady waits until the server at url says that it is ready.
func (e *Env) AwaitReady(url string) {
	e.Helper()
	e.Await(func() error { _, err := harness.Get(e.Context(), url+"/readyz"); return err })
}
