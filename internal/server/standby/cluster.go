package standby

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/server/index"
)

const (
	apiTimeout = 10 * time.Second
	maxRenew   = time.Minute
	// A deletion is followed once no other has come for settle, so that the start of a mass deletion is
	// not taken for a revocation. Deletions that keep coming hold it up for maxSettle at most.
	settle    = 2 * time.Second
	maxSettle = 10 * time.Minute
)

// A watch or a read may be the first to meet these.
var (
	errRefused     = errors.New("the cluster refuses its credentials")
	errLostContact = errors.New("it has lost contact with the cluster")
)

// clusterSource follows the Kubernetes API.
type clusterSource struct {
	client *kube.Client
	mirror *index.Mirror
	renew  time.Duration
	// changes and current are the mirror's state as last taken in.
	changes uint64
	current time.Time
	// lost counts the nodes and images that wait to go. first and latest are when that began, and last changed.
	lost          int
	first, latest time.Time
	// deleted is when witness last saw the cluster object go.
	deleted atomic.Pointer[time.Time]
}

func (s *Server) newClusterSource(ctx context.Context) (*clusterSource, error) {
	target := kube.Target{Config: s.Follow.Config, Namespace: cmp.Or(s.Follow.Namespace, s.served.Load().Namespace)}
	c, err := target.NewClient(kube.BrokerManager)
	if err != nil {
		return nil, err
	}
	renew := min(cmp.Or(s.MaxAge/4, maxRenew), cmp.Or(s.MaxStale/4, maxRenew), maxRenew)
	source, uid := &clusterSource{client: c, mirror: index.StartMirror(ctx, c, renew), renew: renew}, s.served.Load().Cluster.UID
	go wait.UntilWithContext(ctx, func(ctx context.Context) { source.witness(ctx, uid) }, retryPause)
	return source, nil
}

// witness keeps one watch open for as long as it can. A deleted namespace may take our account first,
// and the mirror is then refused at its next renewal. A watch is authorised only when it opens.
func (c *clusterSource) witness(ctx context.Context, uid types.UID) {
	const month = 30 * 24 * 60 * 60
	w, err := c.client.Watch(ctx, &v1alpha1.TrustedExecutionClusterList{}, &client.ListOptions{Namespace: c.client.Namespace, Raw: &metav1.ListOptions{TimeoutSeconds: new(int64(month))}})
	if err != nil {
		return
	}
	defer w.Stop()
	for event := range w.ResultChan() {
		if cluster, ok := event.Object.(*kube.Cluster); ok && cluster.UID == uid && (event.Type == watch.Deleted || cluster.DeletionTimestamp != nil) {
			c.deleted.Store(new(time.Now()))
		}
	}
}

func (c *clusterSource) contact() (time.Time, bool) {
	_, at := c.mirror.State()
	return at, c.mirror.Refused()
}

func (c *clusterSource) next(ctx context.Context, last *backup.Backup) (*backup.Backup, error) {
	changes, contact := c.mirror.State()
	if at := c.deleted.Load(); at != nil && at.After(contact) {
		return nil, checkCluster(last, nil)
	} else if contact.IsZero() || (changes == c.changes && contact.Equal(c.current)) {
		switch {
		case c.mirror.Refused():
			return nil, errRefused
		case contact.IsZero():
			return nil, errors.New("it has not reached the cluster yet")
		case time.Since(contact) > 2*c.renew+apiTimeout:
			return nil, errLostContact
		}
		return nil, nil
	}
	next := backup.Of(c.mirror.Objects(), c.client.Namespace)
	if err := cmp.Or(checkCluster(last, next.Cluster), checkDeletions(last, next)); err != nil {
		return nil, err
	}
	settled := c.settled(last, next)
	if err := c.confirm(ctx, last); err != nil || !settled {
		return nil, err
	}
	if next.Time, next.Followed = contact.UTC(), next.Time; next.Time.Before(last.Time) {
		next.Time = last.Time
	}
	c.changes, c.current, c.lost = changes, contact, 0
	return next, nil
}

func checkCluster(last *backup.Backup, c *kube.Cluster) error {
	if c == nil || c.DeletionTimestamp != nil {
		return fmt.Errorf("the cluster object is missing, and %w", errFleetLost)
	} else if c.UID != last.Cluster.UID {
		return fmt.Errorf("the cluster object has another UID, and %w; to follow it, restart this broker from a new backup", errFleetLost)
	}
	return nil
}

func (c *clusterSource) settled(last, next *backup.Backup) bool {
	lost, now := last.Nodes().Difference(next.Nodes()).Len()+max(len(last.Images)-len(next.Images), 0), time.Now()
	if c.lost == 0 {
		c.first = now
	}
	if lost != c.lost {
		c.lost, c.latest = lost, now
	}
	return lost == 0 || now.Sub(c.latest) >= settle || now.Sub(c.first) >= maxSettle
}

// confirm asks the API server after we have looked. The kinds' watches are in no order, so the
// Machines of an uninstall may go before we see the cluster object go.
func (c *clusterSource) confirm(ctx context.Context, last *backup.Backup) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	if c.lost > 0 {
		// Our role cannot read the namespace, but nothing can be created in one that is being deleted.
		probe := &corev1.Event{ObjectMeta: metav1.ObjectMeta{Name: kube.ProbeName, Namespace: c.client.Namespace}}
		if apierrors.HasStatusCause(c.client.Create(ctx, probe, client.DryRunAll), corev1.NamespaceTerminatingCause) {
			return fmt.Errorf("the namespace is being deleted, and %w", errFleetLost)
		}
	}
	live, err := fleet.ReadCluster(ctx, c.client.ListHere)
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		return fmt.Errorf("%w: %w", errRefused, err)
	} else if err != nil {
		return fmt.Errorf("%w: %w", errLostContact, err)
	}
	return checkCluster(last, live)
}
