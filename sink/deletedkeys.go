package sink

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/row"
	"oncesink/sink/internal/fold"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/rowsql"
	"oncesink/sink/internal/slice"
)

// register gives a table its row in oncesink.changed_tables, or brings that up to date with the table's name and oid.
func register(ctx context.Context, conn *pgx.Conn, table *locator) (*stateReader, error) {
	if _, err := conn.Exec(ctx, exclusiveLockSQL, "oncesink changed tables"); err != nil {
		return nil, err
	}
	s, _, err := newStateReader(ctx, conn, table)
	if err != nil {
		return nil, err
	}
	err = conn.QueryRow(ctx, `insert into oncesink.changed_tables (id, table_name, table_oid)
		select coalesce(nullif($1::int, 0), max(id) + 1, 1), $2, $3::oid from oncesink.changed_tables
		on conflict (id) do update set (table_name, table_oid) = (excluded.table_name, excluded.table_oid) returning id`,
		s.id, table.Name, table.OID).Scan(&s.id)
	if err != nil {
		return nil, &blamelessError{fmt.Errorf("write to oncesink.changed_tables: %w", err)}
	}
	return s, nil
}

// settleDeletedKeys removes the entries of keys that have come back, and stores those of keys that have gone.
// before has, by change, the entry that its key had when the plan was made.
//
// A row's lock guards its key, but a key with no row has none: a delete of it could pass an older insert unseen.
// So such a delete takes a lock alone that inserts share, from here to the commit, and each looks at its keys again.
func (m *merger) settleDeletedKeys(ctx context.Context, plan *fold.Plan, dropped []int, before map[int]fold.Stamp) error {
	if len(plan.NewRows)+len(plan.Tombstones) == 0 {
		return nil
	}
	lock := sharedLockSQL
	if slices.ContainsFunc(plan.Tombstones, func(t fold.Tombstone) bool { return !t.HadRow }) {
		lock = exclusiveLockSQL
	}
	var hasEntries bool
	var opening pgx.Batch
	opening.Queue(lock, fmt.Sprint("oncesink deleted keys ", m.id))
	opening.Queue("select exists(select from oncesink.deleted_keys where table_id = $1)", m.id).QueryRow(func(r pgx.Row) error { return r.Scan(&hasEntries) })
	if err := m.conn.SendBatch(ctx, &opening).Close(); err != nil {
		return err
	}
	if hasEntries {
		if err := m.forgetDeleted(ctx, slice.Without(plan.NewRows, dropped), before); err != nil {
			return err
		}
	}
	return m.rememberDeleted(ctx, plan.Tombstones, before)
}

// forgetDeleted removes the entries of the inserted changes' keys. It fails with errRaced if one is new.
func (m *merger) forgetDeleted(ctx context.Context, inserted []int, before map[int]fold.Stamp) error {
	if len(inserted) == 0 {
		return nil
	}
	in := m.Input(rowsql.Leading(m.batch.rows(inserted), m.Layout.KeyColumns))
	result := in.Run(ctx, m.conn, fmt.Sprintf(`with found as (
			select wanted.%s as ordinal, entry.* from %s as wanted,
				lateral (select ctid as place, position from oncesink.deleted_keys where table_id = %d and key = %s offset 0) as entry
		), removed as (delete from oncesink.deleted_keys where ctid = any(array(select place from found)))
		select ordinal, position from found`, rowsql.Ordinal, m.WantedSQL(in), m.id, m.keyTextSQL()))
	for _, values := range result.Rows {
		if !m.alone && fold.ParseStamp(values[1]) != before[inserted[rowsql.ReadOrdinal(values[0])]] {
			return errRaced
		}
	}
	return result.Err
}

const rememberDeletedSQL = `
insert into oncesink.deleted_keys (table_id, key, position, version)
select $1, unnest($2::text[]), unnest($3::bytea[]), nullif(unnest($4::text[]), '')
on conflict (table_id, key) do update set (position, version, deleted_at) = (excluded.position, excluded.version, now())`

// rememberDeleted stores the entries of deleted keys. It fails with errRaced if one that had no row has changed.
func (m *merger) rememberDeleted(ctx context.Context, tombstones []fold.Tombstone, before map[int]fold.Stamp) error {
	if len(tombstones) == 0 {
		return nil
	}
	texts, raced := make([]string, len(tombstones)), false
	rows := slice.Map(tombstones, func(t fold.Tombstone) row.Row { return m.batch.Changes[t.Index].Row })
	err := m.read(ctx, rows, stateQuery{everyKey: true}, func(at int, text string, now fold.State) {
		t := tombstones[at]
		texts[at], raced = text, raced || !t.HadRow && (now.Row.Exists || now.Deleted.Stamp != before[t.Index])
	})
	if err != nil {
		return err
	}
	if raced && !m.alone {
		return errRaced
	}
	_, err = m.conn.Exec(ctx, rememberDeletedSQL, m.id, texts,
		slice.Map(tombstones, func(t fold.Tombstone) []byte { return t.Stamp[:] }),
		slice.Map(tombstones, func(t fold.Tombstone) string { return t.Version.Text }))
	return err
}

// truncatedSQL is the condition that the truncate with the stamp $1 has yet to delete the row "stored".
// Once it is the floor, it spares rows with no position, which something else may have added since.
func (s *stateReader) truncatedSQL(stamp fold.Stamp) string {
	sql := fold.BeforeSQL("stored."+row.PositionColumn, "$1::bytea")
	if stamp == s.rules.Floor {
		sql += " and stored." + row.PositionColumn + " is not null"
	}
	switch soft := slices.IndexFunc(s.Layout.Columns, func(f row.Field) bool { return f.SoftDelete }); {
	case soft < 0:
		return sql
	case s.Planned[soft].Type.Name == "bool":
		return sql + " and stored." + pg.Quote(s.Planned[soft].Name) + " is not true"
	default:
		return sql + " and stored." + pg.Quote(s.Planned[soft].Name) + " is null"
	}
}

// truncateIsDue reports whether a truncate is new, or is the last one and rows that it deleted are back.
func (s *stateReader) truncateIsDue(ctx context.Context, stamp fold.Stamp) (due bool, err error) {
	if stamp != s.rules.Floor {
		return stamp.After(&s.rules.Floor), nil
	}
	sql := fmt.Sprintf("select exists(select from %s as stored where %s)", s.ownProbe().table, s.truncatedSQL(stamp))
	err = s.conn.QueryRow(ctx, sql, stamp[:]).Scan(&due)
	return due, err
}

// truncate deletes the rows that are positioned before a truncate, and leaves a floor below which changes are stale.
// The transaction must be the table's only writer.
func (m *merger) truncate(ctx context.Context, position int, done *written) error {
	change := m.batch.Changes[position]
	stamp := fold.StampOf(fold.Topic(m.batch.Stream), change.Record)
	due, err := m.truncateIsDue(ctx, stamp)
	if err != nil {
		return err
	}
	if !due {
		done.stale = append(done.stale, position)
		return nil
	}
	var feeders int
	err = m.conn.QueryRow(ctx, `select count(distinct (topic, kafka_partition)) from oncesink.checkpoints where table_oid = $1::oid`, m.OID).Scan(&feeders)
	if err != nil {
		return err
	}
	if (feeders > 1 || m.batch.Spread) && stamp != m.rules.Floor {
		done.reject(position, change, CodeUnordered, "", "a truncate cannot be ordered against the changes of the table's other partitions "+
			"or topics; to apply it, empty the table and replay from its time, never from earlier; or set skip: [truncate]")
		return nil
	}

	own, earlier := m.ownProbe(), m.truncatedSQL(stamp)
	var statements pgx.Batch
	if soft := slices.IndexFunc(m.Layout.Columns, func(f row.Field) bool { return f.SoftDelete }); soft < 0 {
		statements.Queue(fmt.Sprintf("delete from %s as stored where %s", own.table, earlier), stamp[:])
	} else {
		cell, _ := change.Row[len(change.Row.Prefix(soft)):].Next()
		column := m.Planned[soft]
		sql := fmt.Sprintf("update %s as stored set %s = $2::text::%s where %s", own.table, pg.Quote(column.Name), column.Base, earlier)
		statements.Queue(sql, stamp[:], string(m.Layout.Columns[soft].AppendText(nil, cell.Value())))
	}
	statements.Queue("delete from oncesink.deleted_keys where table_id = $2 and "+fold.BeforeSQL("position", "$1::bytea"), stamp[:], m.id)
	statements.Queue("update oncesink.changed_tables set floor = $1::bytea where id = $2", stamp[:], m.id)
	if err := m.conn.SendBatch(ctx, &statements).Close(); err != nil {
		return err
	}
	m.rules.Floor, done.deleted = stamp, append(done.deleted, position)
	return nil
}
