package sink

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"oncesink/config"
	"oncesink/internal/position"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/slice"
)

// Checkpoints is what Postgres holds for a stream. Those of an earlier topic of the same name are left out.
type Checkpoints struct {
	// Tables runs parallel to the routes that were asked about.
	Tables []TableCheckpoints
	// Latest has each partition's last checkpoint to be written, for whatever table.
	Latest map[int32]position.Checkpoint
	// Known is set when the group has any checkpoint for a topic of this name.
	Known bool
}

// TableCheckpoints are those of a route's table.
type TableCheckpoints struct {
	Route config.Route
	// Name is qualified and quoted as SQL needs it. OID is 0, and Name empty, where there is no such table.
	Name string
	OID  uint32
	// Dropped is set for a table that has taken the name of one with checkpoints.
	Dropped    bool
	Partitions map[int32]position.Checkpoint
	// Loaded has the offsets that the table had been given before its last reset.
	Loaded map[int32]position.Span
}

// Lowest returns the checkpoint of the table that is furthest behind in a partition, of those that have one.
func (c Checkpoints) Lowest(partition int32) (lowest position.Checkpoint, found bool) {
	for _, table := range c.Tables {
		if checkpoint, ok := table.Partitions[partition]; ok && (!found || checkpoint.Offset < lowest.Offset) {
			lowest, found = checkpoint, true
		}
	}
	return lowest, found
}

// Everywhere reports whether every table has a checkpoint in a partition.
func (c Checkpoints) Everywhere(partition int32) bool {
	return !slices.ContainsFunc(c.Tables, func(table TableCheckpoints) bool {
		_, found := table.Partitions[partition]
		return !found
	})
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

const (
	// Unlike to_regclass, the catalog answers for a schema that the role may not use, which must hold no other route.
	tablesSQL = `
select coalesce(found.oid, 0), coalesce(found.name, '')
from unnest($1::text[]) with ordinality as wanted (name, number), parse_ident(wanted.name) as parts
left join lateral (
	select c.oid, format('%I.%I', nspname, relname) as name from pg_class c join pg_namespace n on n.oid = relnamespace
	where relname = parts[cardinality(parts)]::name and case cardinality(parts)
		when 1 then pg_table_is_visible(c.oid) else nspname = parts[cardinality(parts) - 1]::name end
) as found on true order by number`

	// The schema may be older than the columns that are read as JSON: a command that only reads does not migrate it.
	checkpointsSQL = `
select table_name, table_oid::oid, topic_id = $3::uuid, kafka_partition, origin_id, origin_offset, next_offset, leader_epoch,
	coalesce((added ->> 'loaded_from')::bigint, 0), coalesce((added ->> 'loaded_to')::bigint, 0)
from oncesink.checkpoints c, to_jsonb(c) as added where consumer_group = $1 and topic = $2 order by updated_at, table_name`
)

// Checkpoints reads a stream's checkpoints for the routes' tables. It takes no lock on those.
func (db *DB) Checkpoints(ctx context.Context, stream position.Stream, routes []config.Route) (Checkpoints, error) {
	ctx, cancel := context.WithTimeout(ctx, db.cfg.Timeout)
	defer cancel()
	stored, err := readCheckpoints(ctx, db.pool, stream, routes)
	if Unmigrated(err) {
		err = nil
	}
	return stored, err
}

func readCheckpoints(ctx context.Context, q pg.Querier, stream position.Stream, routes []config.Route) (Checkpoints, error) {
	stored := Checkpoints{Latest: map[int32]position.Checkpoint{}}
	var name string
	var oid uint32
	rows, _ := q.Query(ctx, tablesSQL, slice.Map(routes, func(r config.Route) string { return r.Table }))
	_, err := pgx.ForEachRow(rows, []any{&oid, &name}, func() error {
		stored.Tables = append(stored.Tables, TableCheckpoints{
			Route: routes[len(stored.Tables)], Name: name, OID: oid,
			Partitions: map[int32]position.Checkpoint{}, Loaded: map[int32]position.Span{},
		})
		return nil
	})
	if err != nil {
		return stored, fmt.Errorf("read checkpoints: %w", err)
	}

	var sameTopic bool
	var c position.Checkpoint
	var loaded position.Span
	columns := []any{&name, &oid, &sameTopic, &c.Partition, &c.Origin.ID, &c.Origin.Offset, &c.Offset, &c.Epoch, &loaded.From, &loaded.To}
	rows, _ = q.Query(ctx, checkpointsSQL, stream.Group, stream.Topic, pg.UUID(stream.TopicID))
	_, err = pgx.ForEachRow(rows, columns, func() error {
		stored.Known = true
		if !sameTopic {
			return nil
		}
		stored.Latest[c.Partition] = c
		for i, table := range stored.Tables {
			// A checkpoint belongs to its table's oid, and so follows the table to a new name.
			if table.OID == oid {
				table.Partitions[c.Partition], table.Loaded[c.Partition] = c, loaded
			} else if table.Name == name {
				stored.Tables[i].Dropped = true
			}
		}
		return nil
	})
	if err != nil {
		return stored, fmt.Errorf("read checkpoints: %w", err)
	}
	return stored, nil
}

// Topics returns the topics for which a group has checkpoints.
func (db *DB) Topics(ctx context.Context, group string) ([]string, error) {
	rows, _ := db.pool.Query(ctx, `select distinct topic from oncesink.checkpoints where consumer_group = $1`, group)
	topics, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil && !Unmigrated(err) {
		return nil, fmt.Errorf("read checkpoints: %w", err)
	}
	return topics, nil
}

// HasLoaded reports whether a group has checkpoints for a table of this name, which need not exist now.
func (db *DB) HasLoaded(ctx context.Context, group, table string) (loaded bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, db.cfg.Timeout)
	defer cancel()
	err = db.pool.QueryRow(ctx, `select exists(select from oncesink.checkpoints, parse_ident($2) as parts
		where consumer_group = $1 and (parse_ident(table_name))[3 - cardinality(parts):] = parts)`, group, table).Scan(&loaded)
	return loaded, err
}
