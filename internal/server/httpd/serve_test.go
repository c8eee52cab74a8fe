package httpd

import (
	"bufio"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/tecoperator/tec-operator/test/fixture"
)

// A proxy may ask for each connection to be closed, and a body may come well after its headers.
func TestARefusalThatNeedsNoBodyReachesAClientThatIsStillSending(t *testing.T) {
	listener := fixture.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	go func() {
		_ = Run(t.Context(), listener, http.NotFoundHandler(), nil, Limits{}, slog.New(slog.DiscardHandler))
	}()
	const head = "POST / HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Length: 3\r\n"
	for name, parts := range map[string][]string{"it sends the body late": {head + "\r\n", "a", "b", "c"}, "it waits to be asked": {head + "Expect: 100-continue\r\n\r\n"}} {
		t.Run(name, func(t *testing.T) {
			conn := fixture.Must(new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String()))
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(requestTimeout - time.Second))
			for _, part := range parts {
				if _, err := fmt.Fprint(conn, part); err != nil {
					t.Fatal(err)
				}
				time.Sleep(50 * time.Millisecond)
			}
			answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
			if err != nil {
				t.Fatal(err)
			}
			defer answer.Body.Close()
			if answer.StatusCode != http.StatusNotFound {
				t.Errorf("the answer is %s", answer.Status)
			}
		})
	}
}
