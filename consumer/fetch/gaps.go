package fetch

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"oncesink/internal/kafka"
	"oncesink/internal/position"
)

// A gap is a run of offsets with no record to show for them: compaction removed
// the records, or their transaction was aborted. The client reads through a gap
// in silence, so a cursor learns of one that lies just below its end only by asking.

const (
	// Gaps are looked for when nothing has been fetched for quietFor, and else every gapsEvery.
	quietFor  = 500 * time.Millisecond
	gapsEvery = 10 * time.Second
	// gapProbes bounds the probes under way. Most meet a record at once, so a
	// probe's fetch starts small, and grows to maxProbeBytes only inside a gap.
	gapProbes     = 4
	maxProbeBytes = 256 << 10
	// refusedFor outlasts the move of a partition's leader.
	refusedFor = 3 * time.Second
)

// gapRecord stands for a gap that ends at end. As a control record, it only moves the position.
func gapRecord(end int64, timestamp time.Time) *kgo.Record {
	return &kgo.Record{
		Offset: end - 1, LeaderEpoch: position.NoEpoch, Timestamp: timestamp,
		Attrs: kgo.NewRecordAttrs(kgo.RecordAttrsOpts{Control: true}),
	}
}

// SawEnd tells a cursor how far its partition can be read.
func (q *queue) SawEnd(c *Cursor, logEnd int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	c.LogEnd = max(c.LogEnd, logEnd)
}

// starved returns a cursor's next offset and its goal, if it has nothing waiting and is short of that goal.
func (q *queue) starved(c *Cursor) (next, goal int64, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if goal = c.End; goal == NoEnd {
		goal = c.LogEnd
	}
	return c.taken.Offset, goal, !c.Stopped && !c.ended && len(c.waiting) == 0 && c.taken.Offset < goal
}

// skip moves a cursor over a gap, unless records have come for it meanwhile.
func (q *queue) skip(c *Cursor, from, to int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if from < to && c.taken.Offset == from && len(c.waiting) == 0 {
		gap := gapRecord(to, c.Reached)
		q.add(c, []*kgo.Record{gap}, 0, to >= c.End, nil)
	}
}

// probed is where a cursor was when it was probed for.
type probed struct {
	cursor *Cursor
	offset int64
}

// gapProber looks for the gaps of one poller's cursors, a round at a time.
type gapProber struct {
	fetcher *fetcher
	// leaders is the poller's client, which knows its partitions' leaders.
	leaders   *kgo.Client
	lastRound time.Time
	busy      atomic.Bool
	rounds    sync.WaitGroup
	// refused says since when each probe has failed. Only the running round uses it.
	refused map[probed]time.Time
}

// due reports whether it is time for a round, given when the poller last got records.
func (g *gapProber) due(lastFetched time.Time) bool {
	since := time.Since(g.lastRound)
	return since >= gapsEvery || since >= quietFor && time.Since(lastFetched) >= quietFor
}

// start begins a round, unless one is running.
func (g *gapProber) start(ctx context.Context, cursors []*Cursor) {
	g.lastRound = time.Now()
	if g.busy.CompareAndSwap(false, true) {
		g.rounds.Go(func() {
			defer g.busy.Store(false)
			g.crossGaps(ctx, cursors)
		})
	}
}

func (g *gapProber) wait() { g.rounds.Wait() }

// crossGaps moves each starved cursor up to its next record. A probe that fails
// is made again later. The client retries most refusals of its own fetches in
// silence, so a probe that keeps failing stops its cursor with the cause.
func (g *gapProber) crossGaps(ctx context.Context, cursors []*Cursor) {
	ctx, cancel := context.WithTimeout(ctx, kafka.Timeout)
	defer cancel()
	queue := g.fetcher.queue
	var probes errgroup.Group
	probes.SetLimit(gapProbes)
	var mu sync.Mutex
	refused := map[probed]time.Time{}
	for _, c := range cursors {
		from, goal, ok := queue.starved(c)
		if !ok {
			continue
		}
		probes.Go(func() error {
			to, err := g.gapEnd(ctx, c, from, goal)
			queue.skip(c, from, to)
			if err == nil || ctx.Err() != nil {
				return nil
			}
			at := probed{c, to}
			since := cmp.Or(g.refused[at], time.Now())
			if next, _, still := queue.starved(c); still && next == to && c.End == NoEnd && time.Since(since) >= refusedFor {
				queue.put(c, nil, 0, explainFetch(err))
			}
			mu.Lock()
			defer mu.Unlock()
			refused[at] = since
			return nil
		})
	}
	_ = probes.Wait() // no probe returns an error
	g.refused = refused
}

// gapEnd returns the offset, up to goal, below which the broker has shown that
// there is nothing to read. An empty answer shows nothing: a broker that is
// throttling, or waiting for tiered storage, gives one too.
func (g *gapProber) gapEnd(ctx context.Context, c *Cursor, offset, goal int64) (int64, error) {
	for size := int32(minFetchBytes); offset < goal; size = min(4*size, maxProbeBytes) {
		found, err := g.probe(ctx, c, offset, size, true)
		if err != nil {
			return offset, err
		}
		goal = min(goal, found.logEnd)
		if !found.record && found.next == offset && offset < goal {
			// The next batch may be an open transaction's, which only an uncommitted read shows.
			if found, err = g.probe(ctx, c, offset, minFetchBytes, false); err != nil {
				return offset, err
			}
		}
		if found.record || found.next == offset {
			return max(offset, min(found.next, goal)), nil
		}
		offset = max(offset, min(found.next, goal))
	}
	return offset, nil
}
