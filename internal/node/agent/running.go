package agent

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

const (
	// firstPause is the pause after a failure, until a broker has named the time between heartbeats. It doubles up to that time.
	firstPause       = 2 * time.Second
	defaultHeartbeat = 6 * time.Minute
)

// attestRunning asks the cluster's own broker alone, since a standby has no Kubernetes. csr may be nil.
func (a *agent) attestRunning(ctx context.Context, csr []byte) (answer kbs.NodeAnswer, _ error) {
	h, err := a.handover()
	if err != nil {
		return answer, err
	}
	server := h.Settings.Servers[0]
	if !strings.HasPrefix(server.URL, "https:") {
		return answer, errors.New("this node reaches its broker without TLS, so anyone on the path could name its cluster; \"tec rotate\" and a reboot move it to TLS")
	}
	c, err := NewClient(server)
	if err != nil {
		return answer, err
	}
	defer c.Close()
	// The TPM is open only for this long, so nothing of ours stays loaded in it.
	t, err := a.openTPM()
	if err != nil {
		return answer, err
	}
	defer t.Close()
	t.DerivedAK = h.Settings.DerivedAK
	quoter, err := a.quoter(ctx, t)
	if err != nil {
		return answer, err
	}
	id, _, _ := kbs.ParseKeyPath(h.Settings.Path)
	if answer, err = c.Running(ctx, quoter, kbs.NodeRequest{Machine: id, VolumeEvents: a.volumeEvents(h), CSR: csr}); err != nil {
		err = fmt.Errorf("%s: %w", server.URL, err)
	}
	return answer, err
}

// heartbeat attests until ctx ends, and speaks when the outcome changes.
func (a *agent) heartbeat(ctx context.Context) error {
	if _, err := a.handover(); err != nil {
		return err
	}
	for interval, pause, said := defaultHeartbeat, time.Duration(0), ""; ; {
		answer, err := a.attestRunning(ctx, nil)
		outcome, next := "this node passes", min(max(2*pause, firstPause), interval)
		if pause = next; ctx.Err() != nil {
			return nil //nolint:nilerr // it has been told to stop
		} else if err != nil {
			outcome = err.Error()
		} else {
			interval = time.Duration(max(answer.HeartbeatSeconds, 1)) * time.Second
			pause, next = 0, interval
		}
		if outcome != said {
			said = outcome
			a.say("%s", outcome)
		}
		// The jitter spreads out a fleet that booted together.
		select {
		case <-time.After(next*9/10 + rand.N(next/5)):
		case <-ctx.Done():
			return nil
		}
	}
}
