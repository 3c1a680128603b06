package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"oncesink/config"
	"oncesink/consumer/fetch"
	"oncesink/consumer/route"
	"oncesink/internal/hold"
	"oncesink/internal/kafka"
	"oncesink/internal/position"
	"oncesink/internal/retry"
	"oncesink/sink"
	"oncesink/sink/catalog"
)

// claimAttempts outlasts the batches that a former owner had under way, each of which moves the checkpoint.
const claimAttempts = 4

// resume resolves the partitions' positions, saves them in Postgres and then in
// Kafka, and only then starts to fetch.
func (t *topic) resume(ctx context.Context, due []*partition) error {
	m := t.member
	tables, err := t.reloadTables(ctx)
	if err != nil {
		return hold.Blame(hold.Postgres, err)
	}
	c, err := t.claim(ctx, tables, due)
	for attempt := 1; attempt < claimAttempts && errors.Is(err, sink.ErrCheckpointMoved); attempt++ {
		c, err = t.claim(ctx, tables, due)
	}
	if err != nil {
		return err
	}
	for _, r := range t.routes {
		if err := r.DeliverLeftovers(ctx, t.name, c.ids); err != nil {
			return err
		}
	}

	cursors := t.install(c.facts, c.ready, c.resolved)
	if err := t.commitOrigins(ctx); err != nil {
		for _, c := range cursors {
			m.pipeline.Stop(c, hold.Blame(hold.Kafka, fmt.Errorf("commit the starting offsets: %w", err)))
		}
	}
	m.pipeline.Start(cursors...)
	t.failAll(c.leaderless, t.leaderless())
	return nil
}

// claimed is the partitions whose positions are saved in Postgres. ready, ids and resolved run parallel.
type claimed struct {
	facts
	ready, leaderless []*partition
	ids               []int32
	resolved          []resolution
}

func (t *topic) claim(ctx context.Context, tables []*catalog.Table, due []*partition) (c claimed, err error) {
	m := t.member
	log, err := t.refreshLog(ctx)
	if err != nil {
		return c, err
	}
	if c.facts, err = readFacts(ctx, m.Set, m.client, log, tables, t.start()); err != nil {
		return c, err
	}
	positions := map[int32]position.Position{}
	for _, p := range due {
		if _, led := log.Partitions[p.id]; !led {
			c.leaderless = append(c.leaderless, p)
			continue
		}
		chosen, _ := c.choose(p.id)
		c.ready, c.ids, positions[p.id] = append(c.ready, p), append(c.ids, p.id), chosen.Position
	}
	truncated, err := log.Truncations(ctx, m.client, positions)
	if err != nil {
		return c, err
	}

	claim := sink.Claim{Stream: c.stream, Tables: tables, Seen: c.stored}
	if claim.Losses, err = t.lostWithTopic(ctx, tables); err != nil {
		return c, err
	}
	claim.Checkpoints = c.othersOrigins(func(id int32) bool { return slices.Contains(c.ids, id) })
	for _, p := range c.ready {
		truncatedAt := p.truncatedAt
		if at, found := truncated[p.id]; found {
			truncatedAt = min(truncatedAt, at)
		}
		r := c.resolve(p.id, truncatedAt)
		c.resolved, claim.Checkpoints = append(c.resolved, r), append(claim.Checkpoints, r.Checkpoint)
		claim.Losses = append(claim.Losses, c.losses(tables, p.id)...)
	}
	if err := m.DB.Claim(ctx, claim); err != nil {
		return c, hold.Blame(hold.Postgres, err)
	}
	for i, p := range c.ready {
		t.report(p, c.stream, c.resolved[i])
	}
	reportLosses(m.Set, claim.Losses)
	t.deleted = nil
	return c, nil
}

// lostWithTopic returns the records that a deleted topic of this name was last seen to have, and that no member had stored.
func (t *topic) lostWithTopic(ctx context.Context, tables []*catalog.Table) (losses []sink.Loss, err error) {
	if t.deleted == nil {
		return nil, nil
	}
	stream, err := t.member.Stream(ctx, *t.deleted)
	if err != nil {
		return nil, err
	}
	stored, err := t.member.DB.Checkpoints(ctx, stream, tables)
	for i, table := range stored.Tables {
		for id, checkpoint := range table {
			if end := t.deleted.Partitions[id].End; checkpoint.Offset < end {
				losses = append(losses, sink.Loss{
					Table: tables[i].Name, Topic: t.name, TopicID: stream.TopicID, Partition: id,
					From: checkpoint.Offset, To: end, Cause: sink.LostWithTopic,
				})
			}
		}
	}
	return losses, hold.Blame(hold.Postgres, err)
}

// reloadTables reads the catalog again: the database may be another than before.
// One without the tables may be waiting for a restore, which a new oncesink schema would break.
func (t *topic) reloadTables(ctx context.Context) (tables []*catalog.Table, err error) {
	ctx, cancel := context.WithTimeout(ctx, t.member.Config.Postgres.Timeout)
	defer cancel()
	tables = make([]*catalog.Table, len(t.routes))
	for i, r := range t.routes {
		if tables[i], err = r.Reload(ctx); err != nil {
			return nil, err
		}
	}
	return tables, t.member.DB.Migrate(ctx)
}

// readFacts reads the checkpoints before the commits, and a claim holds only if they are
// still the same after. So a checkpoint that is behind its commit has really gone back,
// and a member that froze after it read a reset does not carry it out again.
func readFacts(ctx context.Context, c *route.Set, client *kgo.Client, log fetch.Log, tables []*catalog.Table, start config.Start) (f facts, err error) {
	f.log = log
	if f.stream, err = c.Stream(ctx, log); err != nil {
		return f, err
	}
	if f.stored, err = c.DB.Checkpoints(ctx, f.stream, tables); err != nil && !sink.Unmigrated(err) {
		return f, hold.Blame(hold.Postgres, err)
	}
	if f.commits, err = kafka.ReadCommits(ctx, client, f.stream.Group, log.Name); err != nil || !f.newGroup() {
		return f, err
	}
	if err := log.Whole(); err != nil {
		return f, err
	}
	f.start, err = log.StartOffsets(ctx, client, start)
	return f, err
}

// commitOrigins outlasts the moments of a rebalance in which the broker refuses commits.
func (t *topic) commitOrigins(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
	defer cancel()
	var refusal error
	policy := retry.Policy{Passing: func(error) bool { return true }, Patience: handOverTimeout, Failed: func(err error) { refusal = err }}
	if err := policy.Step(ctx, func(ctx context.Context) error { return t.member.commitTopics(ctx, t) }); err != nil {
		return cmp.Or(refusal, err)
	}
	return nil
}

// install gives the partitions that are still owned their new cursors.
func (t *topic) install(f facts, partitions []*partition, resolved []resolution) (cursors []*fetch.Cursor) {
	m := t.member
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.flow == nil || t.flow.Stream != f.stream {
		t.flow = route.NewFlow(f.stream, t.routes, func(ctx context.Context, b *fetch.Batch) error { return route.Store(ctx, b, t.routes) })
	}
	for i, p := range partitions {
		if p.released {
			continue
		}
		p.truncatedAt, p.inKafka, p.resumedAt = notTruncated, position.Checkpoint{}, time.Now()
		if c, ok := f.commit(p.id); ok && c.Ours {
			p.inKafka = position.Checkpoint{Partition: p.id, Origin: c.Origin, Position: c.Position}
		}
		p.cursor = fetch.NewCursor(t.flow, resolved[i].Checkpoint, fetch.NoEnd, func(stopped bool) {
			if stopped {
				t.wake.Send()
			} else {
				m.advanced.Send()
			}
		})
		m.pipeline.SawEnd(p.cursor, f.log.Partitions[p.id].End)
		cursors = append(cursors, p.cursor)
	}
	return cursors
}

// report logs and counts whatever is unusual about a resolution.
func (t *topic) report(p *partition, stream position.Stream, r resolution) {
	m := t.member
	log := m.Log.With(zap.String("topic", t.name), zap.Int32("partition", r.Partition))
	offset := zap.Int64("offset", r.Offset)
	switch r.basis {
	case byOthersCommit:
		log.Info("starting from an offset that was set outside oncesink", offset)
	case byCheckpointAlone:
		log.Info("Kafka has no offset for the group that oncesink wrote; reading on from the checkpoint", offset)
	case byStartSetting:
		log.Info("the group is new to the topic; starting from kafka.start", offset)
	case byLogStart:
		log.Info("the partition or its topic is new; reading from the start of the log", offset)
	case byCheckpoint:
		// What this member stored may not have reached Kafka yet.
		if p.cursor != nil && p.cursor.Stream.TopicID == stream.TopicID && r.lostByKafka == 0 {
			if stored := m.pipeline.State(p.cursor).Stored.Offset; r.Offset < stored {
				r.lostByPostgres = max(r.lostByPostgres, stored)
			}
		}
	}
	if r.lostByPostgres > r.Offset {
		m.Metrics.Rewinds.WithLabelValues(t.name, string(hold.Postgres)).Inc()
		log.Warn("Postgres is behind what was committed, as after a restore or with a new table; reading again",
			zap.Int64("from_offset", r.Offset), zap.Int64("to_offset", r.lostByPostgres))
	}
	if r.lostByKafka > 0 {
		m.Metrics.Rewinds.WithLabelValues(t.name, string(hold.Kafka)).Inc()
		log.Error("Kafka's log was truncated; reading the records that took the place of the lost ones",
			zap.Int64("from_offset", r.Offset), zap.Int64("to_offset", r.lostByKafka))
	}
	if r.ignored > r.Offset {
		log.Warn("another client committed past unread records with the group's name; reading them all the same (`oncesink reset` skips records)",
			zap.Int64("from_offset", r.Offset), zap.Int64("to_offset", r.ignored))
	}
}

// reportLosses logs and counts losses that have been stored.
func reportLosses(c *route.Set, losses []sink.Loss) {
	for _, l := range losses {
		message := "retention removed records before they were read; reading on from the start of the log"
		if l.Cause == sink.LostWithTopic {
			message = "the topic was deleted with records that had not been read"
		}
		c.Metrics.RetentionGaps.WithLabelValues(l.Topic).Inc()
		c.Log.Error(message, zap.String("table", l.Table), zap.String("topic", l.Topic), zap.Int32("partition", l.Partition),
			zap.Int64("from_offset", l.From), zap.Int64("to_offset", l.To))
	}
}
