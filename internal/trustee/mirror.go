package trustee

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"slices"
)

const (
	// MarkerPrefix and a random name make a marker: the resource that says that we have filled this process. It goes last.
	MarkerPrefix = "tec/marker/"
	// maxBatch leaves room for base64 within Trustee's default limit of 2 MiB.
	maxBatch = 512 << 10
)

// Mirror remembers what one Trustee holds, so that only changes are sent. The zero
// value knows nothing. It is not safe for concurrent use.
type Mirror struct {
	// marker was stored in Trustee after the fill. If Trustee no longer has it, the other fields are void.
	marker string
	// values and keys have no entry for what is not known. A key's is its checksum,
	// or "" if it is absent.
	values shards
	keys   map[string]string
	// narrowed is true while a session may rest on something that has been withdrawn.
	narrowed bool
	// holds is the content that the last sync left it with, if that had no failure and was no fill.
	holds *Content
}

// Outcome is how a sync ended.
type Outcome struct {
	// Err is what cut it short.
	Err error
	// Refused holds each resource that Trustee would not store or delete.
	Refused map[string]error
	// Filled is true if it started from nothing known.
	Filled bool
}

// Sync brings the Trustee at the other end of c to want. If that is so already, it
// costs two calls.
func (m *Mirror) Sync(ctx context.Context, c *Conn, want *Content) Outcome {
	// The check is strict before anything is sent, and once after each fill.
	known, err := m.recognises(ctx, c, m.holds != want)
	if err != nil {
		return Outcome{Err: err}
	}
	o := Outcome{Refused: map[string]error{}, Filled: !known}
	if o.Filled {
		*m = Mirror{values: shards{}, keys: map[string]string{}, narrowed: true}
	} else if m.holds == want {
		return o
	}
	m.holds = nil
	if o.Err = m.send(ctx, c, want, o); o.Err == nil && len(o.Refused) == 0 && !o.Filled {
		m.holds = want
	}
	return o
}

// recognises reports whether this Trustee still has our marker. An admin cannot read a resource, so we
// delete it and put it back. That proves nothing of storage in which any delete succeeds, so with
// strict a second one must find it gone. Trustee logs that as an error, so it is not for every poll.
func (m *Mirror) recognises(ctx context.Context, c *Conn, strict bool) (bool, error) {
	if m.marker == "" {
		return false, nil
	} else if found, err := c.take(ctx, m.marker); !found {
		return false, err
	}
	if strict {
		if found, err := c.take(ctx, m.marker); found || err != nil {
			return false, err
		}
	}
	return true, c.putEmpty(ctx, m.marker)
}

func (m *Mirror) send(ctx context.Context, c *Conn, want *Content, o Outcome) error {
	// Withdrawals go first, so that no key can hold them up. In a fill this also puts
	// our policies in place before any key. It leaves the grants for later then, since
	// Trustee may be serving nodes from an earlier operator's.
	err := m.setValues(ctx, c, bootShards(), want.Boots.shards)
	if err == nil && !o.Filled {
		err = m.setValues(ctx, c, grantShards(), m.grants(want))
	}
	if err == nil {
		err = m.endSessions(ctx, c)
	}
	if err != nil {
		return err
	}

	for path, key := range want.Keys {
		if err := m.setKey(path, key.Checksum(), o, func() error { return c.PutKey(ctx, path, key) }); err != nil {
			return err
		}
	}
	if err := m.setValues(ctx, c, grantShards(), m.grants(want)); err != nil {
		return err
	}
	if err := m.endSessions(ctx, c); err != nil {
		return err
	}
	for _, path := range want.Absent {
		if err := m.setKey(path, "", o, func() error { return c.DeleteKey(ctx, path) }); err != nil {
			return err
		}
	}
	m.forgetOthers(want)

	if !o.Filled {
		return nil
	} else if err := c.putEmpty(ctx, ReadyResource); err != nil {
		return err
	}
	m.marker = MarkerPrefix + rand.Text()
	return c.putEmpty(ctx, m.marker)
}

// grants leaves out each whose key has not arrived: something older may be at its path.
func (m *Mirror) grants(want *Content) shards {
	s := shards{}
	for _, g := range want.Grants {
		if key, ok := want.Keys[g.Path]; ok && m.keys[g.Path] == key.Checksum() {
			s[g.Shard] = append(s[g.Shard], g.entry)
		}
	}
	return s.sorted()
}

// setKey notes a refusal and goes on, so that one Machine holds up no other.
func (m *Mirror) setKey(path, checksum string, o Outcome, write func() error) error {
	if have, known := m.keys[path]; known && have == checksum {
		return nil
	}
	delete(m.keys, path)
	err := write()
	if _, refused := errors.AsType[*RefusedError](err); refused {
		o.Refused[path] = err
		return nil
	} else if err == nil {
		m.keys[path] = checksum
	}
	return err
}

func (m *Mirror) forgetOthers(want *Content) {
	absent := map[string]bool{}
	for _, path := range want.Absent {
		absent[path] = true
	}
	maps.DeleteFunc(m.keys, func(path, _ string) bool {
		_, wanted := want.Keys[path]
		return !wanted && !absent[path]
	})
}

func (m *Mirror) setValues(ctx context.Context, c *Conn, names []Shard, want shards) error {
	batch, size := map[string]json.RawMessage{}, 0
	flush := func() error {
		if len(batch) == 0 {
			return nil
		}
		if err := c.SetValues(ctx, batch); err != nil {
			return err
		}
		for name := range batch {
			m.values[Shard(name)] = want[Shard(name)]
		}
		batch, size = map[string]json.RawMessage{}, 0
		return nil
	}
	for _, name := range names {
		have, known := m.values[name]
		if known && slices.Equal(have, want[name]) {
			continue
		}
		value := list(want[name])
		if size+len(value) > maxBatch {
			if err := flush(); err != nil {
				return err
			}
		}
		m.narrowed = m.narrowed || !known || !subset(have, want[name])
		delete(m.values, name)
		batch[string(name)], size = value, size+len(name)+len(value)
	}
	return flush()
}

func subset(part, sorted []string) bool {
	return !slices.ContainsFunc(part, func(entry string) bool {
		_, found := slices.BinarySearch(sorted, entry)
		return !found
	})
}

func (m *Mirror) endSessions(ctx context.Context, c *Conn) error {
	if !m.narrowed {
		return nil
	}
	err := newEpoch(ctx, c)
	m.narrowed = err != nil
	return err
}
