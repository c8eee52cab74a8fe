package standby

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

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
}

func (s *Server) newClusterSource(ctx context.Context) (*clusterSource, error) {
	target := kube.Target{Config: s.Follow.Config, Namespace: cmp.Or(s.Follow.Namespace, s.served.Load().Namespace)}
	c, err := target.NewClient(kube.BrokerManager)
	if err != nil {
		return nil, err
	}
	renew := min(cmp.Or(s.MaxAge/4, maxRenew), cmp.Or(s.MaxStale/4, maxRenew), maxRenew)
	return &clusterSource{client: c, mirror: index.StartMirror(ctx, c, renew), renew: renew}, nil
}

func (c *clusterSource) contact() (time.Time, bool) {
	_, at := c.mirror.State()
	return at, c.mirror.Refused()
}

func (c *clusterSource) next(ctx context.Context, last *backup.Backup) (*backup.Backup, error) {
	changes, contact := c.mirror.State()
	if contact.IsZero() || (changes == c.changes && contact.Equal(c.current)) {
		switch {
		case c.mirror.Refused():
			return nil, errors.New("the cluster refuses its credentials")
		case contact.IsZero():
			return nil, errors.New("it has not reached the cluster yet")
		case time.Since(contact) > 2*c.renew+apiTimeout:
			return nil, errors.New("it has lost contact with the cluster")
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
	if err != nil {
		return fmt.Errorf("it cannot reach the cluster: %w", err)
	}
	return checkCluster(last, live)
}
