package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"oncesink/consumer/fetch"
	"oncesink/consumer/route"
	"oncesink/internal/hold"
	"oncesink/internal/position"
	"oncesink/internal/retry"
	"oncesink/sink"
)

// claimAttempts outlasts the batches that a former owner had under way, each of which moves the checkpoint.
const claimAttempts = 4

// resume finds the partitions' positions, saves them in Postgres and then in Kafka, and
// only then starts to fetch. Where only some of the tables are at fault, the error is an *apartError.
func (r *reading) resume(ctx context.Context, due []*track) error {
	t, m := r.topic, r.topic.member
	if err := r.reloadTables(ctx); err != nil {
		return err
	}
	c, err := r.claim(ctx, due)
	for attempt := 1; attempt < claimAttempts && errors.Is(err, sink.ErrCheckpointMoved); attempt++ {
		c, err = r.claim(ctx, due)
	}
	if err != nil {
		return err
	}
	// The new positions can be committed once they are installed, and no commit may pass a record that awaits its answer.
	if err := r.eachTable(func(table int) error { return t.routes[table].DeliverLeftovers(ctx, t.name, c.ids) }); err != nil {
		return err
	}
	cursors := r.install(c)
	if err := t.commitOrigins(ctx); err != nil {
		for _, cursor := range cursors {
			m.pipeline.Stop(cursor, nil)
		}
		return err
	}
	m.pipeline.Start(cursors...)
	r.failAll(slices.DeleteFunc(due, func(k *track) bool { return slices.Contains(c.ids, k.id) }), t.leaderless())
	return nil
}

// reloadTables reads the catalog again: the database may be another than before.
// One without the tables may be waiting for a restore, which a new oncesink schema would break.
func (r *reading) reloadTables(ctx context.Context) error {
	m := r.topic.member
	// Each table has its own time limit, or one that is locked would fail those after it.
	err := r.eachTable(func(table int) error {
		_, err := r.topic.routes[table].Reload(ctx)
		return hold.Blame(hold.Postgres, err)
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, m.Config.Postgres.Timeout)
	defer cancel()
	return hold.Blame(hold.Postgres, m.DB.Migrate(ctx))
}

// claimed is the partitions whose positions are saved in Postgres. Its slices run parallel.
type claimed struct {
	facts
	tracks   []*track
	ids      []int32
	resolved []resolution
}

// claim saves the positions of the partitions that have a leader.
// A topic's readings claim one at a time, so that they agree on each partition's origin.
func (r *reading) claim(ctx context.Context, due []*track) (c claimed, err error) {
	t, m := r.topic, r.topic.member
	log, err := t.refreshLog(ctx)
	if err != nil {
		return c, err
	}
	for _, k := range due {
		if _, led := log.Partitions[k.id]; led {
			c.tracks, c.ids = append(c.tracks, k), append(c.ids, k.id)
		}
	}
	t.claiming.Lock()
	defer t.claiming.Unlock()
	if c.facts, err = readFacts(ctx, m.Set, m.client, log, t.start()); err != nil {
		return c, err
	}
	if err := r.eachTable(func(table int) error { return m.RefuseReplaced(ctx, c.stored.Tables[table]) }); err != nil {
		return c, err
	}
	if behind := c.farBehind(c.ids, r.tables); len(behind) > 0 {
		return c, &apartError{tables: behind, cause: errFarBehind}
	}
	truncated, err := c.truncations(ctx, m.client, c.ids, r.tables)
	if err != nil {
		return c, err
	}

	claim := sink.NewClaim(c.stream, c.stored)
	c.addOthers(claim, c.ids, r.tables)
	for _, k := range c.tracks {
		truncatedAt := k.truncation(c.stream)
		if at, found := truncated[k.id]; found {
			truncatedAt = min(truncatedAt, at)
		}
		resolved := c.resolve(k.id, r.tables, truncatedAt)
		resolved.lostByPostgres = max(resolved.lostByPostgres, r.storedBeyond(k, c.stream, resolved))
		c.add(claim, resolved, r.tables)
		c.resolved = append(c.resolved, resolved)
	}
	if err := m.DB.Claim(ctx, claim); err != nil {
		return c, hold.Blame(hold.Postgres, err)
	}
	for _, resolved := range c.resolved {
		t.report(resolved)
	}
	reportLosses(m.Set, claim.Losses)
	return c, nil
}

// storedBeyond returns how far this member had stored a table whose checkpoint is now below that, or 0. Kafka may not have heard of it.
func (r *reading) storedBeyond(k *track, stream position.Stream, resolved resolution) (furthest int64) {
	r.topic.mu.Lock()
	defer r.topic.mu.Unlock()
	if resolved.basis != byCheckpoint || resolved.lostByKafka > 0 || k.stream.TopicID != stream.TopicID {
		return 0
	}
	for _, table := range r.tables {
		if stored := k.progressOf(table).Stored.Offset; resolved.tables[table].Offset < stored {
			furthest = max(furthest, stored)
		}
	}
	return furthest
}

// install gives the partitions that are still owned their new cursors.
func (r *reading) install(c claimed) (cursors []*fetch.Cursor) {
	t := r.topic
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.flow == nil || r.flow.Stream != c.stream {
		routes := r.routes()
		r.flow = route.NewFlow(c.stream, routes, func(ctx context.Context, b *fetch.Batch) error { return route.Store(ctx, b, routes) })
	}
	for i, k := range c.tracks {
		if k.released || r.ended {
			continue
		}
		resolved := c.resolved[i]
		cursor := fetch.NewCursor(r.flow, resolved.checkpointAt(resolved.lowest), fetch.NoEnd, r.notify)
		for _, table := range r.tables {
			cursor.Stands = append(cursor.Stands, resolved.tables[table])
		}
		k.place(c.facts, resolved, r.tables, cursor)
		k.begin(cursor)
		t.member.pipeline.SawEnd(cursor, c.log.Partitions[k.id].End)
		cursors = append(cursors, cursor)
	}
	return cursors
}

// commitOrigins outlasts the moments of a rebalance in which the broker refuses commits.
func (t *topic) commitOrigins(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
	defer cancel()
	var refusal error
	policy := retry.Policy{Passing: func(error) bool { return true }, Patience: handOverTimeout, Failed: func(err error) { refusal = err }}
	if err := policy.Step(ctx, func(ctx context.Context) error { return t.member.commitTopics(ctx, t) }); err != nil {
		return hold.Blame(hold.Kafka, fmt.Errorf("commit the starting offsets: %w", cmp.Or(refusal, err)))
	}
	return nil
}

// report logs and counts whatever is unusual about a resolution.
func (t *topic) report(r resolution) {
	m := t.member
	log := m.Log.With(zap.String("topic", t.name), zap.Int32("partition", r.partition))
	offset := zap.Int64("offset", r.lowest.Offset)
	switch r.basis {
	case byOthersCommit:
		log.Info("starting from an offset that was set outside oncesink", offset)
	case byCheckpointAlone:
		log.Warn("Kafka has no offset for the group that oncesink wrote; reading on from the checkpoint", offset)
	case byStartSetting:
		log.Info("the group is new to the topic; starting from kafka.start", offset)
	case byLogStart:
		log.Info("the partition or its topic is new; reading from the start of the log", offset)
	}
	if r.lostByPostgres > r.lowest.Offset {
		m.Metrics.Rewinds.WithLabelValues(t.name, string(hold.Postgres)).Inc()
		log.Warn("Postgres is behind what was committed, as after a restore or with a new table; reading again",
			zap.Int64("from_offset", r.lowest.Offset), zap.Int64("to_offset", r.lostByPostgres))
	}
	if r.lostByKafka > 0 {
		m.Metrics.Rewinds.WithLabelValues(t.name, string(hold.Kafka)).Inc()
		log.Error("Kafka's log was truncated; reading the records that took the place of the lost ones",
			zap.Int64("from_offset", r.lowest.Offset), zap.Int64("to_offset", r.lostByKafka))
	}
	if r.ignored > r.lowest.Offset {
		log.Warn("another client committed past unread records with the group's name; reading them all the same (`oncesink reset` skips records)",
			zap.Int64("from_offset", r.lowest.Offset), zap.Int64("to_offset", r.ignored))
	}
}
