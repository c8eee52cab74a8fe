package controller

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/audit"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// recordChanges writes an audit record for each change that the cache sees from now on. Only the leader runs it.
func recordChanges(ctx context.Context, c cache.Cache, out *audit.Stream) error {
	out.Write(audit.Record{Event: audit.Start})
	return errors.Join(record(ctx, c, out, audit.OfMachine), record(ctx, c, out, audit.OfImage), record(ctx, c, out, audit.OfCluster),
		record(ctx, c, out, func(before, after *corev1.Secret) []audit.Record {
			if after != nil || kube.RoleOf(before) != v1alpha1.RoleRetainedKey {
				return nil
			}
			return []audit.Record{{Event: audit.Deletion, Message: "The retained key in the Secret " + before.Name + " is gone: erased, expired or restored."}}
		}))
}

func record[T any, P kube.Object[T]](ctx context.Context, c cache.Cache, out *audit.Stream, changes func(before, after P) []audit.Record) error {
	informer, err := c.GetInformer(ctx, P(new(T)))
	if err != nil {
		return err
	}
	write := func(before, after any) {
		if gone, ok := before.(toolscache.DeletedFinalStateUnknown); ok {
			before = gone.Obj
		}
		b, _ := before.(P) // nil stays nil
		a, _ := after.(P)
		for _, r := range changes(b, a) {
			out.Write(r)
		}
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerDetailedFuncs{
		UpdateFunc: write, DeleteFunc: func(gone any) { write(gone, nil) },
		AddFunc: func(added any, wasThere bool) {
			if !wasThere {
				write(nil, added)
			}
		},
	})
	return err
}
