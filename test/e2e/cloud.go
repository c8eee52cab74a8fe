package e2e

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha512"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/server/broker"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/fixture/azuretest"
)

// Cloud is a fleet whose broker trusts a test vendor, and has a clock that the test moves.
type Cloud struct {
	*Env
	Vendor *azuretest.Vendor
	// Ahead is how far the broker's clock is ahead, as a time.Duration.
	Ahead atomic.Int64
}

// NewCloud is NewFleet, with BrokerURL at such a broker.
func NewCloud(t *testing.T) *Cloud {
	c := &Cloud{Env: NewFleet(t), Vendor: azuretest.NewVendor(t)}
	b := fixture.Must(broker.Start(c.Context(), c.Target(component.Broker.ServiceAccount, nil), broker.Options{
		MaxStale: index.DefaultMaxStale, Log: c.Logger(), Vendors: c.Vendor.Vendors(),
		Now: func() time.Time { return time.Now().Add(time.Duration(c.Ahead.Load())) },
	}))
	s := httptest.NewServer(b)
	c.Cleanup(s.Close)
	c.BrokerURL = s.URL
	c.AwaitReady(s.URL)
	return c
}

// SetVMs merges JSON into the boot policy's confidentialVMs.
func (c *Cloud) SetVMs(settings string) {
	c.Patch(c.Cluster, `{"spec":{"bootPolicy":{"confidentialVMs":`+settings+`}}}`)
}

// AllowParavisor approves the launch measurement of the vendor's VMs.
func (c *Cloud) AllowParavisor() {
	c.SetVMs(fmt.Sprintf(`{"snp":{"launchMeasurements":[%[1]q],"minimumTCB":[{"product":"Milan"}]},"tdx":{"launchMeasurements":[%[1]q]}}`, azuretest.Paravisor))
}

// Guest is a confidential VM that asks for the disk of the Machine id.
type Guest struct {
	azuretest.VM
	ID, TEE string
}

// hashed is the text that the stock attester hashes, from the nonce, x and y.
const hashed = `{"additional-evidence":"","nonce":%q,"tee-pubkey":{"alg":"ECDH-ES+A256KW","crv":"P-256","kty":"EC","x":%q,"y":%q}}`

// NewGuest launches a VM that has made GoodBoot.
func (c *Cloud) NewGuest(kind v1alpha1.VMKind, id string) Guest {
	return Guest{c.Vendor.NewVM(kind, fixture.NewSoftTPM(GoodBoot)), id, string(kind)}
}

// Ask is the stock attester's exchange. It checks that a key it gets is the stored one.
func (c *Cloud) Ask(url string, g Guest) error {
	client := &http.Client{Jar: fixture.Must(cookiejar.New(nil))}
	send := func(method, path, body string) (string, error) {
		status, answer := c.Request(client, method, url+kbs.BasePath+path, body)
		if status == http.StatusOK {
			return answer, nil
		}
		var problem kbs.Problem
		c.Must(json.Unmarshal([]byte(answer), &problem))
		return "", &agent.RefusedError{Status: status, Detail: problem.Detail}
	}
	const body = `{"init-data":null,"runtime-data":{"nonce":%q,"tee-pubkey":%s},"tee-evidence":{"primary_evidence":%s,"additional_evidence":""}}`
	answer, err := send("POST", "/auth", fmt.Sprintf(`{"version":"0.4.0","tee":%q,"extra-params":{}}`, g.TEE))
	if err != nil {
		return err
	}
	var challenge kbs.Challenge
	c.Must(json.Unmarshal([]byte(answer), &challenge))
	private := fixture.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	public := kbs.NewPublicKey(fixture.Must(private.PublicKey.ECDH()))
	digest := sha512.Sum384(fmt.Appendf(nil, hashed, challenge.Nonce, public.X, public.Y))
	if _, err := send("POST", "/attest", fmt.Sprintf(body, challenge.Nonce, fixture.Must(json.Marshal(public)), g.Evidence(digest[:]).JSON())); err != nil {
		return err
	}
	if answer, err = send("GET", "/resource/"+kbs.ResourcePath(g.ID), ""); err != nil {
		return err
	}
	jwe := fixture.Must(jose.ParseEncryptedJSON(answer, []jose.KeyAlgorithm{jose.ECDH_ES_A256KW}, []jose.ContentEncryption{jose.A256GCM}))
	if key := fixture.Must(kbs.ParseDiskKey(fixture.Must(jwe.Decrypt(private)))); !bytes.Contains(Get(c.Env, c.Secret(g.ID)).Data["root"], key.Bytes()) {
		c.Fatal("the released key is not the stored one")
	}
	return nil
}

// Boots waits until the guest gets its key, and checks that the Machine is bound to its vTPM.
func (c *Cloud) Boots(g Guest) {
	c.Helper()
	c.Await(func() error { return c.Ask(c.BrokerURL, g) })
	if bound := Get(c.Env, c.Machine(g.ID)).State().VTPM; string(bound) != g.TPM.Fingerprint() {
		c.Fatalf("the key left, and the Machine is bound to %q", bound)
	}
}
