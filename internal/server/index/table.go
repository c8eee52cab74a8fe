package index

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// tables is what a set of tables share.
type tables struct {
	mu sync.RWMutex
	// changes counts the changes so far, and changed is closed at the next.
	changes uint64
	changed chan struct{}
}

// table holds one kind's objects by name, each reduced to a row. It is a store
// for client-go's reflector, so whole objects are never kept.
type table[O client.Object, R any] struct {
	*tables
	rows map[string]R
	// row reduces an object, or says that it does not count.
	row func(O) (R, bool)
	// link, if set, is told of each row that comes (+1) or goes (-1).
	link func(row R, delta int)
	// after, if set, runs once after each change.
	after func()
}

func newTable[O client.Object, R any](set *tables, row func(O) (R, bool)) *table[O, R] {
	return &table[O, R]{tables: set, rows: map[string]R{}, row: row}
}

// reduced is a row that can travel in a list in its object's place. It never changes.
type reduced[R any] struct {
	name   string
	row    R
	counts bool
}

func (*reduced[R]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (r *reduced[R]) DeepCopyObject() runtime.Object { return r }

func (t *table[O, R]) reduce(item any) (*reduced[R], error) {
	switch obj := item.(type) {
	case *reduced[R]:
		return obj, nil
	case O:
		row, counts := t.row(obj)
		return &reduced[R]{obj.GetName(), row, counts}, nil
	}
	return nil, fmt.Errorf("unexpected %T in a watch", item)
}

// reducePage is for a list, all of whose pages the reflector holds until it has the last.
func (t *table[O, R]) reducePage(page client.ObjectList) (runtime.Object, error) {
	rows := &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: page.GetResourceVersion(), Continue: page.GetContinue()}}
	// With a copy of each item, so that no row keeps the page alive.
	return rows, meta.EachListItemWithAlloc(page, func(item runtime.Object) error {
		r, err := t.reduce(item)
		rows.Items = append(rows.Items, runtime.RawExtension{Object: r})
		return err
	})
}

// change removes the named rows, or all if there are no names, and adds others.
func (t *table[O, R]) change(remove []string, add []any) error {
	added := make(map[string]R, len(add))
	for _, item := range add {
		r, err := t.reduce(item)
		if err != nil {
			return err
		} else if r.counts {
			added[r.name] = r.row
		}
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if remove == nil {
		remove = slices.Collect(maps.Keys(t.rows))
	}
	for _, name := range remove {
		if old, ok := t.rows[name]; ok && t.link != nil {
			t.link(old, -1)
		}
		delete(t.rows, name)
	}
	for name, row := range added {
		if t.rows[name] = row; t.link != nil {
			t.link(row, +1)
		}
	}
	if t.after != nil {
		t.after()
	}
	close(t.changed)
	t.changes, t.changed = t.changes+1, make(chan struct{})
	return nil
}

func (t *table[O, R]) replaceOne(item any, with ...any) error {
	obj, ok := item.(O)
	if !ok {
		return fmt.Errorf("unexpected %T in a watch", item)
	}
	return t.change([]string{obj.GetName()}, with)
}

func (t *table[O, R]) Add(item any) error                  { return t.replaceOne(item, item) }
func (t *table[O, R]) Update(item any) error               { return t.replaceOne(item, item) }
func (t *table[O, R]) Delete(item any) error               { return t.replaceOne(item) }
func (t *table[O, R]) Replace(items []any, _ string) error { return t.change(nil, items) }
func (t *table[O, R]) Resync() error                       { return nil }

func (t *table[O, R]) all() []R { return slices.Collect(maps.Values(t.rows)) }
