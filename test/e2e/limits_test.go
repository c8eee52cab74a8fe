package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// from is a client whose requests come from another loopback address.
func (e *env) from(address string) *http.Client {
	transport := &http.Transport{DialContext: (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(address)}}).DialContext}
	e.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

func TestOneSourceCannotUseUpAServer(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	e.unlocks(n)
	url := e.startServer(component.Broker, 0, nil, func(o *server.Options) { o.Limits.Rate, o.Limits.Connections = 1, 10 })
	greedy := e.from(e.host)
	e.await(func() error {
		status, body := e.request(greedy, http.MethodPost, url+"/kbs/v0/auth", "{}")
		return unless(status == http.StatusServiceUnavailable && missing(body, "limit of 1 requests a second") == "", body)
	})
	greedy.CloseIdleConnections()

	var closed int
	for range 12 {
		conn := must((&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(e.host)}}).DialContext(e.ctx, "tcp", url[len("http://"):]))
		defer conn.Close()
		fmt.Fprint(conn, "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
		if _, err := conn.Read(make([]byte, 1)); err != nil {
			closed++
		}
	}
	if closed < 7 {
		t.Errorf("only %d of 12 connections were closed", closed)
	}
	e.await(func() error { _, err := e.unlockAt(url, n); return err })
}

func TestFloodOfEnrolmentsStopsAtTheLimitAndStarvesNoUnlock(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	e.unlocks(n)
	few := func(o *server.Options) { o.Limits.Pending = 3 }
	e.ignitionURL, e.akURL = e.startServer(component.Register, 0, nil, few), e.startServer(component.AKRegister, 0, nil, few)+"/register-ak"
	var last harness.Enrolment
	e.await(func() error {
		enrolment, err := harness.Enrol(e.ctx, e.ignitionURL)
		if err == nil {
			last = enrolment
		}
		return unless(missing(errorText(err), "503", "never had their key", "--max-pending") == "", errorText(err))
	})
	stranger, tries := fixture.NewSoftTPM(nil), 0
	e.await(func() error {
		tries++
		return refusal(e.register(node{fmt.Sprint("nobody-", tries), stranger}), http.StatusServiceUnavailable, "wait for an administrator")
	})

	// Earlier nodes unlock, one that has enrolled goes on, and that makes room.
	e.unlocks(n)
	late := node{last.ID, fixture.NewSoftTPM(goodBoot)}
	e.must(e.register(late))
	e.unlocks(late)
	e.await(func() error { _, err := harness.Enrol(e.ctx, e.ignitionURL); return err })
}

func TestKeysThatNodesFileForNoMachineExpire(t *testing.T) {
	e := newFleet(t)
	n, tpm := e.enrol(), fixture.NewSoftTPM(nil)
	e.unlocks(n)
	nameless, stray, second := node{"", tpm}, node{"nobody", tpm}, node{n.id, tpm}
	e.must(e.register(nameless))
	e.must(e.register(stray))
	e.refused(e.register(second), http.StatusConflict)
	own, marked := e.ak("own", "later", tpm), e.ak("marked", "gone", tpm)
	marked.Annotations = map[string]string{v1alpha1.ClaimAnnotation: string(v1alpha1.ClaimContested)}
	e.create(own, marked)
	going, waiting := []client.Object{e.keyOf(nameless), e.keyOf(stray)}, e.keyOf(second)

	e.operator.kill()
	e.startOperator(expireAtOnce)
	e.awaitGone(going...)
	e.settle()
	e.must(errors.Join(e.read(own), e.read(marked), e.read(waiting)))
	e.unlocks(n)
	e.delete(e.machine(n.id))
	e.awaitGone(waiting)
}
