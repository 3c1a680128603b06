package sink

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// Stream is a group's reading of one topic.
type Stream struct {
	Group   string
	Topic   string
	TopicID [16]byte
}

func (s Stream) uuid() pgtype.UUID { return uuidOf(s.TopicID) }

func uuidOf(id [16]byte) pgtype.UUID { return pgtype.UUID{Bytes: id, Valid: true} }

// Position is the next offset to read, with the leader epoch of the record before it, or -1.
type Position struct {
	Offset int64
	Epoch  int32
}

// Origin is where a start or a reset put a partition.
type Origin struct {
	ID     string
	Offset int64
}

// Checkpoint says how much of a partition is in a table.
type Checkpoint struct {
	Partition int32
	Origin    Origin
	Position
}

// Advance moves a checkpoint, provided that it is still at From.
type Advance struct {
	From Checkpoint
	To   Position
}

// Checkpoints is what Postgres holds for a stream.
type Checkpoints struct {
	// Tables has the checkpoints of each table asked about, by partition. Those
	// of an earlier table or topic of the same name are left out.
	Tables []map[int32]Checkpoint
	// Known is set when the group has any checkpoint for a topic of this name.
	Known bool
}

const advanceSQL = `
update oncesink.checkpoints set next_offset = to_offset, leader_epoch = to_epoch, updated_at = now()
from unnest($6::int[], $7::text[], $8::bigint[], $9::bigint[], $10::int[]) as a (number, origin, from_offset, to_offset, to_epoch)
where consumer_group = $1 and topic = $2 and topic_id = $3::uuid and table_name = $4 and table_oid = $5::oid
	and kafka_partition = number and origin_id = origin and next_offset = from_offset`

func (t *Table) queueAdvance(batch *pgx.Batch, b *Batch) {
	if len(b.Advances) == 0 {
		return
	}
	batch.Queue(advanceSQL, b.Stream.Group, b.Stream.Topic, b.Stream.uuid(), t.Name, t.relation.OID,
		pluck(b.Advances, func(a Advance) int32 { return a.From.Partition }),
		pluck(b.Advances, func(a Advance) string { return a.From.Origin.ID }),
		pluck(b.Advances, func(a Advance) int64 { return a.From.Offset }),
		pluck(b.Advances, func(a Advance) int64 { return a.To.Offset }),
		pluck(b.Advances, func(a Advance) int32 { return a.To.Epoch }),
	).Exec(func(tag pgconn.CommandTag) error {
		if int(tag.RowsAffected()) != len(b.Advances) {
			return ErrCheckpointMoved
		}
		return nil
	})
}

const checkpointsSQL = `
select table_name, coalesce(topic_id = $3::uuid and table_oid = to_regclass(table_name), false),
	kafka_partition, origin_id, origin_offset, next_offset, leader_epoch
from oncesink.checkpoints where consumer_group = $1 and topic = $2`

// Checkpoints reads a stream's checkpoints for the tables.
func (db *DB) Checkpoints(ctx context.Context, stream Stream, tables []*Table) (Checkpoints, error) {
	ctx, cancel := context.WithTimeout(ctx, db.cfg.Timeout)
	defer cancel()
	return readCheckpoints(ctx, db.pool, stream, tables)
}

func readCheckpoints(ctx context.Context, q querier, stream Stream, tables []*Table) (Checkpoints, error) {
	stored := Checkpoints{Tables: pluck(tables, func(*Table) map[int32]Checkpoint { return map[int32]Checkpoint{} })}
	rows, _ := q.Query(ctx, checkpointsSQL, stream.Group, stream.Topic, stream.uuid())
	var name string
	var current bool
	var c Checkpoint
	_, err := pgx.ForEachRow(rows, []any{&name, &current, &c.Partition, &c.Origin.ID, &c.Origin.Offset, &c.Offset, &c.Epoch}, func() error {
		stored.Known = true
		for i, t := range tables {
			if current && t.Name == name {
				stored.Tables[i][c.Partition] = c
			}
		}
		return nil
	})
	if err != nil {
		return stored, fmt.Errorf("read checkpoints: %w", err)
	}
	return stored, nil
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

// Claim takes the partitions over. It waits for writes under way, shows decide
// the stream's checkpoints, and saves what decide returns for every table. A
// former owner that is frozen in mid-transaction is disconnected.
func (db *DB) Claim(ctx context.Context, stream Stream, tables []*Table, partitions []int32, decide func(Checkpoints) []Checkpoint) error {
	if err := refuseSharedCheckpoints(stream, tables); err != nil {
		return err
	}
	err := db.claim(ctx, stream, tables, partitions, decide)
	if hasCode(err, codeLockTimeout) {
		if err = db.evict(ctx, stream, partitions); err == nil {
			err = db.claim(ctx, stream, tables, partitions, decide)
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
func refuseSharedCheckpoints(stream Stream, tables []*Table) error {
	for i, t := range tables {
		for _, earlier := range tables[:i] {
			if earlier.Name == t.Name {
				return unsuitable("routes %s and %s both load the topic %s into the table %s: narrow or remove one",
					earlier.route.Name, t.route.Name, stream.Topic, t.Name)
			}
		}
	}
	return nil
}

func (db *DB) evict(ctx context.Context, stream Stream, partitions []int32) error {
	ctx, cancel := context.WithTimeout(ctx, db.cfg.Timeout)
	defer cancel()
	_, err := db.pool.Exec(ctx, evictSQL, stream.Group, stream.Topic, partitions)
	return err
}

func (db *DB) claim(ctx context.Context, stream Stream, tables []*Table, partitions []int32, decide func(Checkpoints) []Checkpoint) error {
	var opening pgx.Batch
	opening.Queue(`select set_config('lock_timeout', '2s', true), set_config('idle_in_transaction_session_timeout', '3s', true)`)
	opening.Queue(`select from oncesink.checkpoints where `+partitionsSQL+` for update`, stream.Group, stream.Topic, partitions)
	// Members take turns, since the first one saves an origin for every partition.
	opening.Queue(exclusiveLockSQL, "oncesink stream "+stream.Group+" "+stream.Topic)
	return db.transact(ctx, &opening, func(ctx context.Context, conn *pgx.Conn) error {
		stored, err := readCheckpoints(ctx, conn, stream, tables)
		if err != nil {
			return err
		}
		decided := decide(stored)
		var saves pgx.Batch
		for _, t := range tables {
			saves.Queue(saveSQL, stream.Group, stream.Topic, stream.uuid(), t.Name, t.relation.OID,
				pluck(decided, func(c Checkpoint) int32 { return c.Partition }),
				pluck(decided, func(c Checkpoint) string { return c.Origin.ID }),
				pluck(decided, func(c Checkpoint) int64 { return c.Origin.Offset }),
				pluck(decided, func(c Checkpoint) int64 { return c.Offset }),
				pluck(decided, func(c Checkpoint) int32 { return c.Epoch }))
		}
		return conn.SendBatch(ctx, &saves).Close()
	})
}
