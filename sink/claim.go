package sink

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"oncesink/config"
	"oncesink/internal/position"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/slice"
)

// Claim takes partitions of a stream over for some of its tables, at positions that were chosen from the checkpoints in Seen.
type Claim struct {
	Stream position.Stream
	Seen   Checkpoints
	// Checkpoints runs parallel to Seen.Tables. A table that gets none is left alone, and may be written to meanwhile.
	Checkpoints [][]position.Checkpoint
	// Losses are the records that the new positions pass over.
	Losses []Loss
}

// NewClaim returns a claim that changes nothing yet.
func NewClaim(stream position.Stream, seen Checkpoints) *Claim {
	return &Claim{Stream: stream, Seen: seen, Checkpoints: make([][]position.Checkpoint, len(seen.Tables))}
}

// Set gives one of the seen tables a checkpoint.
func (c *Claim) Set(table int, checkpoint position.Checkpoint) {
	c.Checkpoints[table] = append(c.Checkpoints[table], checkpoint)
}

const (
	claimedRowsSQL = `consumer_group = $1 and topic = $2
		and (table_name, kafka_partition) in (select * from unnest($3::text[], $4::int[]))`

	// A writer updates its checkpoints first, so their xmax is its transaction.
	evictSQL = `select pg_terminate_backend(pid) from pg_stat_activity where usename = session_user
		and backend_xid::text in (select xmax::text from oncesink.checkpoints where ` + claimedRowsSQL + `)`

	saveSQL = `
insert into oncesink.checkpoints (consumer_group, topic, topic_id, table_name, table_oid,
	kafka_partition, origin_id, origin_offset, next_offset, leader_epoch, loaded_from, loaded_to)
select $1, $2, $3::uuid, $4, $5::oid, * from unnest($6::int[], $7::text[], $8::bigint[], $9::bigint[], $10::int[], $11::bigint[], $12::bigint[])
on conflict (consumer_group, topic, table_name, topic_id, kafka_partition) do update
set (table_oid, origin_id, origin_offset, next_offset, leader_epoch, loaded_from, loaded_to, updated_at) =
	(excluded.table_oid, excluded.origin_id, excluded.origin_offset, excluded.next_offset, excluded.leader_epoch,
		excluded.loaded_from, excluded.loaded_to, now())`
)

// Claim saves a claim once the writes under way have ended. It fails with ErrCheckpointMoved
// if the checkpoints are no longer those that were seen: whatever else went into the choice
// is then out of date too. A former owner that is frozen in mid-transaction is disconnected.
func (db *DB) Claim(ctx context.Context, c *Claim) error {
	if err := c.refuseSharedCheckpoints(); err != nil {
		return err
	}
	err := db.claim(ctx, c)
	if pg.HasCode(err, pg.CodeLockTimeout) {
		if err = db.evict(ctx, c); err == nil {
			err = db.claim(ctx, c)
		}
	}
	if err != nil {
		return fmt.Errorf("claim checkpoints: %w", err)
	}
	return nil
}

// refuseSharedCheckpoints finds what the configuration alone cannot show: patterns that
// overlap, or two spellings of a table. The first route would move the checkpoint past
// records that the second has not stored.
func (c *Claim) refuseSharedCheckpoints() error {
	for i, t := range c.Seen.Tables {
		for j, earlier := range c.Seen.Tables[:i] {
			if earlier.OID == t.OID && len(c.Checkpoints[i])+len(c.Checkpoints[j]) > 0 {
				return catalog.Unsuitable("routes %s and %s both load the topic %s into the table %s: narrow or remove one",
					earlier.Route.Name, t.Route.Name, c.Stream.Topic, t.Name)
			}
		}
	}
	return nil
}

// rows returns the arguments of claimedRowsSQL.
func (c *Claim) rows() []any {
	names, partitions := []string{}, []int32{}
	for i, table := range c.Seen.Tables {
		for _, checkpoint := range c.Checkpoints[i] {
			names, partitions = append(names, table.Name), append(partitions, checkpoint.Partition)
		}
	}
	return []any{c.Stream.Group, c.Stream.Topic, names, partitions}
}

func (db *DB) evict(ctx context.Context, c *Claim) error {
	ctx, cancel := context.WithTimeout(ctx, db.cfg.Timeout)
	defer cancel()
	_, err := db.pool.Exec(ctx, evictSQL, c.rows()...)
	return err
}

func (db *DB) claim(ctx context.Context, c *Claim) error {
	stream := c.Stream
	var opening pgx.Batch
	opening.Queue(`select set_config('lock_timeout', '2s', true), set_config('idle_in_transaction_session_timeout', '3s', true)`)
	opening.Queue(`select from oncesink.checkpoints where `+claimedRowsSQL+` for update`, c.rows()...)
	// Members take turns, since the first one saves an origin for every partition.
	opening.Queue(exclusiveLockSQL, "oncesink stream "+stream.Group+" "+stream.Topic)
	return db.transact(ctx, &opening, func(ctx context.Context, conn *pgx.Conn) error {
		stored, err := readCheckpoints(ctx, conn, stream, slice.Map(c.Seen.Tables, func(t TableCheckpoints) config.Route { return t.Route }))
		if err != nil {
			return err
		}
		if !c.holdsFor(stored) {
			return ErrCheckpointMoved
		}
		var saves pgx.Batch
		for i, table := range c.Seen.Tables {
			if len(c.Checkpoints[i]) > 0 {
				queueSave(&saves, stream, table, c.Checkpoints[i])
			}
		}
		for _, loss := range c.Losses {
			queueLoss(&saves, stream.Group, loss)
		}
		queueTopicUpgrade(&saves, stream)
		return conn.SendBatch(ctx, &saves).Close()
	})
}

// holdsFor reports whether what is stored now is what was seen, wherever the claim writes.
func (c *Claim) holdsFor(stored Checkpoints) bool {
	for i, seen := range c.Seen.Tables {
		now := stored.Tables[i]
		changed := func(claimed position.Checkpoint) bool {
			id := claimed.Partition
			return now.OID == 0 || now.OID != seen.OID || now.Partitions[id] != seen.Partitions[id]
		}
		if slices.ContainsFunc(c.Checkpoints[i], changed) {
			return false
		}
	}
	return stored.Known == c.Seen.Known
}

func queueSave(batch *pgx.Batch, stream position.Stream, table TableCheckpoints, checkpoints []position.Checkpoint) {
	loaded := slice.Map(checkpoints, table.loadedBefore)
	batch.Queue(saveSQL, stream.Group, stream.Topic, pg.UUID(stream.TopicID), table.Name, table.OID,
		slice.Map(checkpoints, func(c position.Checkpoint) int32 { return c.Partition }),
		slice.Map(checkpoints, func(c position.Checkpoint) string { return c.Origin.ID }),
		slice.Map(checkpoints, func(c position.Checkpoint) int64 { return c.Origin.Offset }),
		slice.Map(checkpoints, func(c position.Checkpoint) int64 { return c.Offset }),
		slice.Map(checkpoints, func(c position.Checkpoint) int32 { return c.Epoch }),
		slice.Map(loaded, func(s position.Span) int64 { return s.From }),
		slice.Map(loaded, func(s position.Span) int64 { return s.To }))
}

// loadedBefore returns what Loaded becomes when a partition's checkpoint is replaced by next.
func (t TableCheckpoints) loadedBefore(next position.Checkpoint) position.Span {
	was, loaded := t.Partitions[next.Partition], t.Loaded[next.Partition]
	switch {
	case was.Origin.ID == next.Origin.ID && next.Offset < was.Offset:
		loaded.To = min(loaded.To, next.Offset) // the log was truncated there
	case was.Origin.ID == next.Origin.ID:
	case loaded.Empty() || was.Offset >= loaded.From:
		loaded = position.Span{From: was.Origin.Offset, To: max(was.Offset, loaded.To)}
	}
	return loaded
}
