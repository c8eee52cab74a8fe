//go:build cluster

package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// hostAddresses are those of one of the cluster's own nodes.
func hostAddresses(ctx context.Context) (addresses []netip.Addr) {
	var nodes corev1.NodeList
	fixture.Check(api.List(ctx, &nodes))
	for _, address := range nodes.Items[0].Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			addresses = append(addresses, netip.MustParseAddr(address.Address))
		}
	}
	return addresses
}

// nodePort is the address of a server's Service on a host.
func (s *site) nodePort(ctx context.Context, host netip.Addr, server *component.Server) (string, error) {
	var service corev1.Service
	if err := api.Get(ctx, s.key(server.Service), &service); err != nil {
		return "", err
	}
	return harness.Address(host.String(), service.Spec.Ports[0].NodePort), nil
}

// balance stands in for a load balancer: it passes connections on to a Service's
// node port. Its address can go in the cluster object before that port is chosen.
func (s *site) balance(server *component.Server) string {
	ctx, host := s.Context(), hostAddresses(s.Context())[0]
	listener := must((&net.ListenConfig{}).Listen(ctx, "tcp", "127.0.0.1:0"))
	s.Cleanup(func() { listener.Close() })
	pass := func(front net.Conn) {
		defer front.Close()
		address, err := s.nodePort(ctx, host, server)
		if err != nil {
			return
		}
		back, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(back, front)
			back.Close()
		}()
		_, _ = io.Copy(front, back)
	}
	go func() {
		for front, err := listener.Accept(); err == nil; front, err = listener.Accept() {
			go pass(front)
		}
	}()
	return listener.Addr().String()
}

func (s *site) awaitAnswer(address string) {
	s.Helper()
	// Whom the certificate is for is the nodes' concern: this may be any of its addresses.
	c := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	s.await(func() error { _, err := harness.GetWith(s.Context(), c, "https://"+address+"/readyz"); return err })
}

// enrol does what Ignition does with the output of "tec ignition".
func (s *site) enrol() harness.Enrolment {
	s.Helper()
	stub := must(harness.ParseStub([]byte(s.shell(`tec ignition -n "$NAMESPACE"`))))
	if merged := stub.Ignition.Config.Merge[0]; !strings.HasPrefix(*merged.Source, "https:") || len(merged.HTTPHeaders) == 0 {
		s.Fatal("the chart's defaults for a new cluster are not TLS and a join token")
	}
	enrolment, err := stub.Enrol(s.Context())
	s.must(err)
	return enrolment
}

// newNodes makes machines with a software TPM, which last as long as t.
func newNodes(t *testing.T, n int) (nodes []*harness.Node) {
	for range n {
		node := must(harness.NewNode(t.TempDir(), filepath.Join(release, "bin", "tec-agent")))
		t.Cleanup(node.PowerOff)
		nodes = append(nodes, node)
	}
	return nodes
}

func (s *site) boot(node *harness.Node, kernel []byte) {
	s.Helper()
	s.must(node.BootLogged(s.Context(), fixture.Debian().Log(kernel, fixture.Initramfs(kernel))))
}

func (s *site) unlockAll(nodes []*harness.Node) {
	s.Helper()
	for i, node := range nodes {
		if err := node.Unlock(s.Context(), node.Disk); err != nil {
			s.Errorf("node %d: %v", i, err)
		}
	}
}

// retrying is the node as a real one runs: it asks again as often as its pin says.
func retrying(node *harness.Node) *harness.Node {
	same := *node
	same.Env = slices.DeleteFunc(slices.Clone(node.Env), func(v string) bool { return strings.HasPrefix(v, "TEC_ROUNDS=") })
	return &same
}

// awaitRefusal is for a node whose kernel is not approved.
func (s *site) awaitRefusal(node *harness.Node) {
	s.Helper()
	s.await(func() error {
		if err := node.Unlock(s.Context(), node.Disk); err == nil || !strings.Contains(err.Error(), "is in no approved image") {
			return errors.Join(errors.New("the node's kernel was not refused"), err)
		}
		return nil
	})
}

// unlockThroughout has every node unlock over and over, from before the disturbance
// until after it.
func (s *site) unlockThroughout(nodes []*harness.Node, disturb func()) {
	ctx, cancel := context.WithTimeout(s.Context(), 2*patience)
	defer cancel()
	disturbed, over := context.WithCancel(ctx)
	defer over()
	type outcome struct {
		unlocks int
		err     error
	}
	started, outcomes := make(chan struct{}, len(nodes)), make(chan outcome, len(nodes))
	for _, node := range nodes {
		go func() {
			var o outcome
			for last := false; o.err == nil && !last; o.unlocks++ {
				last = disturbed.Err() != nil
				if o.err = retrying(node).Unlock(ctx, node.Disk); o.unlocks == 0 {
					started <- struct{}{}
				}
			}
			outcomes <- o
		}()
	}
	for range nodes {
		<-started
	}
	disturb()
	over()
	var counts []string
	for range nodes {
		o := <-outcomes
		if counts = append(counts, fmt.Sprint(o.unlocks)); o.err != nil {
			s.Errorf("a node's unlock number %d failed: %v", o.unlocks, o.err)
		}
	}
	s.Logf("unlocks by each node: %s", strings.Join(counts, ", "))
}
