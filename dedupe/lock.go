package dedupe

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	pollInterval = 2 * time.Millisecond
	// releaseQueue bounds the releases not yet sent. Past it, leases end locks.
	releaseQueue = 1024
)

// Wait returns once every older batch that holds one of the seen keys has
// released its lock, and after two seconds at the latest. A batch waits only
// for older ones, so waiting forms no cycle.
func (m *Marks) Wait(ctx context.Context) {
	if m == nil || len(m.older) == 0 || !slices.Contains(m.Seen, true) {
		return
	}
	ours, theirs := m.olderBatches()
	if len(ours)+len(theirs) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lease)
	defer cancel()
	seen := m.seenMembers()
	for _, older := range ours {
		if seen.overlaps(older.packed.members) {
			select {
			case <-older.released:
			case <-ctx.Done():
				return
			}
		}
	}
	if err := m.cache.awaitLocks(ctx, theirs, seen); err != nil {
		m.cache.report(ctx, err)
	}
}

// olderBatches returns the older batches that this process still holds, and
// the lock keys of those in other processes.
func (m *Marks) olderBatches() (ours []*Marks, theirs []string) {
	c := m.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, token := range m.older {
		if older := c.held[token]; older != nil {
			ours = append(ours, older)
		} else if !strings.HasPrefix(token, c.id) {
			theirs = append(theirs, m.space.lock(token))
		}
	}
	return ours, theirs
}

type memberSet map[member]struct{}

func (m *Marks) seenMembers() memberSet {
	seen := memberSet{}
	for at, i := range m.packed.index {
		if m.Seen[i] {
			seen[member(m.packed.members[at*memberSize:])] = struct{}{}
		}
	}
	return seen
}

func (s memberSet) overlaps(members []byte) bool {
	for ; len(members) >= memberSize; members = members[memberSize:] {
		if _, ok := s[member(members)]; ok {
			return true
		}
	}
	return false
}

// awaitLocks reads the locks, each of which lists its batch's members, and
// polls those that hold a seen one until they are gone.
func (c *Cache) awaitLocks(ctx context.Context, locks []string, seen memberSet) error {
	if len(locks) == 0 || !c.Up() {
		return nil
	}
	values, err := within(ctx, c.timeout, func(ctx context.Context) ([]any, error) {
		return c.client.MGet(ctx, locks...).Result()
	})
	if err != nil {
		return err
	}
	var owners []string
	for i, value := range values {
		if lock, _ := value.(string); len(lock) > tokenSize && seen.overlaps([]byte(lock[tokenSize:])) {
			owners = append(owners, locks[i])
		}
	}
	if len(owners) > 0 {
		deadline, _ := ctx.Deadline()
		_, err = c.awaitGone(ctx, owners, deadline)
	}
	return err
}

// awaitGone polls keys of one slot, and reports whether they went in time.
func (c *Cache) awaitGone(ctx context.Context, keys []string, deadline time.Time) (bool, error) {
	for pause(ctx, pollInterval) && time.Now().Before(deadline) {
		left, err := within(ctx, c.timeout, func(ctx context.Context) (int64, error) {
			return c.client.Exists(ctx, keys...).Result()
		})
		if err != nil || left == 0 {
			return err == nil, err
		}
	}
	return false, ctx.Err()
}

// Release gives up the batch's lock without waiting for Redis. It may be
// called more than once.
func (m *Marks) Release() {
	if m == nil || m.cache == nil {
		return
	}
	c := m.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held[m.token] == nil {
		return
	}
	delete(c.held, m.token)
	close(m.released)
	select {
	case c.releases <- call{releaseScript, []string{m.space.lock(m.token), m.space.live()}, []any{m.token}}:
	default:
	}
}

// sendReleases sends queued releases until ctx ends, and then the last of them.
func (c *Cache) sendReleases(ctx context.Context) {
	for stopping := false; !stopping; {
		var calls []call
		select {
		case call := <-c.releases:
			calls = append(calls, call)
		case <-ctx.Done():
			stopping = true
		}
		for range len(c.releases) {
			calls = append(calls, <-c.releases)
		}
		if len(calls) == 0 || stopping && !c.Up() {
			continue
		}
		// A failed release costs others a wait of one lease at most, and says
		// nothing about Redis that the next mark will not.
		_, _ = within(context.WithoutCancel(ctx), c.timeout, func(ctx context.Context) ([]*redis.Cmd, error) {
			return c.run(ctx, calls)
		})
	}
}
