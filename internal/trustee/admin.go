package trustee

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/tecoperator/tec-operator/internal/wire/certs"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

const (
	connectTimeout = 5 * time.Second
	requestTimeout = 30 * time.Second
	maxAnswer      = 4 << 20
)

// resourceError is Trustee's name both for a resource that is not there and for a fault of its storage.
const resourceError kbs.ProblemKind = "PluginInternalError"

// Endpoint is one Trustee's admin API.
type Endpoint struct {
	URL      string
	Audience string
	// CA is PEM. If it is empty, the system's roots are trusted.
	CA string
	// ServerName is the name in its certificate, if that is not the URL's.
	ServerName string
}

// Conn is one connection, and never makes another. So all its calls reach one
// process: a Trustee that restarts, and is without our policies, gets none of them.
type Conn struct {
	conn     *http.ClientConn
	base     string
	audience string
	key      AdminKey
}

// Dial connects. Close the result.
func Dial(ctx context.Context, to Endpoint, key AdminKey) (*Conn, error) {
	u, err := url.Parse(to.URL)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12, ServerName: to.ServerName}}
	if to.CA != "" {
		roots, err := certs.ReadPEM([]byte(to.CA))
		if err != nil {
			return nil, fmt.Errorf("its CA %w", err)
		}
		transport.TLSClientConfig.RootCAs = roots.Pool()
	}
	port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := transport.NewClientConn(ctx, u.Scheme, net.JoinHostPort(u.Hostname(), port))
	if err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", u.Host, cause(err))
	}
	return &Conn{conn, u.Scheme + "://" + u.Host + kbs.BasePath + "/", to.Audience, key}, nil
}

// Close ends the connection.
func (c *Conn) Close() { _ = c.conn.Close() }

// cause drops the local port, so that one fault reads the same every time.
func cause(err error) error {
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		return failed.Err
	}
	return err
}

// RefusedError is an answer other than 200. It keeps none of the server's own words,
// which could quote a key.
type RefusedError struct {
	Status int
	Kind   kbs.ProblemKind
}

func (e *RefusedError) Error() string {
	return fmt.Sprintf("refused with %d (%s)", e.Status, cmp.Or(string(e.Kind), "no reason given"))
}

var problemKind = regexp.MustCompile(`^[A-Za-z]{1,31}$`) // shorter than a key

func refusal(status int, body []byte) *RefusedError {
	var problem kbs.Problem
	_ = json.Unmarshal(body, &problem) // then it has no kind
	kind := strings.TrimPrefix(problem.Type, kbs.NewProblem("", "").Type)
	return &RefusedError{status, kbs.ProblemKind(problemKind.FindString(kind))}
}

func (c *Conn) call(ctx context.Context, method, route string, body []byte) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s %s: %w", method, route, cause(err))
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	token, err := c.key.token(c.audience, time.Now().Add(adminTokenLifetime))
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, method, c.base+route, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := c.conn.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswer))
	if err == nil && resp.StatusCode != http.StatusOK {
		return refusal(resp.StatusCode, answer)
	}
	return err
}

func post[T any](ctx context.Context, c *Conn, route string, body T) error {
	encoded, err := json.Marshal(body)
	if err == nil {
		err = c.call(ctx, http.MethodPost, route, encoded)
	}
	return err
}

type policyRequest struct {
	Type   string `json:"type,omitempty"`
	ID     string `json:"policy_id,omitempty"`
	Policy string `json:"policy"`
}

// SetAttestationPolicy replaces the policy that judges a TPM's evidence.
func (c *Conn) SetAttestationPolicy(ctx context.Context, rego string) error {
	return post(ctx, c, "attestation-policy", policyRequest{"rego", "default_cpu", base64.RawURLEncoding.EncodeToString([]byte(rego))})
}

// SetResourcePolicy replaces the policy that judges a request for a resource.
func (c *Conn) SetResourcePolicy(ctx context.Context, rego string) error {
	return post(ctx, c, "resource-policy", policyRequest{Policy: base64.RawURLEncoding.EncodeToString([]byte(rego))})
}

// SetValues replaces the named reference values. None can be deleted. We never read one back: in
// v0.21, a read during an attestation can leave the server waiting on itself for good.
func (c *Conn) SetValues(ctx context.Context, values map[string]json.RawMessage) error {
	payload, err := json.Marshal(values)
	if err != nil {
		return err
	}
	return post(ctx, c, "reference-value", struct {
		Version string `json:"version"`
		Type    string `json:"type"`
		Payload []byte `json:"payload"`
	}{"0.1.0", "sample", payload})
}

// PutKey stores a disk key as a resource.
func (c *Conn) PutKey(ctx context.Context, resource string, key kbs.DiskKey) error {
	return c.call(ctx, http.MethodPost, "resource/"+resource, key.Resource())
}

// putEmpty stores a resource that holds no secret.
func (c *Conn) putEmpty(ctx context.Context, resource string) error {
	return c.call(ctx, http.MethodPost, "resource/"+resource, []byte("{}"))
}

// take deletes a resource, and reports whether Trustee found it.
func (c *Conn) take(ctx context.Context, resource string) (found bool, err error) {
	err = c.call(ctx, http.MethodDelete, "resource/"+resource, nil)
	if refused, ok := errors.AsType[*RefusedError](err); ok && refused.Kind == resourceError {
		return false, nil
	}
	return err == nil, err
}

// DeleteKey removes a resource. One that is already absent counts as deleted.
func (c *Conn) DeleteKey(ctx context.Context, resource string) error {
	if found, err := c.take(ctx, resource); found || err != nil {
		return err
	}
	// It is absent, or the storage is failing. Only in the first case can we put
	// something there and delete that.
	if err := c.putEmpty(ctx, resource); err != nil {
		return err
	}
	return c.call(ctx, http.MethodDelete, "resource/"+resource, nil)
}
