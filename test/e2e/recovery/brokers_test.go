package recovery_test

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/internal/server/standby"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// backUp writes fleet.age.
func (s *site) backUp() {
	s.Helper()
	s.Shell("tec backup -r " + s.recipient + " fleet.age")
}

func (s *site) brokerCommand(flags string) (command, url string) {
	port := s.freePort()
	return fmt.Sprintf("tec broker --listen-host %s --port %d %s", s.Host, port, flags), "http://" + harness.Address(s.Host, port)
}

// startBroker runs "tec broker" with the flags, and returns its URL.
func (s *site) startBroker(log, flags string) (string, *harness.Process) {
	command, url := s.brokerCommand(flags)
	return url, s.Start(log, command)
}

// startStandby serves fleet.age in this process, and follows the API through the link, with the
// broker's role. live may be empty.
func (s *site) startStandby(link *harness.Link, live string, maxStale time.Duration) (url string, stop func()) {
	s.Helper()
	o := standby.Options{From: s.File("fleet.age"), Reader: s.reader, MaxStale: maxStale, Follow: new(s.Target(component.Broker.ServiceAccount, link)), Log: s.Logger()}
	if live != "" {
		o.LiveFile = s.File(live)
	}
	broker, err := standby.Open(s.Context(), o)
	s.Must(err)
	listener := fixture.Must(server.Listen(s.Context(), s.Host, 0))
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- broker.Run(ctx, listener) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			s.Errorf("the standby stopped: %v", err)
		}
		broker.Close()
	})
	s.Cleanup(stop)
	return "http://" + listener.Addr().String(), stop
}

func (s *site) awaitStatus(broker string, ok func(kbs.Snapshot) bool) {
	s.Helper()
	s.Await(func() error {
		var status kbs.Snapshot
		body, err := harness.Get(s.Context(), broker+"/snapshot")
		return e2e.Unless(err == nil && json.Unmarshal(body, &status) == nil && ok(status), fmt.Sprint("the standby says ", string(body), err))
	})
}

func following(status kbs.Snapshot) bool { return status.Following }

func notFollowing(words ...string) func(kbs.Snapshot) bool {
	return func(status kbs.Snapshot) bool { return !status.Following && e2e.Missing(status.Why, words...) == "" }
}
