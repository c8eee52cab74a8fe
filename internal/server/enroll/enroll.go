// Package enroll serves the two endpoints that a node calls on its first boot, and the broker's route
// that sends it back there with a new TPM.
package enroll

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// apiTimeout keeps an answer within the 10 s that Ignition waits for one.
const apiTimeout = 8 * time.Second

// Server holds what the two endpoints need. Neither can read a disk key.
type Server struct {
	Client *kube.Client
	// Clusters is a cache of cluster objects and images, so that enrolling lists nothing.
	Clusters client.Reader
	// CADir holds SECRET/ca.crt for each TLS Secret. If it is empty, they are read from the API.
	CADir   string
	Backlog *Backlog
	Log     *slog.Logger
}

func (s *Server) active(ctx context.Context) (*kube.Cluster, error) {
	active, err := fleet.ReadCluster(ctx, s.Clusters.List)
	if err != nil {
		return nil, fmt.Errorf("reading the TrustedExecutionCluster: %w", err)
	}
	return active, nil
}

func (s *Server) ready(ctx context.Context) error {
	_, err := s.active(ctx)
	return errors.Join(err, s.Backlog.ready())
}

// owner returns the cluster object as the API server has it now, so that a stale
// cache gives no child to one that is going.
func (s *Server) owner(ctx context.Context) (*kube.Cluster, error) {
	cached, err := s.active(ctx)
	if err != nil {
		return nil, err
	} else if cached == nil {
		return nil, errors.New("there is no TrustedExecutionCluster")
	}
	var cluster kube.Cluster
	if err := s.Client.Get(ctx, s.Client.Key(cached.Name), &cluster); err != nil {
		return nil, fmt.Errorf("reading the TrustedExecutionCluster: %w", err)
	}
	if !fleet.TakesMachines(&cluster) {
		return nil, errors.New("the TrustedExecutionCluster is being installed or deleted")
	}
	return &cluster, nil
}
