package dedupe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// lease is how long a lock outlives an owner that never releases it, and
	// the longest that a batch waits for others.
	lease = 2 * time.Second
	// turnLease is how long a member that dies while marking holds up the rest.
	turnLease = 50 * time.Millisecond
)

// errNoTurn means that Redis is well, but other batches of this process used
// up the time.
var errNoTurn = errors.New("timed out behind other batches")

// Marks is Redis's answer for one batch, and that batch's lock.
type Marks struct {
	// Seen says, for each digest given to Mark, whether it was marked before.
	// It is a hint: only the table knows whether the key has a row.
	Seen []bool

	cache    *Cache
	space    *keySpace
	token    string
	packed   packed
	older    []string // tokens of the batches that held locks when this one took its own
	released chan struct{}
}

// Mark marks a batch's distinct, well-mixed key digests in the named key space
// and takes the batch's lock, which the caller must Release. It returns nil
// when Redis gives no answer: within redis.timeout, or at once while Redis is
// known to be away.
func (c *Cache) Mark(ctx context.Context, space string, digests []uint64) *Marks {
	if !c.Up() {
		return nil
	}
	m, err := c.mark(ctx, space, digests, c.store)
	if err != nil {
		c.report(ctx, err)
	}
	return m
}

func (c *Cache) mark(ctx context.Context, space string, digests []uint64, s *store) (*Marks, error) {
	if len(digests) == 0 {
		return &Marks{}, nil
	}
	m := c.newMarks(space, digests)
	if err := m.mark(ctx, m.calls(s)); err != nil {
		m.Release()
		return nil, err
	}
	return m, nil
}

func (c *Cache) newMarks(name string, digests []uint64) *Marks {
	space := c.keySpace(name)
	m := &Marks{
		Seen:     make([]bool, len(digests)),
		cache:    c,
		space:    space,
		token:    fmt.Sprintf("%s%08x", c.id, c.batches.Add(1)),
		packed:   pack(digests, space.salt, c.cluster()),
		released: make(chan struct{}),
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held[m.token] = m
	return m
}

func (c *Cache) keySpace(name string) *keySpace {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.spaces[name] == nil {
		c.spaces[name] = newKeySpace(c.prefix, name)
	}
	return c.spaces[name]
}

// calls returns the lock call, then a mark call for each chunk.
//
// The first takes the turn and the last gives it up, so batches are marked one
// after another, in the order of their locks, while Redis serves other clients
// between chunks. On Cluster no script can reach both the turn and the marks.
func (m *Marks) calls(s *store) []call {
	var turn []string
	if !m.cache.cluster() {
		turn = []string{m.space.turn()}
	}
	calls := []call{{
		script: lockScript,
		keys:   slices.Concat([]string{m.space.lock(m.token), m.space.live()}, turn),
		args:   []any{m.token, lease.Milliseconds(), turnLease.Milliseconds(), m.packed.members},
	}}
	for i, c := range m.packed.chunks {
		runs := make([]byte, 0, 3*len(c.runs))
		for _, r := range c.runs {
			runs = append(runs, byte(r.shard), byte(r.n), byte(r.n>>8))
		}
		calls = append(calls, call{markScript, append(s.keys(m.token, c), turn...), []any{
			m.token, lease.Milliseconds(), turnLease.Milliseconds(), max(s.ttl.Milliseconds(), 1), s.capacity,
			i == len(m.packed.chunks)-1, runs, m.packed.members[c.start*memberSize : c.end*memberSize],
		}})
	}
	return calls
}

// mark sends the calls until they have all run, and reads the answer.
func (m *Marks) mark(ctx context.Context, calls []call) error {
	ctx, cancel := context.WithTimeout(ctx, m.cache.timeout)
	defer cancel()
	select {
	case m.space.marking <- struct{}{}:
		defer func() { <-m.space.marking }()
	case <-ctx.Done():
		return errNoTurn
	}
	patience := time.Now().Add(m.cache.timeout / 3)
	for chunks := m.packed.chunks; ; {
		replies, err := m.cache.run(ctx, calls)
		if failed(err) {
			return err
		}
		if older, err := replies[0].StringSlice(); err == nil {
			m.older = older
		}
		// Once one chunk is refused, so are the rest. Only those are sent again,
		// since a Redis that evicted the turn may have evicted receipts too.
		for _, reply := range replies[1:] {
			answer, err := reply.Text()
			if err != nil {
				break
			}
			if err := m.packed.readAnswer(chunks[0], answer, m.Seen); err != nil {
				return err
			}
			chunks = chunks[1:]
		}
		if len(chunks) == 0 {
			return nil
		}
		calls = slices.Concat(calls[:1], calls[len(calls)-len(chunks):])
		free, err := m.cache.awaitGone(ctx, []string{m.space.turn()}, patience)
		if err != nil {
			return err
		}
		if !free {
			// Marks out of order risk less than no marks at all.
			for i, call := range calls {
				calls[i].keys = call.keys[:len(call.keys)-1] // the turn is the last key
			}
		}
	}
}
