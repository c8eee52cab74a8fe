package server

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
)

const (
	clusterPoll = 50 * time.Millisecond // of a cache
	listenRetry = 2 * time.Second
)

// Embedded runs the three servers inside the operator, on the active cluster
// object's ports. It opens none until there is one.
type Embedded struct {
	Options
	Host   string
	Cache  client.Reader
	Client *kube.Client
}

// NeedLeaderElection is false: every replica serves.
func (*Embedded) NeedLeaderElection() bool { return false }

// Start runs until ctx ends.
func (e *Embedded) Start(ctx context.Context) error {
	var servers sync.WaitGroup
	for _, which := range component.Servers {
		servers.Go(func() { e.follow(ctx, which) })
	}
	servers.Wait()
	return nil
}

type endpoint struct {
	port   int32
	secret string
}

// follow restarts a server when another cluster object wants it elsewhere.
func (e *Embedded) follow(ctx context.Context, which *component.Server) {
	// next waits for an endpoint other than the given one. It fails when ctx ends.
	next := func(ctx context.Context, other endpoint) (want endpoint, err error) {
		err = wait.PollUntilContextCancel(ctx, clusterPoll, true, func(ctx context.Context) (bool, error) {
			c, _ := fleet.ReadCluster(ctx, e.Cache.List) // an error gives none, and we ask again
			if c != nil {
				want = endpoint{which.ServicePort(c.Spec), which.ServedSecret(c)}
			}
			return c != nil && want != other, nil
		})
		return want, err
	}
	for {
		at, err := next(ctx, endpoint{})
		if err != nil {
			return
		}
		serving, stop := context.WithCancel(ctx)
		go func() {
			_, _ = next(serving, at)
			stop()
		}()
		if err := e.serve(serving, which, at); err != nil {
			e.Log.Error("a server cannot run; will try again", "server", which.Command, "error", err)
			kube.Sleep(serving, listenRetry)
		}
		stop()
		if ctx.Err() != nil {
			return
		}
	}
}

func (e *Embedded) serve(ctx context.Context, which *component.Server, at endpoint) error {
	options := e.Options
	if at.secret != "" {
		options.Certificate = secretCertificate(e.Client, at.secret, e.Log)
	}
	listener, err := Listen(ctx, e.Host, at.port)
	if err != nil {
		return err
	}
	return Run(ctx, which, listener, options)
}

// Listen opens a TCP port. An empty host means every address, IPv4 and IPv6.
func Listen(ctx context.Context, host string, port int32) (net.Listener, error) {
	// Both defaults cost each connection system calls for nothing: the server's own
	// time-outs end a dead one.
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	listener, err := config.Listen(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(int(port))))
	if err != nil {
		return nil, fmt.Errorf("opening the port: %w", err)
	}
	return listener, nil
}
