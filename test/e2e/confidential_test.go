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
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrlclient "sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/cli"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/internal/server/broker"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/fixture/azuretest"
	"github.com/tecoperator/tec-operator/test/harness"
)

// cloud is a fleet whose broker trusts a test vendor, and has a clock that the test moves.
type cloud struct {
	*env
	vendor *azuretest.Vendor
	ahead  atomic.Int64
}

func newCloud(t *testing.T) *cloud {
	c := &cloud{env: newFleet(t), vendor: azuretest.NewVendor(t)}
	b := must(broker.Start(c.ctx, c.target(component.Broker.ServiceAccount, nil), broker.Options{
		MaxStale: fleet.DefaultMaxStale, Log: c.logger(), Vendors: c.vendor.Vendors(),
		Now: func() time.Time { return time.Now().Add(time.Duration(c.ahead.Load())) },
	}))
	s := httptest.NewServer(b)
	c.Cleanup(s.Close)
	c.brokerURL = s.URL
	c.awaitReady(s.URL)
	return c
}

func (c *cloud) replica(link *harness.Link) string {
	return c.startServer(component.Broker, 0, link, func(o *server.Options) { o.Vendors = c.vendor.Vendors() })
}

func (c *cloud) setVMs(settings string) {
	c.patch(c.cluster, `{"spec":{"bootPolicy":{"confidentialVMs":`+settings+`}}}`)
}

func (c *cloud) allowParavisor() {
	c.setVMs(fmt.Sprintf(`{"snp":{"launchMeasurements":[%[1]q]},"tdx":{"launchMeasurements":[%[1]q]}}`, azuretest.Paravisor))
}

func (c *cloud) approveVTPM(args ...string) (int, string) {
	var out bytes.Buffer
	code := cli.Main(c.ctx, append([]string{"approve", "--kubeconfig", cp.Kubeconfig, "-n", c.ns, "--vtpm"}, args...), &out, &out)
	return code, out.String()
}

func (c *cloud) mustApproveVTPM(args ...string) {
	c.Helper()
	c.await(func() error { // the operator may be writing to the Machine
		code, out := c.approveVTPM(append(args, "--yes")...)
		return unless(code == 0, out)
	})
}

// guest is a confidential VM that asks for the disk of the Machine id.
type guest struct {
	azuretest.VM
	id, tee string
	// hashed is the text that its attester hashes, from the nonce, x and y.
	hashed string
}

const (
	sortedKey     = `"tee-pubkey":{"alg":"ECDH-ES+A256KW","crv":"P-256","kty":"EC","x":%[2]q,"y":%[3]q}`
	hashedToday   = `{"additional-evidence":"","nonce":%[1]q,` + sortedKey + `}`
	hashedSorted  = `{"nonce":%[1]q,` + sortedKey + `}`
	hashedInOrder = `{"tee-pubkey":{"kty":"EC","crv":"P-256","alg":"ECDH-ES+A256KW","x":%[2]q,"y":%[3]q},"nonce":%[1]q}`
)

func (c *cloud) guest(kind v1alpha1.VMKind, id string) guest {
	return guest{c.vendor.NewVM(kind, fixture.NewSoftTPM(goodBoot)), id, string(kind), hashedToday}
}

// ask is the stock attester's exchange. It checks that a key it gets is the stored one.
func (c *cloud) ask(url string, g guest) error {
	client := &http.Client{Jar: must(cookiejar.New(nil))}
	send := func(method, path, body string) (string, error) {
		status, answer := c.request(client, method, url+kbs.BasePath+path, body)
		if status == http.StatusOK {
			return answer, nil
		}
		var problem kbs.Problem
		c.must(json.Unmarshal([]byte(answer), &problem))
		return "", &agent.RefusedError{Status: status, Detail: problem.Detail}
	}
	version, body := "0.4.0", `{"init-data":null,"runtime-data":{"nonce":%[1]q,"tee-pubkey":%[2]s},"tee-evidence":{"primary_evidence":%[3]s,"additional_evidence":""}}`
	if g.hashed != hashedToday {
		version, body = "0.2.0", `{"tee-pubkey":%[2]s,"tee-evidence":%[3]s}`
	}
	answer, err := send("POST", "/auth", fmt.Sprintf(`{"version":%q,"tee":%q,"extra-params":{}}`, version, g.tee))
	if err != nil {
		return err
	}
	var challenge kbs.Challenge
	c.must(json.Unmarshal([]byte(answer), &challenge))
	private := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	public := kbs.NewPublicKey(must(private.PublicKey.ECDH()))
	digest := sha512.Sum384(fmt.Appendf(nil, g.hashed, challenge.Nonce, public.X, public.Y))
	if _, err := send("POST", "/attest", fmt.Sprintf(body, challenge.Nonce, must(json.Marshal(public)), g.Evidence(digest[:]).JSON())); err != nil {
		return err
	}
	if answer, err = send("GET", "/resource/"+kbs.ResourcePath(g.id), ""); err != nil {
		return err
	}
	jwe := must(jose.ParseEncryptedJSON(answer, []jose.KeyAlgorithm{jose.ECDH_ES_A256KW}, []jose.ContentEncryption{jose.A256GCM}))
	if key := must(kbs.ParseDiskKey(must(jwe.Decrypt(private)))); !bytes.Contains(get(c.env, c.secret(g.id)).Data["root"], key.Bytes()) {
		c.Fatal("the released key is not the stored one")
	}
	return nil
}

func (c *cloud) boots(g guest) {
	c.Helper()
	c.await(func() error { return c.ask(c.brokerURL, g) })
	if bound := get(c.env, c.machine(g.id)).Annotations[v1alpha1.VTPMAnnotation]; bound != g.TPM.Fingerprint() {
		c.Fatalf("the key left, and the Machine is bound to %q", bound)
	}
}

// isRefused waits until a change has reached the broker.
func (c *cloud) isRefused(g guest, status int, words ...string) {
	c.Helper()
	c.await(func() error { return refusal(c.ask(c.brokerURL, g), status, words...) })
}

// untouched checks that the attempts change nothing on the Machine.
func (c *cloud) untouched(id string, attempts func()) {
	c.Helper()
	c.settle()
	before := get(c.env, c.machine(id)).ResourceVersion
	attempts()
	c.settle()
	if m := get(c.env, c.machine(id)); m.ResourceVersion != before {
		c.Fatalf("the Machine has changed: %+v", m)
	}
}

func TestConfidentialVMGetsItsKeyAndHoldsItsMachine(t *testing.T) {
	t.Parallel()
	for _, kind := range azuretest.Kinds {
		t.Run(string(kind), func(t *testing.T) {
			c := newCloud(t)
			registered := c.enrol()
			g, m := c.guest(kind, registered.id), c.machine(registered.id)
			c.isRefused(g, 401, string(azuretest.Paravisor), "launchMeasurements")
			if c.vendor.Requests.Load() != 0 {
				t.Error("a VM that is not allowed made the broker fetch")
			}
			c.allowParavisor()
			c.awaitReason(c.cluster, v1alpha1.Hardened, v1alpha1.ReasonProtectionsOff, "requireConfidentialVM", "snp.minimumTCB", "requireFreshReport")

			oldName := strings.ReplaceAll(g.tee, "-", "")
			for _, attester := range []struct {
				tee, hashed string
				version     int
			}{{oldName, hashedSorted, 0}, {oldName, hashedInOrder, 0}, {oldName, hashedToday, 0}, {g.tee, hashedToday, 1}, {g.tee, hashedToday, 2}} {
				g.tee, g.hashed, g.Version = attester.tee, attester.hashed, attester.version
				c.boots(g)
			}
			c.awaitReason(m, v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
			if l := m.Status.LastBoot.ConfidentialVM; m.Pending() || l.Kind != kind || l.Measurement != azuretest.Paravisor {
				t.Fatalf("got %+v", m)
			}

			c.untouched(g.id, func() {
				c.must(c.register(registered)) // as the pin does at each encrypt
				_, err := c.unlock(registered)
				c.refused(err, 401, "bound to a confidential VM's vTPM")
				_, err = c.unlock(node{g.id, g.TPM}) // the right key, with no hardware report
				c.refused(err, 401, "not approved")
				c.refused(c.ask(c.brokerURL, c.guest(kind, g.id)), 401, "not open to it")
			})

			changed := g
			changed.TPM = g.TPM.Booted(fixture.MadeUpBoot("b", "b"))
			c.refused(c.ask(c.brokerURL, changed), 401, "PCR 4")
			c.until(m, "refused", func() bool { return fleet.StateOfMachine(m) == fleet.Refused })
			c.boots(g)
			c.setVMs(`{"snp":null,"tdx":null}`)
			c.isRefused(g, 401, "launchMeasurements")
			c.awaitReason(m, v1alpha1.Attested, v1alpha1.ReasonLaunchNotAllowed, string(azuretest.Paravisor))
		})
	}
}

func TestConfidentialVMCanBeRequired(t *testing.T) {
	c := newCloud(t)
	c.allowParavisor()
	plain := c.enrol()
	c.unlocks(plain)
	c.patch(c.cluster, `{"spec":{"bootPolicy":{"requireConfidentialVM":true}}}`)
	c.awaitRefusal(plain, 401, "requires a confidential VM")
	c.awaitReason(c.machine(plain.id), v1alpha1.Attested, v1alpha1.ReasonConfidentialVMRequired)
	g := c.guest(v1alpha1.AzureSNP, c.enrol().id)
	c.boots(g)
	for _, g.tee = range []string{"sample", "snp", "tdx", ""} {
		c.refused(c.ask(c.brokerURL, g), 401, "is not accepted")
	}
}

func TestConfidentialVMIsBoundOnlyWhileItsMachineIsOpen(t *testing.T) {
	c := newCloud(t)
	c.allowParavisor()
	used, late := c.enrol(), c.guest(v1alpha1.AzureTDX, c.enrol().id)
	c.unlocks(used)
	g := c.guest(v1alpha1.AzureSNP, used.id)
	c.untouched(used.id, func() { c.refused(c.ask(c.brokerURL, g), 401, "not open to it", g.TPM.Fingerprint()) })
	c.unlocks(used)
	c.ahead.Store(int64(fleet.VTPMWindow + time.Minute))
	c.untouched(late.id, func() { c.refused(c.ask(c.brokerURL, late), 401, "not open to it") })

	// By the broker's clock, the first window has already closed.
	c.mustApproveVTPM(g.id, "--window", "1m")
	c.untouched(used.id, func() { c.refused(c.ask(c.brokerURL, g), 401, "not open to it") })
	c.mustApproveVTPM(g.id, "--window", "1h")
	c.boots(g)
	c.awaitRefusal(used, 401, "vTPM")
	next := c.guest(v1alpha1.AzureSNP, g.id)
	c.refused(c.ask(c.brokerURL, next), 401, "not open to it")
	for words, args := range map[string][]string{
		"--fingerprint": {"--window", "1h"}, "either": {}, "64 hex digits": {"--fingerprint", "abc"}, "at most 24h": {"--window", "25h"},
	} {
		code, out := c.approveVTPM(append([]string{g.id}, args...)...)
		c.must(unless(code != 0 && strings.Contains(out, words), out))
	}
	c.mustApproveVTPM(g.id, "--fingerprint", next.TPM.Fingerprint())
	c.boots(next)
	c.refused(c.ask(c.brokerURL, g), 401, "not open to it")
	c.contains(get(c.env, c.machine(g.id)).Annotations[v1alpha1.KeyChosenByAnnotation], next.TPM.Fingerprint()+" admin")
	c.contains(c.awaitEvent(c.machine(g.id).Name, v1alpha1.ReasonRebound), g.TPM.Fingerprint(), next.TPM.Fingerprint())
}

func TestConfidentialVMFollowsTheEnrolmentMode(t *testing.T) {
	c := newCloud(t)
	taken := c.guest(v1alpha1.AzureSNP, c.enrol().id)
	c.patch(c.cluster, `{"spec":{"enrollment":{"mode":"Manual"}}}`)
	c.allowParavisor()
	g := c.guest(v1alpha1.AzureTDX, c.enrol().id)
	c.untouched(g.id, func() { c.isRefused(g, 401, "tec approve --vtpm", g.TPM.Fingerprint()) })
	c.mustApproveVTPM(g.id, "--fingerprint", strings.ToUpper(g.TPM.Fingerprint()))
	c.boots(g)

	c.patch(c.cluster, `{"spec":{"enrollment":{"mode":"Endorsed"}}}`)
	c.boots(c.guest(v1alpha1.AzureSNP, c.enrol().id))
	c.refused(c.ask(c.brokerURL, taken), 401, "not open to it")
}

// A replica that has not seen the binding must give the key to nobody else.
func TestConfidentialVMBindingHoldsOnAReplicaThatLags(t *testing.T) {
	c := newCloud(t)
	c.allowParavisor()
	registered := c.enrol()
	c.awaitReason(c.machine(registered.id), v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	c.settle()
	link := harness.NewLink()
	lagging := c.replica(link)
	release := link.Hold("machines")
	first, second := c.guest(v1alpha1.AzureSNP, registered.id), c.guest(v1alpha1.AzureSNP, registered.id)
	c.boots(first)
	_, err := c.unlockAt(lagging, registered)
	c.refused(err, 503, "keeps the key")
	c.refused(c.ask(lagging, second), 503, "keeps the key")
	release()
	c.await(func() error { return c.ask(lagging, first) })
	c.refused(c.ask(lagging, second), 401, "not open to it")
}

func TestConfidentialVMIsNotBlamedForAVendorOutage(t *testing.T) {
	c := newCloud(t)
	c.allowParavisor()
	g := c.guest(v1alpha1.AzureTDX, c.enrol().id)
	c.boots(g)
	c.vendor.Publish(func(p *azuretest.Published) { p.Status = http.StatusBadGateway })
	c.must(c.ask(c.brokerURL, g))
	c.brokerURL = c.replica(nil)
	c.untouched(g.id, func() { c.refused(c.ask(c.brokerURL, g), 503, "no fault of this node", "IntelSGXRootCA.der", "502") })
	c.setVMs(`{"collateral":` + string(must(json.Marshal(v1alpha1.Collateral{Offline: true, Documents: c.vendor.Documents()}))) + `}`)
	c.boots(g)
}

func TestConfidentialVMIsNeverLeftToTrustee(t *testing.T) {
	c := newCloud(t)
	c.allowParavisor()
	plain, registered := c.enrol(), c.enrol()
	c.boots(c.guest(v1alpha1.AzureSNP, registered.id))
	_, s := c.externalTrustee()
	c.awaitServed(s, plain)
	c.awaitReason(c.cluster, v1alpha1.TrusteeServesAll, v1alpha1.ReasonMachinesWithheld, "vTPM", registered.id)
	if granted(s, registered) || keyAt(s, registered) != "" {
		t.Fatal("the pin's key can go round the hardware checks by asking Trustee")
	}

	c.setSpec(`"bootPolicy":{"requireConfidentialVM":true}`)
	c.awaitReason(c.cluster, v1alpha1.TrusteeServesAll, v1alpha1.ReasonPolicyUnenforceable, "requireConfidentialVM")
	c.awaitWithheld(s, plain)
	err := cp.Client.Patch(c.ctx, c.cluster, ctrlclient.RawPatch(types.MergePatchType, []byte(`{"spec":{"keyBroker":"Trustee"}}`)))
	c.contains(fmt.Sprint(err), "Only the built-in broker")
	next, waiting := c.enrol(), c.enrol()
	c.settle()
	c.boots(c.guest(v1alpha1.AzureTDX, next.id))
	c.setSpec(`"bootPolicy":{"requireConfidentialVM":false}`)
	c.awaitServed(s, plain, waiting)
}

func TestConfidentialVMBootsFromASnapshotThatBindsNone(t *testing.T) {
	c := newCloud(t)
	c.allowParavisor()
	registered := c.enrol()
	bound, fresh := c.guest(v1alpha1.AzureSNP, registered.id), c.guest(v1alpha1.AzureTDX, c.enrol().id)
	c.boots(bound)
	c.awaitReason(c.machine(fresh.id), v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	objects := fleet.Objects{
		Cluster: get(c.env, c.cluster), Images: []*v1alpha1.ApprovedImage{get(c.env, c.image("a", ""))},
		Machines:        []*v1alpha1.Machine{get(c.env, c.machine(bound.id)), get(c.env, c.machine(fresh.id))},
		AttestationKeys: c.keysOf(bound.id), Secrets: []*corev1.Secret{get(c.env, c.secret(bound.id)), get(c.env, c.secret(fresh.id))},
	}
	c.must(backup.Exempt(c.ctx, must(c.target(administrator, nil).NewClient("tec")), &objects))
	snapshot := fleet.NewSnapshot(func() error { return nil })
	c.must(snapshot.Load(objects))
	standby := httptest.NewServer(broker.FromSnapshot(c.ctx, snapshot, broker.Options{Log: c.logger(), Vendors: c.vendor.Vendors()}))
	defer standby.Close()

	c.must(c.ask(standby.URL, bound))
	_, err := c.unlockAt(standby.URL, registered)
	c.refused(err, 401, "vTPM")
	c.refused(c.ask(standby.URL, fresh), 503, "keeps the key")
	c.boots(fresh) // taking the snapshot has not closed its window
}
