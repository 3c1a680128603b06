package sink

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/position"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/slice"
)

// Claim takes partitions of a stream over, at positions that were chosen from the checkpoints in Seen.
type Claim struct {
	Stream position.Stream
	Tables []*catalog.Table
	Seen   Checkpoints
	// Checkpoints are saved for every table.
	Checkpoints []position.Checkpoint
	// Losses are the records that the new positions pass over.
	Losses []Loss
}

const (
	partitionsSQL = `consumer_group = $1 and topic = $2 and kafka_partition = any($3::int[])`

	// A writer updates its checkpoints first, so their xmax is its transaction.
	evictSQL = `select pg_terminate_backend(pid) from pg_stat_activity where usename = session_user
		and backend_xid::text in (select xmax::text from oncesink.checkpoints where ` + partitionsSQL + `)`

	saveSQL = `
insert into oncesink.checkpoints as saved (consumer_group, topic, topic_id, table_name, table_oid,
	kafka_partition, origin_id, origin_offset, next_offset, leader_epoch)
select $1, $2, $3::uuid, $4, $5::oid, * from unnest($6::int[], $7::text[], $8::bigint[], $9::bigint[], $10::int[])
on conflict (consumer_group, topic, table_name, topic_id, kafka_partition) do update
set (table_oid, origin_id, origin_offset, next_offset, leader_epoch, updated_at) =
	(excluded.table_oid, excluded.origin_id, excluded.origin_offset, excluded.next_offset, excluded.leader_epoch, now()),
	(answered_offset, answered_epoch) = (
		select * from (values (0::bigint, -1), (saved.next_offset, saved.leader_epoch), (saved.answered_offset, saved.answered_epoch)) as reached (at, epoch)
		where at = 0 or (saved.origin_id, saved.table_oid) = (excluded.origin_id, excluded.table_oid) order by at desc limit 1)`
)

// Claim saves a claim once the writes under way have ended. It fails with ErrCheckpointMoved
// if the checkpoints are no longer those that were seen: whatever else went into the choice
// is then out of date too. A former owner that is frozen in mid-transaction is disconnected.
func (db *DB) Claim(ctx context.Context, c Claim) error {
	if err := db.CheckClaimable(ctx, c.Stream, c.Tables); err != nil {
		return err
	}
	partitions := slice.Map(c.Checkpoints, func(c position.Checkpoint) int32 { return c.Partition })
	err := db.claim(ctx, c, partitions)
	if pg.HasCode(err, pg.CodeLockTimeout) {
		if err = db.evict(ctx, c.Stream, partitions); err == nil {
			err = db.claim(ctx, c, partitions)
		}
	}
	if err != nil {
		return fmt.Errorf("claim checkpoints: %w", err)
	}
	return nil
}

// CheckClaimable returns an *UnsuitableError where a person must first say what the tables' checkpoints mean.
func (db *DB) CheckClaimable(ctx context.Context, stream position.Stream, tables []*catalog.Table) error {
	for _, t := range tables {
		if err := db.RefuseReplaced(ctx, t); err != nil {
			return err
		}
	}
	return refuseSharedCheckpoints(stream, tables)
}

// refuseSharedCheckpoints finds what the configuration alone cannot show: patterns that
// overlap, or two spellings of a table. The first route would move the checkpoint past
// records that the second has not stored.
func refuseSharedCheckpoints(stream position.Stream, tables []*catalog.Table) error {
	for i, t := range tables {
		for _, earlier := range tables[:i] {
			if earlier.Name == t.Name {
				return catalog.Unsuitable("routes %s and %s both load the topic %s into the table %s: narrow or remove one",
					earlier.Route.Name, t.Route.Name, stream.Topic, t.Name)
			}
		}
	}
	return nil
}

func (db *DB) evict(ctx context.Context, stream position.Stream, partitions []int32) error {
	ctx, cancel := context.WithTimeout(ctx, db.cfg.Timeout)
	defer cancel()
	_, err := db.pool.Exec(ctx, evictSQL, stream.Group, stream.Topic, partitions)
	return err
}

func (db *DB) claim(ctx context.Context, c Claim, partitions []int32) error {
	stream := c.Stream
	var opening pgx.Batch
	opening.Queue(`select set_config('lock_timeout', '2s', true), set_config('idle_in_transaction_session_timeout', '3s', true)`)
	opening.Queue(`select from oncesink.checkpoints where `+partitionsSQL+` for update`, stream.Group, stream.Topic, partitions)
	// Members take turns, since the first one saves an origin for every partition.
	opening.Queue(exclusiveLockSQL, "oncesink stream "+stream.Group+" "+stream.Topic)
	return db.transact(ctx, &opening, func(ctx context.Context, conn *pgx.Conn) error {
		stored, err := readCheckpoints(ctx, conn, stream, c.Tables)
		if err != nil {
			return err
		}
		if !stored.agree(c.Seen, partitions) {
			return ErrCheckpointMoved
		}
		var saves pgx.Batch
		for _, t := range c.Tables {
			saves.Queue(saveSQL, stream.Group, stream.Topic, pg.UUID(stream.TopicID), t.Name, t.OID, partitions,
				slice.Map(c.Checkpoints, func(c position.Checkpoint) string { return c.Origin.ID }),
				slice.Map(c.Checkpoints, func(c position.Checkpoint) int64 { return c.Origin.Offset }),
				slice.Map(c.Checkpoints, func(c position.Checkpoint) int64 { return c.Offset }),
				slice.Map(c.Checkpoints, func(c position.Checkpoint) int32 { return c.Epoch }))
		}
		for _, loss := range c.Losses {
			queueLoss(&saves, stream.Group, loss)
		}
		queueTopicUpgrade(&saves, stream)
		return conn.SendBatch(ctx, &saves).Close()
	})
}

// agree reports whether two readings say the same about the partitions.
func (c Checkpoints) agree(other Checkpoints, partitions []int32) bool {
	for i, table := range c.Tables {
		for _, partition := range partitions {
			if table[partition] != other.Tables[i][partition] {
				return false
			}
		}
	}
	return c.Known == other.Known
}
