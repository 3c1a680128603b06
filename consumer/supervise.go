package consumer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"oncesink/config"
	"oncesink/sink"
)

// inspectEvery is how often idle partitions are compared with their checkpoints.
const inspectEvery = 3 * time.Second

// run keeps a cursor going on every owned partition. It is the only place that
// waits for Postgres on the group's behalf, so a rebalance never does.
func (t *topic) run(ctx context.Context) {
	nextInspection := time.Now().Add(inspectEvery)
	var inspection error
	for ctx.Err() == nil {
		due, nextRetry, failure := t.survey()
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
		if failure == nil {
			failure = inspection
		}
		t.member.holds.set("topic "+t.name, Postgres, failure)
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
			if atEnd || state.stored != p.cursor.start.Position {
				p.failures, p.failure = 0, nil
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
		if wait := time.Until(p.retryAt); state.stopped && wait <= 0 {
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

// resume resolves the partitions' positions, saves them in Postgres and then in
// Kafka, and only then starts to fetch.
func (t *topic) resume(ctx context.Context, due []*partition) error {
	m := t.member
	f, err := t.readFacts(ctx)
	if err != nil {
		return err
	}
	tables, err := t.reloadTables(ctx)
	if err != nil {
		return blame(Postgres, err)
	}
	leaderless := func(p *partition) bool { _, ok := f.log.partitions[p.id]; return !ok }
	ready := slices.DeleteFunc(slices.Clone(due), leaderless)
	ids := make([]int32, len(ready))
	for i, p := range ready {
		ids[i] = p.id
	}

	stream := sink.Stream{Group: m.cfg.Kafka.Group, Topic: t.name, TopicID: f.log.id}
	resolved := make([]resolution, len(ready))
	err = m.db.Claim(ctx, stream, tables, ids, func(stored sink.Checkpoints) []sink.Checkpoint {
		f.stored = stored
		checkpoints := f.othersOrigins(func(id int32) bool { return slices.Contains(ids, id) })
		for i, p := range ready {
			resolved[i] = f.resolve(p.id, p.truncatedAt)
			checkpoints = append(checkpoints, resolved[i].Checkpoint)
		}
		return checkpoints
	})
	if err != nil {
		return blame(Postgres, err)
	}

	cursors := t.install(stream, f, ready, resolved)
	commitCtx, cancel := context.WithTimeout(ctx, handOverTimeout)
	defer cancel()
	if err := m.commit(commitCtx); err != nil {
		for _, c := range cursors {
			m.pipeline.stop(c, blame(Kafka, fmt.Errorf("commit the starting offsets: %w", err)))
		}
	}
	m.pipeline.start(cursors...)
	t.failAll(slices.DeleteFunc(due, func(p *partition) bool { return !leaderless(p) }),
		blame(Kafka, fmt.Errorf("topic %s: %w", t.name, errNoLeader)))
	return nil
}

func (t *topic) readFacts(ctx context.Context) (f facts, err error) {
	m := t.member
	if f.log, err = t.refreshLog(ctx); err != nil {
		return f, err
	}
	if f.commits, err = readCommits(ctx, m.client, m.cfg.Kafka.Group, t.name); err != nil || !f.newGroup() {
		return f, err
	}
	start := m.cfg.Kafka.Start
	if start.Latest && !slices.Contains(m.startTopics, t.name) {
		start = config.Start{} // all of the topic is later than the start
	}
	if err := f.log.whole(); err != nil {
		return f, err
	}
	f.start, err = f.log.startOffsets(ctx, m.client, start)
	return f, err
}

// refreshLog asks the brokers about the topic, and stops the cursors of an earlier topic of its name.
func (t *topic) refreshLog(ctx context.Context) (topicLog, error) {
	m := t.member
	log, err := readLog(ctx, m.client, t.name)
	if err != nil {
		return log, err
	}
	t.mu.Lock()
	recreated := t.log.name != "" && t.log.id != log.id
	t.log = log
	t.mu.Unlock()
	if recreated {
		m.log.Warn("the topic was deleted and created again; reading the new one from its start", zap.String("topic", t.name))
		t.each(func(p *partition, _ cursorState) {
			if p.truncatedAt = notTruncated; p.cursor != nil {
				m.pipeline.stop(p.cursor, blame(Kafka, errTopicRecreated))
			}
		})
		m.client.PurgeTopicsFromConsuming(t.name)
		m.client.AddConsumeTopics(t.name)
	}
	return log, nil
}

// reloadTables reads the catalog again: the database may be another than before.
func (t *topic) reloadTables(ctx context.Context) (tables []*sink.Table, err error) {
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

// install gives the partitions that are still owned their new cursors.
func (t *topic) install(stream sink.Stream, f facts, partitions []*partition, resolved []resolution) (cursors []*cursor) {
	m := t.member
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, p := range partitions {
		r := resolved[i]
		if p.cursor != nil && p.cursor.stream == stream && !r.reset && r.lostByKafka == 0 {
			if stored := m.pipeline.state(p.cursor).stored.Offset; r.Offset < stored {
				r.lostByPostgres = max(r.lostByPostgres, stored)
			}
		}
		t.report(r)
		if p.released {
			continue
		}
		p.truncatedAt, p.inKafka = notTruncated, sink.Checkpoint{}
		if c, ok := f.commit(p.id); ok && c.ours {
			p.inKafka = sink.Checkpoint{Partition: p.id, Origin: c.origin, Position: c.Position}
		}
		p.cursor = newCursor(stream, r.Checkpoint, noEnd, func(stopped bool) {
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

func (t *topic) report(r resolution) {
	m := t.member
	log := m.log.With(zap.String("topic", t.name), zap.Int32("partition", r.Partition))
	if r.reset {
		log.Info("starting from an offset that was set outside oncesink", zap.Int64("offset", r.Origin.Offset))
	}
	if r.lostByPostgres > 0 {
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

// inspect stops the idle cursors whose checkpoints are not where they left them.
// With no record to write, nothing else would notice a restored database.
func (t *topic) inspect(ctx context.Context) error {
	m := t.member
	idle := map[*cursor]sink.Position{}
	owns := false
	t.each(func(p *partition, state cursorState) {
		if owns = true; !state.stopped && state.idle() {
			idle[p.cursor] = state.stored
		}
	})
	if !owns {
		return nil
	}
	log, err := t.refreshLog(ctx)
	if err != nil || len(idle) == 0 {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()
	stored, err := m.db.Checkpoints(ctx, sink.Stream{Group: m.cfg.Kafka.Group, Topic: t.name, TopicID: log.id}, currentTables(t.routes))
	for c, position := range idle {
		m.pipeline.sawEnd(c, log.partitions[c.start.Partition].end)
		if now := m.pipeline.state(c); !now.idle() || now.stored != position {
			continue
		}
		moved := slices.ContainsFunc(stored.Tables, func(table map[int32]sink.Checkpoint) bool {
			return table[c.start.Partition] != c.checkpointAt(position)
		})
		if err != nil || moved {
			m.pipeline.stop(c, blame(Postgres, cmp.Or(err, sink.ErrCheckpointMoved)))
		}
	}
	return nil
}

func currentTables(routes []*route) []*sink.Table {
	tables := make([]*sink.Table, len(routes))
	for i, r := range routes {
		tables[i] = r.table.Load().Table
	}
	return tables
}
