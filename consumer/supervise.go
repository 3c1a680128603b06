package consumer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"oncesink/consumer/fetch"
	"oncesink/consumer/route"
	"oncesink/internal/hold"
	"oncesink/internal/kafka"
	"oncesink/internal/position"
	"oncesink/internal/retry"
	"oncesink/sink"
)

const (
	// inspectEvery is how often idle partitions are compared with their checkpoints.
	inspectEvery = 3 * time.Second
	// provenAfter is how long a cursor with nothing to read must last to end a
	// hold. A fetch that is refused has come back by then.
	provenAfter = 2 * fetch.FetchWait
	// settleEvery is how often a stopped cursor's unfinished batches are looked at.
	settleEvery = 20 * time.Millisecond
)

// run keeps a cursor going on every owned partition. It is the only place that
// waits for Postgres on the group's behalf, so a rebalance never does.
func (t *topic) run(ctx context.Context) {
	nextInspection := time.Now().Add(inspectEvery)
	var inspection error
	turn := t.member.watchdog.NewTask("the loop of topic "+t.name, len(t.routes))
	defer turn.End()
	for ctx.Err() == nil {
		turn.Begin()
		due, nextRetry, failure := t.survey()
		// Reported first: where attempts are slow to fail, there is always work due.
		if t.ownsAny() {
			t.member.holds.set(topicSubject(t.name), hold.Postgres, cmp.Or(failure, inspection))
		} else {
			t.member.holds.forget(topicSubject(t.name))
		}
		if len(due) > 0 {
			if err := t.resume(ctx, due); err != nil {
				t.failAll(due, err)
			}
			continue
		}
		if time.Now().After(nextInspection) {
			inspection, nextInspection = t.inspect(ctx), time.Now().Add(inspectEvery)
			continue
		}
		select {
		case <-ctx.Done():
		case <-t.wake:
		case <-time.After(min(time.Until(nextInspection), nextRetry)):
		}
	}
}

// survey takes note of cursors that have stopped or moved. It returns the
// partitions to resume now, the time until the next one, and why any is held.
func (t *topic) survey() (due []*partition, nextRetry time.Duration, failure error) {
	nextRetry = inspectEvery
	var stopped error
	t.each(func(p *partition, state fetch.CursorState) {
		if p.released {
			return
		}
		if p.cursor != nil && p.failed != p.cursor {
			atEnd := !state.Stopped && state.Idle() && state.Stored.Offset >= t.log.Partitions[p.id].End
			unproven := provenAfter - time.Since(p.resumedAt)
			if atEnd && unproven <= 0 || state.Stored != p.cursor.Start.Position {
				p.failures, p.failure = 0, nil
			} else if p.failures > 0 && !state.Stopped {
				nextRetry = min(nextRetry, max(unproven, retry.FirstPause))
			}
			if state.Stopped {
				if p.failures == 0 {
					stopped = state.Cause
				}
				p.failed = p.cursor
				p.fail(state.Cause)
			}
		}
		if p.failure != nil {
			failure = p.failure
		}
		wait := time.Until(p.retryAt)
		if state.Unfinished > 0 {
			wait = max(wait, settleEvery) // they may yet move the checkpoint
		}
		if state.Stopped && wait <= 0 {
			due = append(due, p)
		} else if state.Stopped {
			nextRetry = min(nextRetry, wait)
		}
	})
	if stopped != nil {
		t.member.Log.Warn("interrupted; reading on from the checkpoint", zap.String("topic", t.name), zap.Error(stopped))
	}
	return due, nextRetry, failure
}

func (t *topic) failAll(partitions []*partition, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range partitions {
		p.fail(err)
	}
}

// refreshLog asks the brokers about the topic, and stops the cursors of an earlier topic of its name.
func (t *topic) refreshLog(ctx context.Context) (fetch.Log, error) {
	m := t.member
	log, err := fetch.ReadLog(ctx, m.client, t.name)
	if err != nil {
		return log, err
	}
	m.sawTopic(t.name, log.ID)
	t.mu.Lock()
	before := t.log
	// During an upgrade, some brokers give the id and others do not.
	log.ID = cmp.Or(log.ID, before.ID)
	t.log = log
	t.mu.Unlock()
	if before.Name == "" || before.ID == log.ID {
		return log, nil
	}
	var cause error
	if fetch.Recreated(before.ID, log.ID) {
		t.deleted, cause = &before, hold.Blame(hold.Kafka, fetch.ErrTopicRecreated)
	}
	t.each(func(p *partition, _ fetch.CursorState) {
		if cause != nil {
			p.truncatedAt = notTruncated
		}
		if p.cursor != nil {
			m.pipeline.Stop(p.cursor, cause)
		}
	})
	return log, nil
}

// inspect stops the idle cursors whose checkpoints are not where they left them.
// With no record to write, nothing else would notice a restored database, or a
// partition that has lost its leader.
func (t *topic) inspect(ctx context.Context) error {
	idle := map[*fetch.Cursor]position.Position{}
	var owned []int32
	t.each(func(p *partition, state fetch.CursorState) {
		owned = append(owned, p.id)
		if !state.Stopped && state.Idle() {
			idle[p.cursor] = state.Stored
		}
	})
	if len(owned) == 0 {
		return nil
	}
	log, err := t.refreshLog(ctx)
	if err != nil {
		return err
	}
	if len(idle) > 0 {
		t.compareIdle(ctx, log, idle)
	}
	for _, id := range owned {
		if _, led := log.Partitions[id]; !led {
			return t.leaderless()
		}
	}
	return nil
}

func (t *topic) leaderless() error {
	return hold.Blame(hold.Kafka, fmt.Errorf("topic %s: %w", t.name, fetch.ErrNoLeader))
}

func (t *topic) compareIdle(ctx context.Context, log fetch.Log, idle map[*fetch.Cursor]position.Position) {
	m := t.member
	ctx, cancel := context.WithTimeout(ctx, kafka.Timeout)
	defer cancel()
	var stored sink.Checkpoints
	stream, err := m.Stream(ctx, log)
	if err == nil {
		stored, err = m.DB.Checkpoints(ctx, stream, route.Tables(t.routes))
	}
	for c, at := range idle {
		m.pipeline.SawEnd(c, log.Partitions[c.Start.Partition].End)
		if now := m.pipeline.State(c); !now.Idle() || now.Stored != at {
			continue
		}
		moved := slices.ContainsFunc(stored.Tables, func(table map[int32]position.Checkpoint) bool {
			return table[c.Start.Partition] != c.CheckpointAt(at)
		})
		if err != nil || moved {
			m.pipeline.Stop(c, hold.Blame(hold.Postgres, cmp.Or(err, sink.ErrCheckpointMoved)))
		}
	}
}
