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
	cursors, ids, err := r.claim(ctx, due)
	for attempt := 1; attempt < claimAttempts && errors.Is(err, sink.ErrCheckpointMoved); attempt++ {
		cursors, ids, err = r.claim(ctx, due)
	}
	if err != nil {
		return err
	}
	err = r.eachTable(func(table int) error { return t.routes[table].DeliverLeftovers(ctx, t.name, ids) })
	if err == nil {
		err = t.commitOrigins(ctx)
	}
	if err != nil {
		for _, c := range cursors {
			m.pipeline.Stop(c, nil)
		}
		return err
	}
	m.pipeline.Start(cursors...)
	r.failAll(slices.DeleteFunc(due, func(k *track) bool { return slices.Contains(ids, k.id) }), t.leaderless())
	return nil
}

// reloadTables reads the catalog again: the database may be another than before.
// One without the tables may be waiting for a restore, which a new oncesink schema would break.
func (r *reading) reloadTables(ctx context.Context) error {
	m := r.topic.member
	ctx, cancel := context.WithTimeout(ctx, m.Config.Postgres.Timeout)
	defer cancel()
	err := r.eachTable(func(table int) error {
		_, err := r.topic.routes[table].Reload(ctx)
		return hold.Blame(hold.Postgres, err)
	})
	if err != nil {
		return err
	}
	return hold.Blame(hold.Postgres, m.DB.Migrate(ctx))
}

// claim saves the positions of the partitions that have a leader, and returns their ids and their new cursors.
// A topic's readings claim one at a time, so that they agree on each partition's origin.
func (r *reading) claim(ctx context.Context, due []*track) (_ []*fetch.Cursor, ids []int32, err error) {
	t, m := r.topic, r.topic.member
	log, err := t.refreshLog(ctx)
	if err != nil {
		return nil, nil, err
	}
	var led []*track
	for _, k := range due {
		if _, ok := log.Partitions[k.id]; ok {
			led, ids = append(led, k), append(ids, k.id)
		}
	}
	t.claiming.Lock()
	defer t.claiming.Unlock()
	f, err := readFacts(ctx, m.Set, m.client, log, t.start())
	if err == nil {
		err = r.eachTable(func(table int) error { return m.RefuseReplaced(ctx, f.stored.Tables[table]) })
	}
	if err != nil {
		return nil, nil, err
	}
	if behind := f.farBehind(ids, r.tables); len(behind) > 0 {
		return nil, nil, &apartError{tables: behind, cause: errFarBehind}
	}
	truncated, err := f.truncations(ctx, m.client, ids, r.tables)
	if err != nil {
		return nil, nil, err
	}

	claim := sink.NewClaim(f.stream, f.stored)
	f.addOthers(claim, ids, r.tables)
	resolved := make([]resolution, len(led))
	for i, k := range led {
		truncatedAt := k.truncation(f.stream)
		if at, found := truncated[k.id]; found {
			truncatedAt = min(truncatedAt, at)
		}
		resolved[i] = f.resolve(k.id, r.tables, truncatedAt)
		f.add(claim, resolved[i], r.tables)
	}
	if err := m.DB.Claim(ctx, claim); err != nil {
		return nil, nil, hold.Blame(hold.Postgres, err)
	}
	cursors := r.install(f, led, resolved)
	for _, resolution := range resolved {
		t.report(resolution)
	}
	reportLosses(m.Set, claim.Losses)
	return cursors, ids, nil
}

// install gives the partitions that are still owned their new cursors. It adds to the resolutions what only this member can know.
func (r *reading) install(f facts, tracks []*track, resolved []resolution) (cursors []*fetch.Cursor) {
	t, m := r.topic, r.topic.member
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.flow == nil || r.flow.Stream != f.stream {
		routes := r.routes()
		r.flow = route.NewFlow(f.stream, routes, func(ctx context.Context, b *fetch.Batch) error { return route.Store(ctx, b, routes) })
	}
	for i, k := range tracks {
		if k.released || r.ended {
			continue
		}
		p, res := k.partition, &resolved[i]
		cursor := fetch.NewCursor(r.flow, res.checkpointAt(res.lowest), fetch.NoEnd, r.notify)
		for _, table := range r.tables {
			cursor.Stands = append(cursor.Stands, res.tables[table])
			// What this member stored may not have reached Kafka yet.
			stored := p.progressOf(table).Stored.Offset
			if res.basis == byCheckpoint && p.stream.TopicID == f.stream.TopicID && res.lostByKafka == 0 && res.tables[table].Offset < stored {
				res.lostByPostgres = max(res.lostByPostgres, stored)
			}
		}
		p.place(f, *res, r.tables, cursor)
		k.begin(cursor)
		m.pipeline.SawEnd(cursor, f.log.Partitions[k.id].End)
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
