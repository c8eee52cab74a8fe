package store

import (
	"bytes"
	"context"
	"crypto/md5" //nolint:gosec // S3's check of the transfer, which a bucket with object lock demands
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/certs"
)

// answerTimeout ends a request to a server that has gone silent.
const answerTimeout = 30 * time.Second

type bucket struct {
	api          *minio.Core
	transport    *http.Transport
	name, prefix string
}

func openBucket(location string, access Access) (Store, error) {
	credential := func(name string) string {
		return strings.TrimSpace(string(text.Pasted([]byte(access.Credential(name)))))
	}
	id, secret := credential("AWS_ACCESS_KEY_ID"), credential("AWS_SECRET_ACCESS_KEY")
	endpoint, err := url.Parse(strings.TrimSpace(access.Endpoint))
	if err != nil || endpoint.Host == "" || (endpoint.Scheme != "http" && endpoint.Scheme != "https") {
		return nil, fmt.Errorf("the S3 endpoint is %.100q; it needs http://host[:port] or https://host[:port]", access.Endpoint)
	} else if id == "" || secret == "" {
		return nil, errors.New("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must both be set")
	}
	b := &bucket{}
	if b.transport, err = minio.DefaultTransport(true); err != nil {
		return nil, err
	}
	b.transport.ResponseHeaderTimeout = answerTimeout
	if ca := credential("ca.crt"); ca != "" {
		bundle, err := certs.ReadPEM([]byte(ca))
		if err != nil {
			return nil, fmt.Errorf("ca.crt %w", err)
		}
		b.transport.TLSClientConfig.RootCAs = bundle.Pool()
	}
	if b.name, b.prefix, _ = strings.Cut(strings.Trim(location, "/ "), "/"); b.prefix != "" {
		b.prefix += "/"
	}
	b.api, err = minio.NewCore(endpoint.Host, &minio.Options{
		Creds: credentials.NewStaticV4(id, secret, credential("AWS_SESSION_TOKEN")), Secure: endpoint.Scheme == "https",
		Region: access.Region, Transport: b.transport, MaxRetries: 1, // the caller retries, and shows each failure meanwhile
	})
	return b, err
}

// Create sends one plain PUT of known length. Some stores keep a body's chunk framing as its content.
func (b *bucket) Create(ctx context.Context, name string, content []byte) error {
	options := minio.PutObjectOptions{DisableContentSha256: true}
	options.SetMatchETagExcept("*")
	transfer, signed := md5.Sum(content), sha256.Sum256(content) //nolint:gosec // as above
	_, err := b.api.PutObject(ctx, b.name, b.prefix+name, bytes.NewReader(content), int64(len(content)),
		base64.StdEncoding.EncodeToString(transfer[:]), hex.EncodeToString(signed[:]), options)
	return describe(err)
}

func (b *bucket) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	body, _, _, err := b.api.GetObject(ctx, b.name, b.prefix+name, minio.GetObjectOptions{})
	return body, describe(err)
}

func (b *bucket) List(ctx context.Context) (names []string, _ error) {
	for object := range b.api.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix}) {
		if object.Err != nil {
			return nil, describe(object.Err)
		}
		names = append(names, strings.TrimPrefix(object.Key, b.prefix))
	}
	return names, ctx.Err() // the library ends the list without a word
}

func (b *bucket) Close() { b.transport.CloseIdleConnections() }

// describe gives the store's own words, with its status and code.
func describe(err error) error {
	answer, ok := errors.AsType[minio.ErrorResponse](err)
	if !ok {
		return err
	}
	err = fmt.Errorf("the store answered %d %s: %s", answer.StatusCode, answer.Code, text.Line(answer.Message, 500))
	if answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden {
		return fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return err
}
