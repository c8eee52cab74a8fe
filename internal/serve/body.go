package serve

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"golang.org/x/sync/semaphore"

	"github.com/tecoperator/tec-operator/internal/text"
)

const (
	// MaxBody is the most that any route takes.
	MaxBody = 1 << 20
	// smallBody is above what a stock node sends. Larger bodies share bodyMemory, of which one
	// source may have half, and wait up to bodyWait for their part.
	smallBody  = 8 << 10
	bodyMemory = 128 << 20
	bodyWait   = 5 * time.Second
)

// reserveBody sets memory aside for a request's body in each pool. Call release when done.
func reserveBody(r *http.Request, pools ...*semaphore.Weighted) (release func(), ok bool) {
	size := r.ContentLength
	if size < 0 || size > MaxBody {
		size = MaxBody
	} else if size <= smallBody {
		return func() {}, true
	}
	ctx, cancel := context.WithTimeout(r.Context(), bodyWait)
	defer cancel()
	held := 0
	for held < len(pools) && pools[held].Acquire(ctx, size) == nil {
		held++
	}
	return func() {
		for _, pool := range pools[:held] {
			pool.Release(size)
		}
	}, held == len(pools)
}

// BodyError is a request body that cannot be used, and the status to answer with.
type BodyError struct {
	Status  int
	Message string
}

// ReadJSON decodes a request body of at most limit bytes. The decoder is encoding/json/v2, which
// Go has from 1.27. It takes one pass, and refuses a repeated name and text that is not UTF-8.
func ReadJSON[T any](w http.ResponseWriter, r *http.Request, limit int64, into *T) *BodyError {
	body := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), limit)+bytes.MinRead))
	_, err := body.ReadFrom(http.MaxBytesReader(w, r.Body, limit))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return &BodyError{http.StatusRequestEntityTooLarge, fmt.Sprintf("the body exceeds the limit of %d bytes", limit)}
	} else if err != nil {
		return &BodyError{http.StatusBadRequest, "the body did not arrive whole"}
	}
	if err := jsonv2.Unmarshal(text.Trim(body.Bytes()), into); err != nil {
		return &BodyError{http.StatusBadRequest, "the body is not the expected JSON: " + text.Line(err.Error(), 200)}
	}
	return nil
}

// WriteJSON sends an answer that no cache may keep.
func WriteJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) //nolint:errchkjson // the client has gone
}
