package agent

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"time"

	"github.com/tecoperator/tec-operator/internal/version"
	"github.com/tecoperator/tec-operator/internal/wire/certs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

const (
	connectTimeout = 5 * time.Second
	// requestTimeout covers the TLS handshake too, for which a whole fleet may be queuing.
	requestTimeout = 30 * time.Second
	maxAnswer      = 1 << 20
)

// Client talks to one server, and keeps its session cookie.
type Client struct {
	URL  string
	HTTP *http.Client
	// headers go with each request.
	headers []pin.Header
}

// NewClient trusts the server's CA if it names one, and no other: a node is told
// whom to trust so that the system's roots need not be.
func NewClient(server pin.Server) (*Client, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if server.Cert != "" {
		// A token that was stored with one damaged certificate must still open by the others.
		roots, err := certs.ReadPEM([]byte(server.Cert))
		if config.RootCAs = roots.Pool(); len(roots) == 0 {
			return nil, fmt.Errorf(`its "cert" %w`, err)
		}
	}
	jar, err := cookiejar.New(nil)
	if err != nil {
		return nil, err
	}
	return &Client{URL: strings.TrimRight(server.URL, "/"), HTTP: &http.Client{
		Jar:           jar,
		Timeout:       requestTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			Proxy:           http.ProxyFromEnvironment,
			DialContext:     (&net.Dialer{Timeout: connectTimeout}).DialContext,
			TLSClientConfig: config,
		},
	}}, nil
}

// Close drops the connection.
func (c *Client) Close() { c.HTTP.CloseIdleConnections() }

// RefusedError is a server's answer other than success.
type RefusedError struct {
	Status int
	Detail string
}

func (e *RefusedError) Error() string { return fmt.Sprintf("refused (%d): %s", e.Status, e.Detail) }

// send makes one request, with a JSON body unless that is nil.
func send[T any](ctx context.Context, c *Client, method, path string, body *T) ([]byte, error) {
	var encoded []byte
	if body != nil {
		var err error
		if encoded, err = json.Marshal(body); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, c.URL+path, bytes.NewReader(encoded))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "tec-agent/"+version.Version)
	for _, h := range c.headers {
		req.Header.Set(h.Name, h.Value)
	}
	resp, err := c.HTTP.Do(req)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return nil, failed.Err // the caller names the server
	} else if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswer))
	if err != nil {
		return nil, err
	}
	if resp.StatusCode/100 != 2 {
		var problem struct{ Detail, Message string }
		if json.Unmarshal(answer, &problem) != nil || problem.Detail+problem.Message == "" {
			problem.Detail = fmt.Sprintf("%.200s", answer)
		}
		return nil, &RefusedError{resp.StatusCode, problem.Detail + problem.Message}
	}
	return answer, nil
}
