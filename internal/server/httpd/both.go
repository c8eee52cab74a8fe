package httpd

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

// tlsHandshake is the first byte of every TLS connection, and of no HTTP request.
const tlsHandshake = 0x16

// bothListener serves TLS and plain HTTP on one port.
type bothListener struct {
	net.Listener
	config  *tls.Config
	ready   chan accepted
	closed  chan struct{}
	closing sync.Once
}

type accepted struct {
	conn net.Conn
	err  error
}

// listenBoth takes a limiter's connections.
func listenBoth(inner net.Listener, config *tls.Config, plain AlsoPlain) net.Listener {
	l := &bothListener{Listener: inner, config: config, ready: make(chan accepted), closed: make(chan struct{})}
	go func() {
		for {
			switch conn, err := inner.Accept(); {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				l.offer(accepted{nil, err})
			case plain.ServesHTTP():
				go l.sort(conn.(*countedConn)) //nolint:forcetypeassert // as the limiter made it
			default:
				l.offer(accepted{tls.Server(conn, config), nil})
			}
		}
	}()
	return l
}

// sort waits for the first byte apart, so that a silent client holds up no other.
func (l *bothListener) sort(conn *countedConn) {
	first := make([]byte, 1)
	_ = conn.SetReadDeadline(time.Now().Add(requestTimeout)) // the server sets its own
	if _, err := io.ReadFull(conn, first); err != nil {
		_ = conn.Close()
	} else if conn.peeked = first; first[0] == tlsHandshake {
		l.offer(accepted{tls.Server(conn, l.config), nil})
	} else {
		l.offer(accepted{conn, nil})
	}
}

func (l *bothListener) offer(a accepted) {
	select {
	case l.ready <- a:
	case <-l.closed:
		if a.conn != nil {
			_ = a.conn.Close()
		}
	}
}

func (l *bothListener) Accept() (net.Conn, error) {
	select {
	case a := <-l.ready:
		return a.conn, a.err
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *bothListener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return l.Listener.Close()
}
