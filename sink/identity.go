package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"oncesink/config"
	"oncesink/internal/position"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
)

// This file says when a topic or a table is the one that a checkpoint was written for.

// Stream returns a group's reading of the topic that the brokers know by brokerID.
// A topic that gains or loses its id is still the same topic. It writes nothing.
func (db *DB) Stream(ctx context.Context, group, topic string, brokerID [16]byte) (position.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, db.cfg.Timeout)
	defer cancel()
	stream := position.Stream{Group: group, Topic: topic, TopicID: brokerID, BrokerID: brokerID}
	rows, _ := db.pool.Query(ctx, `select topic_id from oncesink.checkpoints where consumer_group = $1 and topic = $2
		group by 1 order by max(updated_at) desc`, group, topic)
	read, err := pgx.CollectRows(rows, pgx.RowTo[[16]byte])
	if err == nil && slices.Contains(read, brokerID) && brokerID != position.NoTopicID {
		return stream, nil
	}
	var upgradedTo [][16]byte
	if err == nil {
		rows, _ = db.pool.Query(ctx, `select broker_id from oncesink.upgraded_topics where topic = $1`, topic)
		upgradedTo, err = pgx.CollectRows(rows, pgx.RowTo[[16]byte])
	}
	switch {
	case err != nil && !Unmigrated(err):
		return stream, fmt.Errorf("read checkpoints: %w", err)
	case brokerID == position.NoTopicID && len(read) > 0:
		stream.TopicID = read[0]
	case slices.Contains(upgradedTo, brokerID), len(upgradedTo) == 0 && slices.Equal(read, [][16]byte{position.NoTopicID}):
		stream.TopicID = position.NoTopicID
	}
	return stream, nil
}

// queueTopicUpgrade remembers the id that a topic has gained, so that the next one means a new topic.
func queueTopicUpgrade(batch *pgx.Batch, s position.Stream) {
	if s.TopicID == position.NoTopicID && s.BrokerID != position.NoTopicID {
		batch.Queue(`insert into oncesink.upgraded_topics values ($1, $2::uuid) on conflict do nothing`, s.Topic, pg.UUID(s.BrokerID))
	}
}

// replacedSQL is true where the table $3 has taken the name $2 from one that the group $1 has loaded, and the group has not loaded it.
const replacedSQL = `select exists(select from oncesink.checkpoints where consumer_group = $1 and table_name = $2)
	and not exists(select from oncesink.checkpoints where consumer_group = $1 and table_oid = $3::oid)`

// RefuseReplaced returns an *UnsuitableError for a table that came with rows to take the place of one that the group has loaded.
// It may be a copy, into which reading again would bring erased rows back, or an older one, which needs it.
func (db *DB) RefuseReplaced(ctx context.Context, group string, t TableCheckpoints) error {
	ctx, cancel := context.WithTimeout(ctx, db.cfg.Timeout)
	defer cancel()
	var replaced bool
	// The table itself is read only where it must be, since that waits for its lock.
	err := db.pool.QueryRow(ctx, replacedSQL, group, t.Name, t.OID).Scan(&replaced)
	if replaced {
		err = db.pool.QueryRow(ctx, replacedSQL+" and exists(select from "+t.Name+")", group, t.Name, t.OID).Scan(&replaced)
	}
	switch {
	case err != nil && !Unmigrated(err):
		return fmt.Errorf("read checkpoints: %w", err)
	case err == nil && replaced:
		return catalog.Unsuitable("table %s: it has rows, but is not the table that was loaded under this name. "+
			"If it is a copy of that one, run `oncesink adopt --route %[2]s` to read on; "+
			"if it lacks rows, run `oncesink adopt --route %[2]s --refill` to read the topics again", t.Name, t.Route.Name)
	}
	return nil
}

// The checkpoints of tables that had the name still earlier stay as they are.
const adoptSQL = `
with present as (select oid, format('%s.%I', relnamespace::regnamespace, relname) as name from pg_class where oid = $2::regclass)
update oncesink.checkpoints set table_oid = present.oid, updated_at = now(),
	next_offset = case when $3 then origin_offset else next_offset end,
	leader_epoch = case when $3 then -1 else leader_epoch end, loaded_to = case when $3 then 0 else loaded_to end
from present where consumer_group = $1 and table_name = present.name and table_oid <> present.oid and table_oid = (
	select table_oid from oncesink.checkpoints where consumer_group = $1 and table_name = present.name order by updated_at desc limit 1)`

// ErrNotReplaced means that a table has no predecessor whose checkpoints it could take.
var ErrNotReplaced = errors.New("no other table was loaded under its name")

// Adopt gives the route's table the group's checkpoints of the one that it replaced.
// With refill, they start again at their origins.
func (db *DB) Adopt(ctx context.Context, group string, route config.Route, refill bool) error {
	err := db.transact(ctx, new(pgx.Batch), func(ctx context.Context, conn *pgx.Conn) error {
		tag, err := conn.Exec(ctx, adoptSQL, group, route.Table, refill)
		if err == nil && tag.RowsAffected() == 0 {
			return ErrNotReplaced
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("table %s: %w", route.Table, err)
	}
	return nil
}
