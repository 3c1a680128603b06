package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

const watchEvery = 100 * time.Millisecond

// watcher follows the load as it runs: which partitions move, and whether a commit outruns its rows.
type watcher struct {
	*stage

	mu sync.Mutex
	// moved holds, for each partition, a time after which it is known to have advanced.
	moved   map[topicPartition]time.Time
	samples map[string][]sample
}

type topicPartition struct {
	topic     string
	partition int32
}

// sample is a good record that Kafka has taken, with the database's era from before it was sent.
type sample struct {
	key       int64
	partition int32
	offset    int64
	era       int64
}

func (w *watcher) expect(table string, s sample) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.samples[table] = append(w.samples[table], s)
}

// repeat calls look until ctx ends, on a connection that it renews after any error.
func (w *watcher) repeat(ctx context.Context, look func(context.Context, *pgx.Conn) error) {
	for ; ctx.Err() == nil; pause(ctx, watchEvery) {
		conn, err := pgx.Connect(ctx, w.db.primary.Load().URL)
		if err != nil {
			continue
		}
		for look(ctx, conn) == nil {
			pause(ctx, watchEvery)
		}
		_ = conn.Close(ctx)
	}
}

// followCheckpoints times the load by its checkpoints, which commit with the rows. No verdict rests on them.
func (w *watcher) followCheckpoints(ctx context.Context) {
	offsets := map[topicPartition]int64{}
	var lastLook time.Time
	w.repeat(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		now := time.Now()
		var at topicPartition
		var offset int64
		rows, _ := conn.Query(ctx, "select topic, kafka_partition, next_offset from oncesink.checkpoints")
		_, err := pgx.ForEachRow(rows, []any{&at.topic, &at.partition, &offset}, func() error {
			if offset > offsets[at] {
				w.mu.Lock()
				w.moved[at] = lastLook
				w.mu.Unlock()
			}
			offsets[at] = offset
			return nil
		})
		if err == nil {
			lastLook = now
		}
		return err
	})
}

// movedSince counts the partitions that have advanced after t.
func (w *watcher) movedSince(t time.Time) (n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, moved := range w.moved {
		if moved.After(t) {
			n++
		}
	}
	return n
}

// awaitRows returns as soon as it has seen rows commit, in any partition.
func (w *watcher) awaitRows(ctx context.Context) error {
	since := time.Now().Add(-watchEvery)
	return w.await(ctx, "any partition to move", func() bool { return w.movedSince(since) > 0 })
}

// awaitRecovery returns how long it takes from now until every partition has advanced.
func (w *watcher) awaitRecovery(ctx context.Context) (time.Duration, error) {
	since, all := time.Now(), 0
	for _, r := range routes {
		all += int(r.partitions)
	}
	err := w.await(ctx, "every partition to move", func() bool { return w.movedSince(since) == all })
	return time.Since(since), err
}

// followCommits looks for the row of each sample as soon as the group has committed past it.
func (w *watcher) followCommits(ctx context.Context) {
	w.repeat(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		era := w.db.era.Load()
		commits, err := w.admin.FetchOffsets(ctx, w.scenario.String())
		if err != nil || era%2 == 1 {
			return ctx.Err()
		}
		for _, r := range routes {
			keys := w.takeSamples(r.table, era, func(s sample) bool {
				commit, ok := commits.Lookup(w.scenario.topic(r), s.partition)
				return ok && commit.Err == nil && s.offset < commit.At
			})
			if len(keys) == 0 {
				continue
			}
			var absent []int64
			err := conn.QueryRow(ctx, "select array(select k from unnest($1::bigint[]) k where not exists (select from "+
				r.table+" where id = k offset 0))", keys).Scan(&absent)
			if err != nil || w.db.era.Load() != era {
				return err
			}
			w.tally.spotChecked(len(keys))
			for _, key := range absent {
				w.violation(commitAhead, fmt.Sprintf("%s: key %d has no row", r.table, key))
			}
		}
		return nil
	})
}

// takeSamples removes the committed samples and returns their keys. It drops
// those of earlier eras, whose rows a fault may have destroyed after their commit.
func (w *watcher) takeSamples(table string, era int64, committed func(sample) bool) (keys []int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.samples[table] = slices.DeleteFunc(w.samples[table], func(s sample) bool {
		if s.era == era && committed(s) {
			keys = append(keys, s.key)
			return true
		}
		return s.era < era
	})
	return keys
}

// caughtUp reports whether the group has committed the end of every partition.
func (w *watcher) caughtUp(ctx context.Context) bool {
	ends, err := w.admin.ListEndOffsets(ctx, w.scenario.topics()...)
	if err != nil || ends.Error() != nil {
		return false
	}
	commits, err := w.admin.FetchOffsets(ctx, w.scenario.String())
	for topic, partitions := range ends {
		for partition, end := range partitions {
			if commit, _ := commits.Lookup(topic, partition); commit.At < end.Offset {
				return false
			}
		}
	}
	return err == nil
}
