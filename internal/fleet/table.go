package fleet

import (
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// table holds one kind's objects by name, each reduced to a row. It is a store
// for client-go's reflector, so whole objects are never kept.
type table[O client.Object, R any] struct {
	ix   *Index
	rows map[string]R
	// row reduces an object, or says that it does not count.
	row func(O) (R, bool)
	// link, if set, is told of each row that comes (+1) or goes (-1).
	link func(row R, delta int)
	// after, if set, runs once after each change.
	after func()
}

func newTable[O client.Object, R any](ix *Index, row func(O) (R, bool)) *table[O, R] {
	return &table[O, R]{ix: ix, rows: map[string]R{}, row: row}
}

// change removes the named rows, or all if there are no names, and adds others.
func (t *table[O, R]) change(remove []string, add []any) error {
	added := make(map[string]R, len(add))
	for _, item := range add {
		obj, ok := item.(O)
		if !ok {
			return fmt.Errorf("unexpected %T in a watch", item)
		}
		if row, counts := t.row(obj); counts {
			added[obj.GetName()] = row
		}
	}

	t.ix.mu.Lock()
	defer t.ix.mu.Unlock()
	if remove == nil {
		for name := range t.rows {
			remove = append(remove, name)
		}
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
	close(t.ix.changed)
	t.ix.changed = make(chan struct{})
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
