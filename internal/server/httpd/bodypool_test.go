package httpd

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestStalledBodiesGiveWayToANewOne(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body string
		if bad := ReadJSON(w, r, MaxBody, &body); bad != nil {
			http.Error(w, bad.Message, bad.Status)
		}
	}))
	t.Cleanup(server.Close)
	whole := `"` + strings.Repeat("x", MaxBody-2) + `"`
	answers := make(chan int, 2*bodyMemory/MaxBody)
	send := func(body string, status chan<- int) {
		conn, err := (&net.Dialer{}).DialContext(t.Context(), "tcp", server.Listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s", MaxBody, body)
		go func() {
			if resp, err := http.ReadResponse(bufio.NewReader(conn), nil); err == nil {
				status <- resp.StatusCode
				_ = resp.Body.Close()
			}
		}()
	}

	const over = 3
	for range bodyMemory/MaxBody + over {
		send(whole[:MaxBody-1], answers)
	}
	for range over {
		if status := <-answers; status != http.StatusServiceUnavailable {
			t.Fatal("a stalled request got", status)
		}
	}
	own := make(chan int, 1)
	if send(whole, own); <-own != http.StatusOK {
		t.Fatal("a whole request was refused")
	}
}
