package sink

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"oncesink/internal/position"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/slice"
)

// Checkpoints is what Postgres holds for a stream.
type Checkpoints struct {
	// Tables has the checkpoints of each table asked about, by partition. Those
	// of an earlier table or topic of the same name are left out.
	Tables []map[int32]position.Checkpoint
	// Dropped is set for a table that has taken the name of one with checkpoints.
	Dropped []bool
	// Latest has each partition's last checkpoint to be written, for whatever table.
	Latest map[int32]position.Checkpoint
	// Known is set when the group has any checkpoint for a topic of this name.
	Known bool
}

const advanceSQL = `
update oncesink.checkpoints set next_offset = to_offset, leader_epoch = to_epoch, updated_at = now()
from unnest($6::int[], $7::text[], $8::bigint[], $9::bigint[], $10::int[]) as a (number, origin, from_offset, to_offset, to_epoch)
where consumer_group = $1 and topic = $2 and topic_id = $3::uuid and table_name = $4 and table_oid = $5::oid
	and kafka_partition = number and origin_id = origin and next_offset = from_offset`

func queueAdvance(batch *pgx.Batch, t *catalog.Table, b *Batch) {
	if len(b.Advances) == 0 {
		return
	}
	batch.Queue(advanceSQL, b.Stream.Group, b.Stream.Topic, pg.UUID(b.Stream.TopicID), t.Name, t.OID,
		slice.Map(b.Advances, func(a position.Advance) int32 { return a.From.Partition }),
		slice.Map(b.Advances, func(a position.Advance) string { return a.From.Origin.ID }),
		slice.Map(b.Advances, func(a position.Advance) int64 { return a.From.Offset }),
		slice.Map(b.Advances, func(a position.Advance) int64 { return a.To.Offset }),
		slice.Map(b.Advances, func(a position.Advance) int32 { return a.To.Epoch }),
	).Exec(func(tag pgconn.CommandTag) error {
		if int(tag.RowsAffected()) != len(b.Advances) {
			return ErrCheckpointMoved
		}
		return nil
	})
}

// A checkpoint belongs to its table's oid, and so follows the table to a new name.
const checkpointsSQL = `
select table_name, topic_id = $3::uuid, array_positions(array(select to_regclass(name) from unnest($4::text[]) name), table_oid),
	kafka_partition, origin_id, origin_offset, next_offset, leader_epoch
from oncesink.checkpoints where consumer_group = $1 and topic = $2 order by updated_at, table_name`

// Checkpoints reads a stream's checkpoints for the tables.
func (db *DB) Checkpoints(ctx context.Context, stream position.Stream, tables []*catalog.Table) (Checkpoints, error) {
	ctx, cancel := context.WithTimeout(ctx, db.cfg.Timeout)
	defer cancel()
	return readCheckpoints(ctx, db.pool, stream, tables)
}

func readCheckpoints(ctx context.Context, q pg.Querier, stream position.Stream, tables []*catalog.Table) (Checkpoints, error) {
	stored := Checkpoints{
		Tables:  slice.Map(tables, func(*catalog.Table) map[int32]position.Checkpoint { return map[int32]position.Checkpoint{} }),
		Dropped: make([]bool, len(tables)),
		Latest:  map[int32]position.Checkpoint{},
	}
	names := slice.Map(tables, func(t *catalog.Table) string { return t.Name })
	rows, _ := q.Query(ctx, checkpointsSQL, stream.Group, stream.Topic, pg.UUID(stream.TopicID), names)
	var name string
	var sameTopic bool
	var owners []int
	var c position.Checkpoint
	columns := []any{&name, &sameTopic, &owners, &c.Partition, &c.Origin.ID, &c.Origin.Offset, &c.Offset, &c.Epoch}
	_, err := pgx.ForEachRow(rows, columns, func() error {
		if stored.Known = true; !sameTopic {
			return nil
		}
		stored.Latest[c.Partition] = c
		for i := range tables {
			if slices.Contains(owners, i+1) {
				stored.Tables[i][c.Partition] = c
			} else if names[i] == name {
				stored.Dropped[i] = true
			}
		}
		return nil
	})
	if err != nil {
		return stored, fmt.Errorf("read checkpoints: %w", err)
	}
	return stored, nil
}
