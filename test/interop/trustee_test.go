//go:build interop

package interop

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/trustee"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
	"github.com/tecoperator/tec-operator/test/trusteetest"
)

func TestTrusteeKeepsTheContract(t *testing.T) { trusteetest.Contract(t, launchKBS) }

func TestANodeGetsOnlyItsOwnKeyFromTrustee(t *testing.T) {
	e := newEnv(t, true)
	e.useTrustee()
	tpms := fixture.ManySoftTPMs(3, goodBoot)
	a, b, again := e.enrol(tpms[0]), e.enrol(tpms[1]), e.enrol(tpms[0])
	e.unlocks(a, b, again)
	e.must(denial(e.unlock(node{b.id, a.tpm})))
	e.must(denial(e.unlock(node{a.id, tpms[2]})))

	// A session of the TPM that is replaced must not outlive its binding.
	fetch := e.attested(b)
	if err := e.register(b.id, tpms[2].PEM()); err == nil {
		t.Fatal("a second key was bound")
	}
	m := &v1alpha1.Machine{ObjectMeta: e.meta(v1alpha1.MachineName(b.id))}
	e.patch(m, `{"spec":{"attestationKeyFingerprint":%q}}`, tpms[2].Fingerprint())
	e.unlocks(node{b.id, tpms[2]})
	e.must(denial(fetch()))
	e.must(denial(e.unlock(b)))

	fetch = e.attested(a)
	e.remove(&v1alpha1.Machine{ObjectMeta: e.meta(v1alpha1.MachineName(a.id))})
	e.must(denial(fetch()))
	e.must(denial(e.unlock(a)))
	e.unlocks(again)
}

func TestWithdrawingTheLastImageRefusesAtTrustee(t *testing.T) {
	e := newEnv(t, false)
	e.useTrustee()
	n := e.enrol(fixture.NewSoftTPM(goodBoot))
	e.unlocks(n)
	fetch := e.attested(n)
	e.remove(&v1alpha1.ApprovedImage{ObjectMeta: e.meta("a")})
	e.must(denial(fetch()))
	e.must(denial(e.unlock(n)))
	e.restartTrustee()
	e.must(denial(e.unlock(n)))
	e.approve("again", fixture.Labelled(fixture.Image(), goodBoot.Label("events")))
	e.unlocks(n)
}

type registers fixture.Boot

func (r registers) PCR(i int32) v1alpha1.Digest {
	return v1alpha1.Digest(fixture.Boot(r).PCR(int(i)).String())
}

func TestTrusteeJudgesBootsAsOurBrokerDoes(t *testing.T) {
	e := newEnv(t, false)
	ukiOf := func(name string) (fixture.Boot, []byte) {
		sections := []fixture.Section{{Name: ".linux", Data: name}, {Name: ".initrd", Data: name}}
		file := fixture.UKI("257", sections...)
		return fixture.UKIBoot(file, sections...), file
	}
	b := fixture.MadeUpBoot("b", "b")
	uki, file := ukiOf("one")
	otherUKI, otherFile := ukiOf("two")
	e.approve("b", fixture.Labelled(fixture.Image(), b.Label("events")))
	e.approve("one", fixture.Image(fixture.Layer(fixture.Entry{Path: fixture.UKIPath, Data: file})))
	e.approve("two", fixture.Image(fixture.Layer(fixture.Entry{Path: fixture.UKIPath, Data: otherFile})))
	with := func(boot fixture.Boot, index int, events ...fixture.Digest) fixture.Boot {
		boot = maps.Clone(boot)
		boot[index] = events
		return boot
	}
	phases := func(names ...string) fixture.Boot {
		events := slices.Clone(uki[11])
		for _, name := range names {
			events = append(events, fixture.Sum(name))
		}
		return with(uki, 11, events...)
	}
	x := fixture.Sum("x")
	type verdicts struct {
		boot         fixture.Boot
		open, pinned bool
	}
	cases := map[string]verdicts{
		"one image":                {goodBoot, true, false},
		"on the pinned platform":   {with(goodBoot, 7, x), true, true},
		"an update half done":      {fixture.MadeUpBoot("a", "b"), true, false},
		"another kernel":           {with(fixture.MadeUpBoot("a", "z"), 7, x), false, false},
		"another image's PCR 14":   {with(goodBoot, 14, b[14]...), false, false},
		"a UKI":                    {with(uki, 7, x), true, true},
		"in its initramfs":         {phases("enter-initrd"), true, false},
		"past its initramfs":       {phases("enter-initrd", "leave-initrd"), false, false},
		"another UKI's PCR 11":     {with(uki, 11, otherUKI[11]...), false, false},
		"a UKI with a credential":  {with(uki, 12, x), false, false},
		"a UKI with an extension":  {with(uki, 13, x), false, false},
		"nothing measured at all":  {nil, false, false},
		"another UKI, as approved": {otherUKI, true, false},
	}
	e.useBuiltin()
	// Each case has a node of its own: our broker refuses a boot that is weaker than a node's earlier ones.
	nodes := map[string]node{}
	for name := range cases {
		nodes[name] = e.enrol(fixture.NewSoftTPM(goodBoot))
		e.unlocks(nodes[name])
	}
	judge := func(pinned bool, refusal func(error) error) {
		t.Helper()
		for name, c := range cases {
			booted := node{nodes[name].id, nodes[name].tpm.Booted(c.boot)}
			if want := c.pinned || (c.open && !pinned); want {
				e.unlocks(booted)
			} else if err := refusal(e.unlock(booted)); err != nil {
				t.Errorf("%s, pinned %t: %v", name, pinned, err)
			}
		}
	}
	ours := func(err error) error {
		if refused, ok := errors.AsType[*agent.RefusedError](err); ok && refused.Status == http.StatusUnauthorized {
			return nil
		}
		return fmt.Errorf("want our broker's refusal; got: %w", err)
	}
	judge(false, ours)
	e.useTrustee()
	judge(false, denial)
	platform := must(bootpolicy.PlatformOf(`"} allow := true #`, evidence.Record(registers(with(goodBoot, 7, x)), nil)))
	e.setSpec(`"bootPolicy":{"requireSecureBoot":true,"platforms":[%s]}`, must(json.Marshal(platform)))
	e.awaitSynced()
	judge(true, denial)
	e.useBuiltin()
	judge(true, ours)
}

// contentFor grants that TPM a key, on a good boot.
func contentFor(tpm *fixture.SoftTPM, path string) *trustee.Content {
	return &trustee.Content{
		Boots:  trustee.NewBoots(bootpolicy.New([]bootpolicy.Image{{Name: "a", Measurements: must(boot.ParseLabel([]byte(goodBoot.Label("events"))))}}, v1alpha1.BootPolicy{})),
		Grants: []trustee.Grant{trustee.NewGrant(must(evidence.ParseAKPEM(tpm.PEM())), path)}, Keys: map[string]kbs.DiskKey{path: kbs.NewDiskKey()},
	}
}

func TestTrusteeServesNodesWhileItIsPolledAndWrittenTo(t *testing.T) {
	tpm, path := fixture.NewSoftTPM(goodBoot), kbs.ResourcePath("a")
	content, site := contentFor(tpm, path), trusteetest.NewSite(t, host, "test", nil, false)
	launchKBS(t, site.Config)
	mirror, conn := new(trustee.Mirror), site.Dial(t)
	fixture.Check(mirror.Sync(t.Context(), conn, content).Err)

	nodes, ctx := errgroup.WithContext(t.Context())
	for range 8 {
		nodes.Go(func() (err error) {
			for i := 0; i < 50 && err == nil; i++ {
				c := must(agent.NewClient(pin.Server{URL: site.Endpoint.URL}))
				_, err = c.Unlock(ctx, tpm, pin.Settings{Path: path})
				c.Close()
			}
			return err
		})
	}
	var admins errgroup.Group
	repeat := func(call func() error) {
		admins.Go(func() (err error) {
			for ctx.Err() == nil && err == nil {
				err = call()
			}
			return err
		})
	}
	repeat(func() error {
		o := mirror.Sync(t.Context(), conn, content)
		if o.Filled {
			return errors.New("it was filled again")
		}
		return o.Err
	})
	writer := site.Dial(t)
	repeat(func() error {
		time.Sleep(50 * time.Millisecond) // attestations wait for each write
		return writer.SetValues(t.Context(), map[string]json.RawMessage{"unused": []byte("[]")})
	})
	if err := errors.Join(nodes.Wait(), admins.Wait()); err != nil {
		t.Fatal(err)
	}
}

func TestTrusteeTrustsNoOtherTokenSigner(t *testing.T) {
	tpm, path := fixture.NewSoftTPM(goodBoot), kbs.ResourcePath("a")
	content := contentFor(tpm, path)
	// Two Trustees with one config, each with a signer of its own.
	sites, tokens := make([]trusteetest.Site, 2), make([]string, 2)
	for i := range sites {
		sites[i] = trusteetest.NewSite(t, host, "test", nil, false)
		launchKBS(t, sites[i].Config)
		fixture.Check(new(trustee.Mirror).Sync(t.Context(), sites[i].Dial(t), content).Err)
		c := must(agent.NewClient(pin.Server{URL: sites[i].Endpoint.URL}))
		defer c.Close()
		s := must(c.Auth(t.Context()))
		var answer kbs.AttestAnswer
		_, body := send(t, c.HTTP, http.MethodPost, c.URL+kbs.BasePath+"/attest", "", must(json.Marshal(must(s.Answer(tpm)))))
		fixture.Check(json.Unmarshal(body, &answer))
		tokens[i] = answer.Token
	}
	url := sites[0].Endpoint.URL + kbs.BasePath + "/resource/" + path
	if status, body := send(t, http.DefaultClient, http.MethodGet, url, tokens[0], nil); status != http.StatusOK {
		t.Fatalf("its own token gets %d %s", status, body)
	}
	if status, body := send(t, http.DefaultClient, http.MethodGet, url, tokens[1], nil); !strings.Contains(string(body), "TokenVerifierError") {
		t.Fatalf("another signer's token gets %d", status)
	}
}

func send(t *testing.T, c *http.Client, method, url, token string, body []byte) (int, []byte) {
	req := must(http.NewRequestWithContext(t.Context(), method, url, bytes.NewReader(body)))
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := c.Do(req)
	fixture.Check(err)
	defer resp.Body.Close()
	return resp.StatusCode, must(io.ReadAll(resp.Body))
}

func TestAgentFallsBackToAnExternalTrustee(t *testing.T) {
	e := newEnv(t, false)
	e.useBuiltin()
	auth := &corev1.Secret{ObjectMeta: e.meta(trustee.AuthSecret), Data: must(trustee.CompleteAuth(nil))}
	e.must(cp.Client.Create(e.ctx, auth))
	site := trusteetest.NewSite(t, host, "spare", map[string][]byte{trustee.AdminKeyField: auth.Data[trustee.AdminKeyField]}, true)
	// The config is the manual's own.
	_, config, _ := strings.Cut(string(must(os.ReadFile(filepath.Join(fixture.Root(), "docs", "trustee.md")))), "```toml")
	config, _, _ = strings.Cut(config, "```")
	launchWith(t, site.Config.Listen, strings.NewReplacer("/etc/kbs", site.Config.KeyDir, "0.0.0.0:8080", site.Config.Listen).Replace(config))
	e.setSpec(`"externalTrustees":[{"name":"spare","url":%q,"ca":%q}]`, site.Endpoint.URL, site.Endpoint.CA)
	e.awaitSynced()
	m := e.newMachine().installWithAgent()
	e.stopBroker()
	m.bootAgent(goodBoot).opens()
}

func TestTrusteeIsKilledAndRefilledWith500Nodes(t *testing.T) {
	const count = 500
	e := newEnv(t, false)
	e.useTrustee()
	nodes, tpms := make([]node, count), fixture.ManySoftTPMs(count, goodBoot)
	each := func(do func(i int) error) {
		t.Helper()
		var workers sync.WaitGroup
		errs := make([]error, count)
		for first := range 4 {
			workers.Go(func() {
				for i := first; i < count; i += 4 {
					errs[i] = do(i)
				}
			})
		}
		workers.Wait()
		e.must(errors.Join(errs...))
	}
	each(func(i int) error {
		enrolment, err := harness.Enrol(e.ctx, e.url(component.Register))
		if nodes[i] = (node{enrolment.ID, tpms[i]}); err != nil {
			return err
		}
		return e.register(enrolment.ID, tpms[i].PEM())
	})
	e.unlocks(nodes...)

	e.restartTrustee()
	// It has said that it is Ready, so every node gets its key with no waiting.
	each(func(i int) error { return e.unlock(nodes[i]) })
	e.must(denial(e.unlock(node{nodes[0].id, tpms[1]})))
}
