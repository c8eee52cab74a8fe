package collateral_test

import (
	"bytes"
	"encoding/pem"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/collateral"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/fixture/azuretest"
)

const (
	day      = 24 * time.Hour
	snp, tdx = v1alpha1.AzureSNP, v1alpha1.AzureTDX
)

var (
	challenge = bytes.Repeat([]byte{7}, 48)
	vtpm      = sync.OnceValue(func() *fixture.SoftTPM { return fixture.NewSoftTPM(nil) })
)

// rig is one VM, its vendor, and a cache whose clock the test moves.
type rig struct {
	*testing.T
	*azuretest.Vendor
	vm    azuretest.VM
	cache *collateral.Cache
	ahead atomic.Int64
}

func forEachKind(t *testing.T, test func(*rig)) {
	for _, kind := range azuretest.Kinds {
		t.Run(string(kind), func(t *testing.T) {
			r := &rig{T: t, Vendor: azuretest.NewVendor(t)}
			r.vm = r.NewVM(kind, vtpm())
			r.restart()
			test(r)
		})
	}
}

func (r *rig) now() time.Time       { return time.Now().Add(time.Duration(r.ahead.Load())) }
func (r *rig) pass(d time.Duration) { r.ahead.Add(int64(d)) }
func (r *rig) restart()             { r.cache = collateral.NewCache(r.Vendors().Source, r.now) }
func (r *rig) answer(status int)    { r.Publish(func(p *azuretest.Published) { p.Status = status }) }

func (r *rig) consult(settings v1alpha1.Collateral) (revoked bool, err error) {
	got := fixture.Must(r.Vendors().Verify(r.vm.Kind, r.vm.Evidence(challenge).JSON(), challenge, r.now()))
	err = got.Consult(r.cache.Library(r.Context(), settings))
	return slices.Contains(got.Launch().VendorStatuses, v1alpha1.VendorRevoked), err
}

func (r *rig) expect(settings v1alpha1.Collateral, wantRevoked bool) {
	r.Helper()
	if revoked, err := r.consult(settings); err != nil || revoked != wantRevoked {
		r.Errorf("revoked is %v, want %v; error: %v", revoked, wantRevoked, err)
	}
}

func (r *rig) lacks(settings v1alpha1.Collateral, words string) {
	r.Helper()
	if _, err := r.consult(settings); err == nil || !strings.Contains(err.Error(), words) {
		r.Errorf("got %v; want an error with %q", err, words)
	}
}

func (r *rig) revoke(h azuretest.Holder) {
	r.Publish(func(p *azuretest.Published) { p.Issued, p.Revoked = r.now(), []azuretest.Holder{h} })
}

func (r *rig) authority() azuretest.Holder {
	if r.vm.Kind == snp {
		return r.ASK
	}
	return r.PlatformCA
}

var online = v1alpha1.Collateral{}

func TestCollateralIsFetchedOnceForManyNodes(t *testing.T) {
	forEachKind(t, func(r *rig) {
		var nodes sync.WaitGroup
		for range 20 {
			nodes.Go(func() { r.expect(online, false) })
		}
		nodes.Wait()
		if got, want := r.Requests.Load(), map[v1alpha1.VMKind]int32{snp: 1, tdx: 4}[r.vm.Kind]; got != want {
			r.Errorf("%d requests; want %d", got, want)
		}
	})
}

func TestAnOutageMattersOnlyWithNoValidCopy(t *testing.T) {
	forEachKind(t, func(r *rig) {
		frozen := time.Now()
		r.cache = collateral.NewCache(r.Vendors().Source, func() time.Time { return frozen.Add(time.Duration(r.ahead.Load())) })
		r.answer(http.StatusBadGateway)
		r.lacks(online, "status 502")
		if r.lacks(online, "status 502"); r.Requests.Load() != 1 {
			r.Error("a vendor that is down was asked again at once")
		}
		r.answer(http.StatusOK)
		r.pass(time.Minute)
		r.lacks(online, "not a DER revocation list")
		r.answer(0)
		r.pass(time.Minute)
		r.expect(online, false)

		r.answer(http.StatusBadGateway)
		r.pass(29 * day)
		r.expect(online, false)
		r.pass(2 * day)
		r.lacks(online, "expired on")
		r.expect(v1alpha1.Collateral{GraceDays: 2}, false)
	})
}

func TestARevocationArrivesAndIsNotRolledBack(t *testing.T) {
	forEachKind(t, func(r *rig) {
		earlier := r.Documents()
		r.expect(online, false)
		r.pass(7 * time.Hour)
		r.revoke(r.authority())
		for revoked := false; !revoked; { // the refresh is in the background
			revoked = fixture.Must(r.consult(online))
		}
		r.expect(v1alpha1.Collateral{Documents: earlier}, true)

		r.Publish(func(p *azuretest.Published) { p.Issued, p.Revoked = time.Now(), nil })
		r.pass(31 * day) // so that the request waits for the fetch
		r.expect(v1alpha1.Collateral{GraceDays: 9}, true)
	})
}

func TestIntelRevokesPlatformsAndItsOwnSigner(t *testing.T) {
	r := &rig{T: t, Vendor: azuretest.NewVendor(t)}
	r.vm = r.NewVM(tdx, vtpm())
	r.revoke(r.vm.Chip)
	r.restart()
	r.expect(online, true)
	r.revoke(r.TCBSigner)
	r.restart()
	r.lacks(online, "has been revoked")
}

func TestSuppliedCollateralIsCheckedAndNeedsNoVendor(t *testing.T) {
	other := azuretest.NewVendor(t)
	forEachKind(t, func(r *rig) {
		offline := func(d []v1alpha1.CollateralDocument) v1alpha1.Collateral {
			return v1alpha1.Collateral{Offline: true, Documents: d}
		}
		r.lacks(offline(nil), "fetching is off")
		r.expect(offline(r.Documents()), false)
		r.lacks(offline(other.Documents()), "is not signed by")
		if r.vm.Kind == tdx {
			for i := 5; i <= 6; i++ { // the two in JSON
				documents := r.Documents()
				documents[i].Body = bytes.Replace(documents[i].Body, []byte("OutOfDate"), []byte("UpToDate"), 1)
				r.lacks(offline(documents), "signature does not verify")
				documents[i] = other.Documents()[i]
				r.lacks(offline(documents), "issuer chain")
			}
		}
		if n := r.Requests.Load(); n != 0 {
			r.Errorf("%d requests while offline", n)
		}
		r.answer(http.StatusBadGateway)
		r.expect(v1alpha1.Collateral{Documents: r.Documents()}, false)
		r.revoke(r.authority())
		r.expect(offline(r.Documents()), true)
	})
}

func TestSuppliedCollateralIsReadInEachFormThatToolsGive(t *testing.T) {
	forEachKind(t, func(r *rig) {
		documents := r.Documents()
		for i, d := range documents {
			if d.IssuerChain == "" {
				d.Body = pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: d.Body})
			} else if i%2 == 0 {
				d.IssuerChain = "TCB-Info-Issuer-Chain: " + d.IssuerChain + "\r\n"
			} else {
				d.IssuerChain = strings.ReplaceAll(fixture.Must(url.PathUnescape(d.IssuerChain)), "\n", "\r\n  ")
			}
			d.URL = " " + strings.ToUpper(d.URL) + "\n"
			documents[i] = d
		}
		r.expect(v1alpha1.Collateral{Offline: true, Documents: documents}, false)
	})
}
