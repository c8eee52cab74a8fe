package httpd

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	jsonv2 "github.com/go-json-experiment/json"

	"github.com/tecoperator/tec-operator/internal/text"
)

// MaxBody is the most that any route takes.
const MaxBody = 1 << 20

// bodies is shared by the servers of a process, as its memory is.
var bodies bodyPool

// BodyError is a request body that cannot be used, and the status to answer with.
type BodyError struct {
	Status  int
	Message string
}

// ReadJSON decodes a request body of at most limit bytes. The decoder is encoding/json/v2, which
// Go has from 1.27. It takes one pass, and refuses a repeated name and text that is not UTF-8.
func ReadJSON[T any](w http.ResponseWriter, r *http.Request, limit int64, into *T) *BodyError {
	metered := &meteredBody{Reader: http.MaxBytesReader(w, r.Body, limit), pool: &bodies, interrupt: func() {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now())
	}}
	body := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), smallBody)+bytes.MinRead))
	_, err := body.ReadFrom(metered)
	metered.release()
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return &BodyError{http.StatusRequestEntityTooLarge, fmt.Sprintf("the body exceeds the limit of %d bytes", limit)}
	} else if errors.Is(err, errCrowdedOut) {
		return &BodyError{http.StatusServiceUnavailable, fmt.Sprintf("bodies that are still arriving exceed the limit of %d MiB, and this was the oldest; try again", bodyMemory>>20)}
	} else if err != nil {
		return &BodyError{http.StatusBadRequest, "the body did not arrive whole"}
	}
	if err := jsonv2.Unmarshal(body.Bytes(), into); err != nil {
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

// hearingOut discards what a handler has left of a body. Closing a connection with bytes unread resets it, and the
// client may then lose the answer. net/http guards against that only on a connection that was to stay open. A client
// that waits to be asked for its body sends none.
func hearingOut(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if next.ServeHTTP(w, r); r.Close && r.ContentLength <= MaxBody && r.Header.Get("Expect") == "" {
			_, _ = io.CopyN(io.Discard, r.Body, MaxBody)
		}
	})
}
