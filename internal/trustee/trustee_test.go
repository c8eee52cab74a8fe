package trustee_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/trustee"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/trusteetest"
)

func TestStandInKeepsTheContract(t *testing.T) {
	trusteetest.Contract(t, func(_ *testing.T, config trustee.Config) func() { return trusteetest.StartStandIn(config).Kill })
}

type rig struct {
	*testing.T
	*trusteetest.StandIn
	site   trusteetest.Site
	mirror trustee.Mirror
	aks    []evidence.AK
	keys   []kbs.DiskKey
}

func newRig(t *testing.T, nodes int) *rig {
	r := &rig{T: t, site: trusteetest.NewSite(t, "127.0.0.1", "test", nil, false)}
	r.StandIn = trusteetest.StartStandIn(r.site.Config)
	t.Cleanup(r.Kill)
	for _, tpm := range fixture.ManySoftTPMs(nodes, nil) {
		r.aks, r.keys = append(r.aks, fixture.Must(evidence.ParseAKPEM(tpm.PEM()))), append(r.keys, kbs.NewDiskKey())
	}
	return r
}

func pathOf(node int) string { return kbs.ResourcePath(fmt.Sprint("node-", node)) }

// sync sends the nodes from first up to end, and returns the writes that it took.
func (r *rig) sync(first, end int, absent ...string) (trustee.Outcome, []string) {
	content := &trustee.Content{Keys: map[string]kbs.DiskKey{}, Absent: absent}
	for i := first; i < end; i++ {
		content.Keys[pathOf(i)], content.Grants = r.keys[i], append(content.Grants, trustee.NewGrant(r.aks[i], pathOf(i)))
	}
	before := len(r.State().Writes())
	o := r.mirror.Sync(r.Context(), r.site.Dial(r.T), content)
	return o, r.State().Writes()[before:]
}

func (r *rig) granted(node int) bool {
	return r.State().Mentions(base64.StdEncoding.EncodeToString(r.aks[node].DER()))
}

func TestANewNodeCostsTwoWritesHoweverManyThereAre(t *testing.T) {
	r := newRig(t, 101)
	for _, n := range []int{1, 100} {
		r.sync(0, n)
		if _, writes := r.sync(0, n); len(writes) > 0 {
			t.Errorf("nothing changed, and it wrote %q", writes)
		}
		if _, writes := r.sync(0, n+1); !slices.Equal(writes, []string{"POST resource/" + pathOf(n), "POST reference-value"}) || !r.granted(n) {
			t.Errorf("beside %d others, a node cost %q", n, writes)
		}
	}
	if exposed := r.State().Exposed; len(exposed) > 0 {
		t.Errorf("%q came before the policies", exposed)
	}
}

func TestATrusteeThatCannotShowTheMarkerIsFilledAgain(t *testing.T) {
	r, unchanged := newRig(t, 2), &trustee.Content{}
	r.sync(0, 1)
	if o, _ := r.sync(0, 1); o.Err != nil || o.Filled {
		t.Fatalf("with its marker: %+v", o)
	}
	r.Forgive()
	if o, _ := r.sync(0, 2); o.Err != nil || !o.Filled {
		t.Fatalf("with a key to send, when every deletion succeeds: %+v", o)
	}
	for range 3 {
		if o := r.mirror.Sync(r.Context(), r.site.Dial(t), unchanged); o.Err != nil || !o.Filled {
			t.Fatalf("with nothing to send, when every deletion succeeds: %+v", o)
		}
	}
}

func TestNoKeyIsSentUnlessBothPoliciesAreInPlace(t *testing.T) {
	for _, policy := range []string{"resource-policy", "attestation-policy"} {
		r := newRig(t, 1)
		r.Fail(func(call string) bool { return call == "POST "+policy })
		if o, _ := r.sync(0, 1); o.Err == nil || len(r.State().Resources) > 0 || strings.Contains(strings.Join(r.State().Calls, "\n"), trustee.MarkerPrefix) {
			t.Errorf("without its %s: %+v, %q", policy, o, r.State().Calls)
		}
	}
}

func TestAWithdrawalEndsSessionsEvenIfThatFailsAtFirst(t *testing.T) {
	r := newRig(t, 2)
	r.sync(0, 2)
	before := r.State().Policies
	r.Fail(func(call string) bool { return call == "POST resource-policy" })
	if o, _ := r.sync(0, 1); o.Err == nil || r.granted(1) {
		t.Fatalf("%+v", o)
	}
	r.Fail(nil)
	r.sync(0, 1)
	for name, rego := range r.State().Policies {
		if rego == before[name] {
			t.Errorf("the %s has the old epoch", name)
		}
	}
}

func TestANewOperatorLeavesNoGrantOfTheOldOne(t *testing.T) {
	r := newRig(t, 2)
	r.sync(0, 2)
	r.mirror = trustee.Mirror{}
	if o, _ := r.sync(1, 2); !o.Filled || r.granted(0) || !r.granted(1) {
		t.Fatalf("%+v", o)
	}
}

func TestARefusedKeyGetsNoGrantAndHoldsUpNoOther(t *testing.T) {
	r := newRig(t, 3)
	r.Fail(func(call string) bool { return strings.Contains(call, "node-1") || strings.Contains(call, "gone") })
	o, _ := r.sync(0, 3, kbs.ResourcePath("gone"), kbs.ResourcePath("absent"))
	if refused := slices.Sorted(maps.Keys(o.Refused)); o.Err != nil || !slices.Equal(refused, []string{kbs.ResourcePath("gone"), pathOf(1)}) {
		t.Fatalf("%+v", o)
	}
	if !r.granted(0) || r.granted(1) || !r.granted(2) || len(r.State().Resources) != 2 {
		t.Fatal("the wrong nodes are served")
	}
	r.Fail(nil)
	if o, _ := r.sync(0, 3); o.Filled || len(o.Refused) > 0 || !r.granted(1) {
		t.Fatalf("%+v", o)
	}
}

func TestTokensAreShortLivedAndErrorsQuoteNoAnswer(t *testing.T) {
	key, site := kbs.NewDiskKey(), trusteetest.NewSite(t, "127.0.0.1", "test", nil, false)
	tokens := make(chan string, 1)
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tokens <- strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		w.WriteHeader(http.StatusBadGateway)
		_, _ = fmt.Fprintf(w, `{"type":%[1]q,"detail":%[1]q}`, key.Bytes())
	}))
	defer echo.Close()
	site.Endpoint.URL = echo.URL
	err := site.Dial(t).PutKey(t.Context(), pathOf(0), key)
	if err == nil || !strings.HasSuffix(err.Error(), "refused with 502 (no reason given)") {
		t.Errorf("got %v", err)
	}
	var claims jwt.Claims
	fixture.Check(fixture.Must(jwt.ParseSigned(<-tokens, []jose.SignatureAlgorithm{jose.EdDSA})).UnsafeClaimsWithoutVerification(&claims))
	if claims.Expiry == nil || claims.Expiry.Time().After(time.Now().Add(5*time.Minute)) {
		t.Errorf("the token expires at %v", claims.Expiry)
	}
}

func FuzzCompleteAuth(f *testing.F) {
	f.Add(fixture.Must(trustee.CompleteAuth(nil))[trustee.AdminKeyField])
	f.Add(fixture.Must(trustee.CompleteAuth(nil))[trustee.SignerKeyField])
	f.Add([]byte("not a key"))
	f.Fuzz(func(t *testing.T, key []byte) {
		auth, err := trustee.CompleteAuth(map[string][]byte{trustee.AdminKeyField: key})
		if err != nil {
			return
		}
		if len(key) > 0 && !bytes.Equal(auth[trustee.AdminKeyField], key) {
			t.Error("the admin key was replaced")
		}
		if !maps.EqualFunc(auth, fixture.Must(trustee.CompleteAuth(auth)), bytes.Equal) {
			t.Error("a complete Secret was changed")
		}
	})
}
