package enrol_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/tokens"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// newTokenFleet has each server under the role that we ship.
func newTokenFleet(t *testing.T) *e2e.Env {
	e := e2e.NewFleet(t)
	e.SetSpec(`"enrollment":{"mode":"Token"}`)
	return e
}

func withStub(e *e2e.Env, stub harness.Stub) e2e.Node {
	e.Helper()
	enrolment, err := stub.Enrol(e.Context())
	e.Must(err)
	return e2e.Node{ID: enrolment.ID, TPM: fixture.NewSoftTPM(e2e.GoodBoot)}
}

func tokenOf(stub harness.Stub) (id, secret string) {
	id, secret, _ = strings.Cut(strings.TrimPrefix(*stub.Ignition.Config.Merge[0].HTTPHeaders[0].Value, "Bearer "), ".")
	return id, secret
}

func TestWithNoValidTokenNothingIsCreated(t *testing.T) {
	e := newTokenFleet(t)
	revoked, forged, expired := e.Stub(), e.Stub(), e.Stub("--lifetime", "1s")
	id, secret := tokenOf(revoked)
	if stored := fmt.Sprint(e2e.Get(e, e.ConfigMap(component.JoinTokens)).Data); !strings.Contains(stored, id) || strings.Contains(stored, secret) {
		t.Fatalf("it stores %s", stored)
	}
	late := withStub(e, revoked)
	fixture.Must(e.Tec("token", "revoke", id))
	*forged.Ignition.Config.Merge[0].HTTPHeaders[0].Value += "x"
	time.Sleep(2 * time.Second)

	_, err := harness.Enrol(e.Context(), e.IgnitionURL)
	e.Contains(e2e.ErrorText(err), "403", "tec ignition")
	for words, stub := range map[string]harness.Stub{"expired": expired, "revoked": revoked, "no valid join token": forged} {
		_, err := stub.Enrol(e.Context())
		e.Contains(e2e.ErrorText(err), "403", words, "tec ignition")
	}
	for _, id := range []string{late.ID, "made-up", ""} {
		e.Refused(e.Register(e2e.Node{ID: id, TPM: late.TPM}), http.StatusForbidden, "tec ignition")
	}
	if machines, keys := e2e.List(e, &v1alpha1.MachineList{}).Items, e2e.List(e, &v1alpha1.AttestationKeyList{}).Items; len(machines) != 1 || len(keys) != 0 {
		t.Fatalf("%d Machines and %d keys", len(machines), len(keys))
	}
}

func TestAUseIsCountedWhenAKeyIsBound(t *testing.T) {
	e := newTokenFleet(t)
	stub, replicas := e.Stub("--uses", "2"), []string{e.AKURL, e.StartServer(component.AKRegister, 0, nil) + "/register-ak"}
	nodes, errs := make([]e2e.Node, 6), make([]error, 6)
	for i := range nodes {
		nodes[i] = withStub(e, stub)
	}
	var racing sync.WaitGroup
	for i, n := range nodes {
		racing.Go(func() { errs[i] = harness.Register(e.Context(), e.AgentClient(replicas[i%2]), n.TPM.PEM(), n.ID) })
	}
	racing.Wait()
	bound := 0
	for i, n := range nodes {
		if errs[i] != nil {
			e.Refused(errs[i], http.StatusForbidden, "used up")
			continue
		}
		bound++
		e.Must(e.Register(n))
		e.Unlocks(n)
	}
	id, _ := tokenOf(stub)
	if e.Contains(fixture.Must(e.Tec("token", "list")), id, "2 of 2"); bound != 2 {
		t.Fatalf("it bound %d", bound)
	}
}

func TestAUseIsCountedWhenAVTPMIsBound(t *testing.T) {
	c := e2e.NewCloud(t)
	c.AllowParavisor()
	c.SetSpec(`"enrollment":{"mode":"Token"}`)
	stub := c.Stub("--uses", "1")
	first, second := c.NewGuest(v1alpha1.AzureSNP, withStub(c.Env, stub).ID), c.NewGuest(v1alpha1.AzureSNP, withStub(c.Env, stub).ID)
	c.SetVMs(fmt.Sprintf(`{"collateral":{"documents":%s}}`, fixture.Must(json.Marshal(c.Vendor.Documents()))))
	c.Boots(first)
	c.Refused(c.Ask(c.BrokerURL, second), http.StatusUnauthorized, "used up")
	c.Boots(first)
}

func TestAllMachinesAreCapped(t *testing.T) {
	e := e2e.NewFleet(t)
	e.SetSpec(`"enrollment":{"maxMachines":1}`)
	e.Unlocks(e.Enrol())
	_, err := harness.Enrol(e.Context(), e.IgnitionURL)
	e.Contains(e2e.ErrorText(err), "503", "maxMachines")
}

func TestATokenIsRevokedThoughAllAreDeletedMeanwhile(t *testing.T) {
	e, link := e2e.NewEnv(t), harness.NewLink()
	cluster, c := e.NewCluster(), fixture.Must(e.Target(e2e.Administrator, link).NewClient("test"))
	e.Create(cluster)
	id, _, err := tokens.Create(e.Context(), c, cluster, time.Now().Add(time.Hour), 1, nil)
	e.Must(err)

	paused, revoked := e.Pause(link, http.MethodPatch, component.JoinTokens), make(chan error, 1)
	go func() { revoked <- tokens.Revoke(e.Context(), c, id) }()
	paused(func() { e.Delete(e.ConfigMap(component.JoinTokens)) })
	e.Must(<-revoked)
	e.AwaitGone(e.ConfigMap(component.JoinTokens))
}
