package broker_test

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
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// clientFrom is a client whose requests come from another loopback address.
func clientFrom(e *e2e.Env, address string) *http.Client {
	transport := &http.Transport{DialContext: (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(address)}}).DialContext}
	e.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

func TestOneSourceCannotUseUpAServer(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	e.Unlocks(n)
	url := e.StartServer(component.Broker, 0, nil, func(o *server.Options) { o.Limits.Rate, o.Limits.Connections = 1, 10 })
	greedy := clientFrom(e, e.Host)
	e.Await(func() error {
		status, body := e.Request(greedy, http.MethodPost, url+"/kbs/v0/auth", "{}")
		return e2e.Unless(status == http.StatusServiceUnavailable && e2e.Missing(body, "limit of 1 requests a second") == "", body)
	})
	greedy.CloseIdleConnections()

	var closed int
	for range 12 {
		conn := fixture.Must((&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(e.Host)}}).DialContext(e.Context(), "tcp", url[len("http://"):]))
		defer conn.Close()
		fmt.Fprint(conn, "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
		if _, err := conn.Read(make([]byte, 1)); err != nil {
			closed++
		}
	}
	if closed < 7 {
		t.Errorf("only %d of 12 connections were closed", closed)
	}
	e.Await(func() error { _, err := e.UnlockAt(url, n); return err })
}

func TestFloodOfEnrolmentsStopsAtTheLimitAndStarvesNoUnlock(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	e.Unlocks(n)
	few := func(o *server.Options) { o.Limits.Pending = 3 }
	e.IgnitionURL, e.AKURL = e.StartServer(component.Register, 0, nil, few), e.StartServer(component.AKRegister, 0, nil, few)+"/register-ak"
	var last harness.Enrolment
	e.Await(func() error {
		enrolment, err := harness.Enrol(e.Context(), e.IgnitionURL)
		if err == nil {
			last = enrolment
		}
		return e2e.Unless(e2e.Missing(e2e.ErrorText(err), "503", "never had their key", "--max-pending") == "", e2e.ErrorText(err))
	})
	stranger, tries := fixture.NewSoftTPM(nil), 0
	e.Await(func() error {
		tries++
		return e2e.Refusal(e.Register(e2e.Node{ID: fmt.Sprint("nobody-", tries), TPM: stranger}), http.StatusServiceUnavailable, "wait for an administrator")
	})

	// Earlier nodes still unlock. So does a pending one, which makes room for another enrolment.
	e.Unlocks(n)
	late := e2e.Node{ID: last.ID, TPM: fixture.NewSoftTPM(e2e.GoodBoot)}
	e.Must(e.Register(late))
	e.Unlocks(late)
	e.Await(func() error { _, err := harness.Enrol(e.Context(), e.IgnitionURL); return err })
}

func TestKeysThatNodesFileForNoMachineExpire(t *testing.T) {
	e := e2e.NewFleet(t)
	n, tpm := e.Enrol(), fixture.NewSoftTPM(nil)
	e.Unlocks(n)
	nameless, stray, second := e2e.Node{ID: "", TPM: tpm}, e2e.Node{ID: "nobody", TPM: tpm}, e2e.Node{ID: n.ID, TPM: tpm}
	e.Must(e.Register(nameless))
	e.Must(e.Register(stray))
	e.Refused(e.Register(second), http.StatusConflict)
	own, marked := e.AttestationKey("own", "later", tpm), e.AttestationKey("marked", "gone", tpm)
	marked.Spec.Claim = v1alpha1.ClaimContested
	e.Create(own, marked)
	going, waiting := []client.Object{e.KeyOf(nameless), e.KeyOf(stray)}, e.KeyOf(second)

	e.Operator.Kill()
	e.StartOperator(e2e.ExpireAtOnce)
	e.AwaitGone(going...)
	e.Settle()
	e.Must(errors.Join(e.Read(own), e.Read(marked), e.Read(waiting)))
	e.Unlocks(n)
	e.Delete(e.Machine(n.ID))
	e.AwaitGone(waiting)
}
