package harness

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

func (cp *ControlPlane) snapshotDir() string { return filepath.Join(cp.dir, "etcd-snapshot") }

// Snapshot copies etcd's data, as a snapshot of its disk would. It replaces the last one.
func (cp *ControlPlane) Snapshot() error {
	if err := cp.Etcd.Freeze(); err != nil {
		return err
	}
	return errors.Join(replaceDir(cp.snapshotDir(), cp.env.ControlPlane.Etcd.DataDir), cp.Etcd.Thaw())
}

// Rollback puts the Snapshot back, with its old revision. As Kubernetes asks, the API server and the
// collector are restarted with etcd. The address and the credentials stay as they are.
func (cp *ControlPlane) Rollback() error {
	ctx, cancel := context.WithTimeout(context.Background(), cp.env.ControlPlaneStartTimeout)
	defer cancel()
	cp.controller.Kill()
	if err := errors.Join(cp.APIServer.kill(), cp.Etcd.kill()); err != nil {
		return err
	} else if err := replaceDir(cp.env.ControlPlane.Etcd.DataDir, cp.snapshotDir()); err != nil {
		return err
	} else if err := errors.Join(cp.Etcd.restart(), cp.APIServer.restart()); err != nil {
		return err
	}
	config := rest.CopyConfig(cp.Config)
	config.Timeout = 10 * time.Second
	admin, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	ready, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return err
	}
	err = Await(ctx, func() error {
		if _, err := GetWith(ctx, admin, ready.JoinPath("readyz").String()); err != nil {
			return err
		}
		return cp.Client.List(ctx, &v1alpha1.MachineList{}, client.Limit(1))
	})
	return errors.Join(err, cp.startCollector())
}

func replaceDir(dir, with string) error {
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	// Most of etcd's log files is zeros.
	_, err := Run(context.Background(), nil, nil, "cp", "-a", "--sparse=always", with, dir)
	return err
}

// Rewind is one Snapshot and one Rollback, which the tests that run at the same time share, since
// a restart takes seconds. No other test may use the control plane meanwhile.
type Rewind struct {
	snapshot, rollback meeting
	// members counts the tests that have joined and not ended. over closes after the last.
	members int
	over    chan struct{}
}

// meeting acts once every member has arrived or ended.
type meeting struct {
	act     func() error
	awaited map[*testing.T]bool
	done    chan struct{}
	err     error
}

// rewinds guards every Rewind, and has each control plane's latest.
var rewinds = struct {
	sync.Mutex
	latest map[*ControlPlane]*Rewind
}{latest: map[*ControlPlane]*Rewind{}}

// JoinRewind adds a running test to the Rewind that has no snapshot yet. One that comes too late
// waits for the next. So a test joins early, once it is past t.Parallel.
func (cp *ControlPlane) JoinRewind(t *testing.T) *Rewind {
	rewinds.Lock()
	defer rewinds.Unlock()
	r := rewinds.latest[cp]
	for ; r != nil && r.members > 0 && len(r.snapshot.awaited) == 0; r = rewinds.latest[cp] {
		rewinds.Unlock()
		<-r.over
		rewinds.Lock()
	}
	if r == nil || r.members == 0 {
		r = &Rewind{snapshot: newMeeting(cp.Snapshot), rollback: newMeeting(cp.Rollback), over: make(chan struct{})}
		rewinds.latest[cp] = r
	}
	r.members++
	r.snapshot.awaited[t], r.rollback.awaited[t] = true, true
	t.Cleanup(func() {
		r.snapshot.arrive(t)
		r.rollback.arrive(t)
		rewinds.Lock()
		defer rewinds.Unlock()
		if r.members--; r.members == 0 {
			close(r.over)
		}
	})
	return r
}

func newMeeting(act func() error) meeting {
	return meeting{act: act, awaited: map[*testing.T]bool{}, done: make(chan struct{})}
}

func (m *meeting) arrive(t *testing.T) {
	rewinds.Lock()
	last := m.awaited[t] && len(m.awaited) == 1
	delete(m.awaited, t)
	rewinds.Unlock()
	if last {
		m.err = m.act()
		close(m.done)
	}
}

func (m *meeting) attend(t *testing.T) {
	t.Helper()
	m.arrive(t)
	if <-m.done; m.err != nil {
		t.Fatal(m.err)
	}
}

// Snapshot returns once it has been taken, which is when every member has asked.
func (r *Rewind) Snapshot(t *testing.T) { t.Helper(); r.snapshot.attend(t) }

// Rollback returns once the API answers from the snapshot.
func (r *Rewind) Rollback(t *testing.T) { t.Helper(); r.rollback.attend(t) }
