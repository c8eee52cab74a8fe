package collateral

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/azure"
	"github.com/tecoperator/tec-operator/internal/attest/snp"
	"github.com/tecoperator/tec-operator/internal/attest/tdx"
)

const maxDocument = 1 << 20

// Source fetches a vendor's document. It need not be trusted: each is signed.
type Source interface {
	Fetch(ctx context.Context, url string) (v1alpha1.CollateralDocument, error)
}

// HTTPSource asks the vendors' own services.
type HTTPSource struct{ Client *http.Client }

// Fetch makes one request.
func (s HTTPSource) Fetch(ctx context.Context, url string) (d v1alpha1.CollateralDocument, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return d, err
	}
	resp, err := s.Client.Do(req)
	if err != nil {
		return d, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return d, fmt.Errorf("the answer has status %d", resp.StatusCode)
	}
	d.URL, d.IssuerChain = url, cmp.Or(resp.Header.Get("TCB-Info-Issuer-Chain"), resp.Header.Get("SGX-Enclave-Identity-Issuer-Chain"))
	if d.Body, err = io.ReadAll(io.LimitReader(resp.Body, maxDocument+1)); len(d.Body) > maxDocument {
		err = fmt.Errorf("the answer exceeds the limit of %d bytes", maxDocument)
	}
	return d, err
}

// Vendors are the processor makers that are trusted, and the way to their documents.
type Vendors struct {
	azure.Roots
	Source Source
}

// RealVendors are AMD and Intel, and their own services.
func RealVendors() *Vendors {
	return &Vendors{azure.Roots{AMD: snp.AMD(), Intel: tdx.Intel()}, HTTPSource{&http.Client{}}}
}
