package sink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/position"
	"oncesink/internal/record"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/fold"
	"oncesink/sink/internal/slice"
)

// DeletedPrune removes the entries of deleted keys that no record can need any more.
// It must be shown every record that Kafka holds of Topics before it is run.
type DeletedPrune struct {
	// Topics are those from which any group has loaded the table.
	Topics []string

	db    *DB
	table *catalog.Table
	// before spares the entries that are too young, and those that are made while the topics are read.
	before    time.Time
	olderThan time.Duration
	oldest    fold.Oldest
}

// BeginDeletedPrune starts a prune of the keys that were deleted at least olderThan ago from a table with keep: last.
func (db *DB) BeginDeletedPrune(ctx context.Context, table *catalog.Table, olderThan time.Duration) (*DeletedPrune, error) {
	p := &DeletedPrune{db: db, table: table, olderThan: olderThan, oldest: fold.Oldest{}}
	err := db.ReadOnly(ctx, func(ctx context.Context, tx pgx.Tx) error {
		return tx.QueryRow(ctx, `select now(), array(select distinct topic from oncesink.checkpoints where table_oid = $1::oid or table_name = $2)`,
			table.OID, table.Name).Scan(&p.before, &p.Topics)
	})
	p.before = p.before.Add(-olderThan)
	return p, err
}

// Saw takes note of records that a replay could bring again.
func (p *DeletedPrune) Saw(stream position.Stream, records ...*record.Record) {
	topic := fold.Topic(stream)
	for _, r := range records {
		p.oldest.Add(fold.StampOf(topic, r))
		// With a version, a record that came up to olderThan after a delete may be older than it.
		if late := r.Timestamp.Add(-p.olderThan); len(p.table.KeepLast.Version) > 0 && late.Before(p.before) {
			p.before = late
		}
	}
}

// pruneDeletedSQL goes through the next entries after a key, and passes over those that a writer holds.
var pruneDeletedSQL = `
with page as (select max(key) as last from (select key from oncesink.deleted_keys where table_id = $1 and key > $2 order by key limit 10000) keys),
removed as (
	delete from oncesink.deleted_keys where ctid = any(array(select ctid from oncesink.deleted_keys
		where table_id = $1 and key > $2 and key <= (select last from page) and deleted_at < $3::timestamptz
			and not exists(select from unnest($4::bytea[]) as bound where ` + fold.BeforeSQL("bound", "position") + `)
		for update skip locked)) returning 1)
select coalesce(last, ''), (select count(*) from removed) from page`

// Run removes the entries that no record and no dead letter is older than, in short transactions, and returns their number.
func (p *DeletedPrune) Run(ctx context.Context) (removed int64, err error) {
	var id int32
	err = p.db.Unbounded(ctx, func(tx pgx.Tx) error {
		if err := p.sawLetters(ctx, tx); err != nil {
			return err
		}
		return tx.QueryRow(ctx, `select id from oncesink.changed_tables where table_oid = $1::oid`, p.table.OID).Scan(&id)
	})
	if errors.Is(err, pgx.ErrNoRows) {
		return 0, nil
	}
	bounds := slice.Map(p.oldest.Bounds(), func(s fold.Stamp) []byte { return s[:] })
	for after, more := "", true; more && err == nil; more = after != "" {
		var n int64
		err = p.db.Unbounded(ctx, func(tx pgx.Tx) error {
			return tx.QueryRow(ctx, pruneDeletedSQL, id, after, p.before, bounds).Scan(&after, &n)
		})
		removed += n
	}
	if err != nil {
		return removed, fmt.Errorf("table %s: prune its deleted keys: %w", p.table.Name, err)
	}
	return removed, nil
}

func (p *DeletedPrune) sawLetters(ctx context.Context, tx pgx.Tx) error {
	rows, _ := tx.Query(ctx, `select topic, topic_id, kafka_partition, leader_epoch, min(kafka_offset), min(kafka_timestamp_ms)
		from oncesink.dead_letters where table_name = $1 or route = $2 group by 1, 2, 3, 4`, p.table.Name, p.table.Route.Name)
	var stream position.Stream
	var r record.Record
	var milliseconds int64
	_, err := pgx.ForEachRow(rows, []any{&stream.Topic, &stream.TopicID, &r.Partition, &r.LeaderEpoch, &r.Offset, &milliseconds}, func() error {
		r.Timestamp = time.UnixMilli(milliseconds)
		p.Saw(stream, &r)
		return nil
	})
	return err
}
