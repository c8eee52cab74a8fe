package server

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/server/broker"
	"github.com/tecoperator/tec-operator/internal/server/enroll"
)

// brokers gives a node whose key is rotated the same servers as a node that enrols.
func brokers(target kube.Target) (broker.Servers, error) {
	c, err := target.NewClient(kube.BrokerManager)
	if err != nil {
		return nil, err
	}
	s := &enroll.Server{CA: func(ctx context.Context, name string) ([]byte, error) {
		var list corev1.SecretList // the broker's role has list, and no get
		if err := c.ListHere(ctx, &list, client.MatchingFields{"metadata.name": name}); err != nil {
			return nil, err
		} else if len(list.Items) == 0 {
			return nil, errors.New("there is no such Secret")
		}
		return list.Items[0].Data["ca.crt"], nil
	}}
	return s.Brokers, nil
}
