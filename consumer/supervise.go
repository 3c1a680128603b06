package consumer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"oncesink/internal/position"
	"oncesink/sink"
)

const (
	// inspectEvery is how often idle partitions are compared with their checkpoints.
	inspectEvery = 3 * time.Second
	// provenAfter is how long a cursor with nothing to read must last to end a
	// hold. A fetch that is refused has come back by then.
	provenAfter = 2 * fetchWait
	// settleEvery is how often a stopped cursor's unfinished batches are looked at.
	settleEvery = 20 * time.Millisecond
)

// run keeps a cursor going on every owned partition. It is the only place that
// waits for Postgres on the group's behalf, so a rebalance never does.
func (t *topic) run(ctx context.Context) {
	nextInspection := time.Now().Add(inspectEvery)
	var inspection error
	turn := t.member.newTask("the loop of topic "+t.name, len(t.routes))
	defer turn.end()
	for ctx.Err() == nil {
		turn.begin()
		due, nextRetry, failure := t.survey()
		// Reported first: where attempts are slow to fail, there is always work due.
		if t.ownsAny() {
			t.member.holds.set(topicSubject(t.name), Postgres, cmp.Or(failure, inspection))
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
	t.each(func(p *partition, state cursorState) {
		if p.released {
			return
		}
		if p.cursor != nil && p.failed != p.cursor {
			atEnd := !state.stopped && state.idle() && state.stored.Offset >= t.log.partitions[p.id].end
			unproven := provenAfter - time.Since(p.resumedAt)
			if atEnd && unproven <= 0 || state.stored != p.cursor.start.Position {
				p.failures, p.failure = 0, nil
			} else if p.failures > 0 && !state.stopped {
				nextRetry = min(nextRetry, max(unproven, firstRetry))
			}
			if state.stopped {
				if p.failures == 0 {
					stopped = state.cause
				}
				p.failed = p.cursor
				p.fail(state.cause)
			}
		}
		if p.failure != nil {
			failure = p.failure
		}
		wait := time.Until(p.retryAt)
		if state.unfinished > 0 {
			wait = max(wait, settleEvery) // they may yet move the checkpoint
		}
		if state.stopped && wait <= 0 {
			due = append(due, p)
		} else if state.stopped {
			nextRetry = min(nextRetry, wait)
		}
	})
	if stopped != nil {
		t.member.log.Warn("interrupted; reading on from the checkpoint", zap.String("topic", t.name), zap.Error(stopped))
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
func (t *topic) refreshLog(ctx context.Context) (topicLog, error) {
	m := t.member
	log, err := readLog(ctx, m.client, t.name)
	if err != nil {
		return log, err
	}
	m.sawTopic(t.name, log.id)
	t.mu.Lock()
	before := t.log
	// During an upgrade, some brokers give the id and others do not.
	log.id = cmp.Or(log.id, before.id)
	t.log = log
	t.mu.Unlock()
	if before.name == "" || before.id == log.id {
		return log, nil
	}
	var cause error
	if recreated(before.id, log.id) {
		t.deleted, cause = &before, blame(Kafka, errTopicRecreated)
	}
	t.each(func(p *partition, _ cursorState) {
		if cause != nil {
			p.truncatedAt = notTruncated
		}
		if p.cursor != nil {
			m.pipeline.stop(p.cursor, cause)
		}
	})
	return log, nil
}

// inspect stops the idle cursors whose checkpoints are not where they left them.
// With no record to write, nothing else would notice a restored database, or a
// partition that has lost its leader.
func (t *topic) inspect(ctx context.Context) error {
	idle := map[*cursor]position.Position{}
	var owned []int32
	t.each(func(p *partition, state cursorState) {
		owned = append(owned, p.id)
		if !state.stopped && state.idle() {
			idle[p.cursor] = state.stored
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
		if _, led := log.partitions[id]; !led {
			return t.leaderless()
		}
	}
	return nil
}

func (t *topic) leaderless() error {
	return blame(Kafka, fmt.Errorf("topic %s: %w", t.name, errNoLeader))
}

func (t *topic) compareIdle(ctx context.Context, log topicLog, idle map[*cursor]position.Position) {
	m := t.member
	ctx, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()
	var stored sink.Checkpoints
	stream, err := m.stream(ctx, log)
	if err == nil {
		stored, err = m.db.Checkpoints(ctx, stream, currentTables(t.routes))
	}
	for c, at := range idle {
		m.pipeline.sawEnd(c, log.partitions[c.start.Partition].end)
		if now := m.pipeline.state(c); !now.idle() || now.stored != at {
			continue
		}
		moved := slices.ContainsFunc(stored.Tables, func(table map[int32]position.Checkpoint) bool {
			return table[c.start.Partition] != c.checkpointAt(at)
		})
		if err != nil || moved {
			m.pipeline.stop(c, blame(Postgres, cmp.Or(err, sink.ErrCheckpointMoved)))
		}
	}
}

func currentTables(routes []*route) []*sink.Table {
	tables := make([]*sink.Table, len(routes))
	for i, r := range routes {
		tables[i] = r.table.Load().Table
	}
	return tables
}
