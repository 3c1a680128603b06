package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"oncesink/sink"
)

var errOvertaken = errors.New("another member moved the checkpoint while this one was finding its position")

// resume resolves the partitions' positions, saves them in Postgres and then in
// Kafka, and only then starts to fetch.
func (t *topic) resume(ctx context.Context, due []*partition) error {
	m := t.member
	tables, err := t.reloadTables(ctx)
	if err != nil {
		return blame(Postgres, err)
	}
	f, err := t.readFacts(ctx, tables)
	if err != nil {
		return err
	}
	var ready, leaderless []*partition
	var ids []int32
	positions := map[int32]sink.Position{}
	for _, p := range due {
		if _, led := f.log.partitions[p.id]; !led {
			leaderless = append(leaderless, p)
			continue
		}
		chosen, _ := f.choose(p.id)
		ready, ids, positions[p.id] = append(ready, p), append(ids, p.id), chosen.Position
	}
	truncated, err := f.log.truncations(ctx, m.client, positions)
	if err != nil {
		return err
	}

	resolved := make([]resolution, len(ready))
	before, overtaken := f.stored, false
	err = m.db.Claim(ctx, m.stream(f.log), tables, ids, func(stored sink.Checkpoints) []sink.Checkpoint {
		f.stored = stored
		for i, p := range ready {
			truncatedAt := p.truncatedAt
			if at, found := truncated[p.id]; found {
				truncatedAt = min(truncatedAt, at)
			}
			resolved[i] = f.resolve(p.id, truncatedAt)
			if overtaken = f.overtaken(before, resolved[i]); overtaken {
				return nil
			}
		}
		checkpoints := f.othersOrigins(func(id int32) bool { return slices.Contains(ids, id) })
		for i, p := range ready {
			// Reported before it is saved: afterwards nothing shows that records were passed over.
			t.report(p, f.log, resolved[i])
			checkpoints = append(checkpoints, resolved[i].Checkpoint)
		}
		return checkpoints
	})
	if err == nil && overtaken {
		err = errOvertaken
	}
	if err == nil {
		err = t.deliverLeftovers(ctx, ids)
	}
	if err != nil {
		return blame(Postgres, err)
	}

	cursors := t.install(f, ready, resolved)
	if err := t.commitOrigins(ctx); err != nil {
		for _, c := range cursors {
			m.pipeline.stop(c, blame(Kafka, fmt.Errorf("commit the starting offsets: %w", err)))
		}
	}
	m.pipeline.start(cursors...)
	t.failAll(leaderless, t.leaderless())
	return nil
}

// reloadTables reads the catalog again: the database may be another than before.
func (t *topic) reloadTables(ctx context.Context) (tables []*sink.Table, err error) {
	ctx, cancel := context.WithTimeout(ctx, t.member.cfg.Postgres.Timeout)
	defer cancel()
	if err := t.member.db.Migrate(ctx); err != nil {
		return nil, err
	}
	tables = make([]*sink.Table, len(t.routes))
	for i, r := range t.routes {
		if tables[i], err = r.reload(ctx); err != nil {
			return nil, err
		}
	}
	return tables, nil
}

// readFacts reads the checkpoints before the commits, so that the claim can tell
// whether the commits are stale. The claim reads them again after the commits, so
// that a checkpoint which is behind its commit has really gone back.
func (t *topic) readFacts(ctx context.Context, tables []*sink.Table) (f facts, err error) {
	m := t.member
	if f.log, err = t.refreshLog(ctx); err != nil {
		return f, err
	}
	if f.stored, err = m.db.Checkpoints(ctx, m.stream(f.log), tables); err != nil {
		return f, blame(Postgres, err)
	}
	if f.commits, err = readCommits(ctx, m.client, m.cfg.Kafka.Group, t.name); err != nil {
		return f, err
	}
	// Only the claim tells for certain whether Postgres knows the group.
	if f.committedBefore() {
		return f, nil
	}
	if err := f.log.whole(); err != nil {
		return f, err
	}
	f.start, err = f.log.startOffsets(ctx, m.client, t.start())
	return f, err
}

// commitOrigins outlasts the moments of a rebalance in which the broker refuses commits.
func (t *topic) commitOrigins(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
	defer cancel()
	var refusal error
	for {
		err := t.member.commitTopics(ctx, t)
		if err == nil {
			return nil
		}
		if refusal == nil || ctx.Err() == nil {
			refusal = err
		}
		if !sleep(ctx, firstRetry) {
			return refusal
		}
	}
}

// install gives the partitions that are still owned their new cursors.
func (t *topic) install(f facts, partitions []*partition, resolved []resolution) (cursors []*cursor) {
	m := t.member
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, p := range partitions {
		if p.released {
			continue
		}
		p.truncatedAt, p.inKafka, p.resumedAt = notTruncated, sink.Checkpoint{}, time.Now()
		if c, ok := f.commit(p.id); ok && c.ours {
			p.inKafka = sink.Checkpoint{Partition: p.id, Origin: c.origin, Position: c.Position}
		}
		p.cursor = newCursor(m.stream(f.log), resolved[i].Checkpoint, noEnd, func(stopped bool) {
			if stopped {
				t.wake.send()
			} else {
				m.advanced.send()
			}
		})
		m.pipeline.sawEnd(p.cursor, f.log.partitions[p.id].end)
		cursors = append(cursors, p.cursor)
	}
	return cursors
}

// report logs and counts whatever is unusual about a resolution.
func (t *topic) report(p *partition, topicLog topicLog, r resolution) {
	m := t.member
	log := m.log.With(zap.String("topic", t.name), zap.Int32("partition", r.Partition))
	offset := zap.Int64("offset", r.Offset)
	switch r.basis {
	case byReset:
		log.Info("starting from an offset that was set outside oncesink", offset)
	case byCheckpointAlone:
		log.Info("Kafka has no offset for the group; reading on from the checkpoint", offset)
	case byStartSetting:
		log.Info("the group is new to the topic; starting from kafka.start", offset)
	case byLogStart:
		log.Info("the partition or its topic is new; reading from the start of the log", offset)
	case byCheckpoint:
		// What this member stored may not have reached Kafka yet.
		if p.cursor != nil && p.cursor.stream == m.stream(topicLog) && r.lostByKafka == 0 {
			if stored := m.pipeline.state(p.cursor).stored.Offset; r.Offset < stored {
				r.lostByPostgres = max(r.lostByPostgres, stored)
			}
		}
	}
	if r.lostByPostgres > r.Offset {
		m.metrics.Rewinds.WithLabelValues(t.name, string(Postgres)).Inc()
		log.Warn("Postgres is behind what was committed, as after a restore or with a new table; reading again",
			zap.Int64("from_offset", r.Offset), zap.Int64("to_offset", r.lostByPostgres))
	}
	if r.lostByKafka > 0 {
		m.metrics.Rewinds.WithLabelValues(t.name, string(Kafka)).Inc()
		log.Error("Kafka's log was truncated; reading the records that took the place of the lost ones",
			zap.Int64("from_offset", r.Offset), zap.Int64("to_offset", r.lostByKafka))
	}
	if r.removed >= 0 {
		m.metrics.RetentionGaps.WithLabelValues(t.name).Inc()
		log.Error("retention removed records before they were read; reading on from the start of the log",
			zap.Int64("from_offset", r.removed), zap.Int64("to_offset", r.Offset))
	}
}
