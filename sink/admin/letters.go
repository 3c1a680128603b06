package admin

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/record"

	"oncesink/config"
	"oncesink/internal/position"
	"oncesink/sink"
	"oncesink/sink/internal/pg"
)

const (
	letterColumnsSQL = `id, route, table_name, code, column_name, reason, rejected_at,
		topic, kafka_partition, kafka_offset, leader_epoch, kafka_timestamp_ms, `
	payloadSQL   = `key, value, array(select unnest(headers))`
	noPayloadSQL = `null::bytea, null::bytea, null::bytea[]`
)

func scanLetter(row pgx.CollectableRow) (sink.Letter, error) {
	r := new(record.Record)
	l := sink.Letter{Rejection: sink.Rejection{Record: r}}
	var milliseconds int64
	var headers [][]byte
	err := row.Scan(&l.ID, &l.Route, &l.Table, &l.Code, &l.Column, &l.Reason, &l.RejectedAt,
		&r.Topic, &r.Partition, &r.Offset, &r.LeaderEpoch, &milliseconds, &r.Key, &r.Value, &headers)
	r.Timestamp = time.UnixMilli(milliseconds)
	for ; len(headers) >= 2; headers = headers[2:] {
		r.Headers = append(r.Headers, record.Header{Key: string(headers[0]), Value: headers[1]})
	}
	return l, err
}

func queryLetters(ctx context.Context, db *sink.DB, sql string, args ...any) (letters []sink.Letter, err error) {
	// Only a transaction has the setting that bytes need.
	err = db.Unbounded(ctx, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, sql, args...)
		letters, err = pgx.CollectRows(rows, scanLetter)
		return err
	})
	return letters, readingLetters(err)
}

// NewestLetters returns the newest letters, newest first. A limit of 0 is none.
// Unless payloads is set, the records have coordinates only.
func NewestLetters(ctx context.Context, db *sink.DB, f LetterFilter, limit int, payloads bool) ([]sink.Letter, error) {
	where, err := letterCondition(ctx, db, f)
	if err != nil {
		return nil, err
	}
	payload := noPayloadSQL
	if payloads {
		payload = payloadSQL
	}
	return queryLetters(ctx, db, fmt.Sprintf("select %s from oncesink.dead_letters %s order by id desc limit nullif(%d, 0)",
		letterColumnsSQL+payload, where.sql(), limit), where.args...)
}

// letterSizeSQL takes the sizes from the values' headers, so a letter that is left out is not read.
const letterSizeSQL = `coalesce(length(key), 0)::bigint + coalesce(length(value), 0) + pg_column_size(headers)`

const nextLettersSQL = `
select ` + letterColumnsSQL + payloadSQL + ` from (
	select *, sum(size) over (order by kafka_partition, kafka_offset, leader_epoch) - size as before from (
		select *, ` + letterSizeSQL + ` as size
		from oncesink.dead_letters %s order by kafka_partition, kafka_offset, leader_epoch limit %d
	) as candidates
) as sized where before < %d order by kafka_partition, kafka_offset, leader_epoch`

// NextLetters returns a batch of a source's letters in offset order, from the
// one behind after, or from the first if that is nil.
func NextLetters(ctx context.Context, db *sink.DB, source LetterSource, after *record.Record, limits config.Batch) ([]sink.Letter, error) {
	where := source.where
	if after != nil {
		where = where.and("(kafka_partition, kafka_offset, leader_epoch) > (%s::int, %s::bigint, %s::int)",
			after.Partition, after.Offset, after.LeaderEpoch)
	}
	ctx, cancel := context.WithTimeout(ctx, db.Timeout())
	defer cancel()
	return queryLetters(ctx, db, fmt.Sprintf(nextLettersSQL, where.sql(), limits.MaxRecords, int64(limits.MaxBytes)), where.args...)
}

// LettersOf returns the dead letters that a table has within the offsets of the records,
// which are in offset order within each partition.
func LettersOf(ctx context.Context, db *sink.DB, table string, stream position.Stream, records []*record.Record) (Letters, error) {
	var partitions []int32
	var firsts, lasts []int64
	for i, r := range records {
		if i == 0 || r.Partition != records[i-1].Partition {
			partitions, firsts, lasts = append(partitions, r.Partition), append(firsts, r.Offset), append(lasts, 0)
		}
		lasts[len(lasts)-1] = r.Offset
	}
	ctx, cancel := context.WithTimeout(ctx, db.Timeout())
	defer cancel()
	letters, err := queryLetters(ctx, db, `select `+letterColumnsSQL+noPayloadSQL+`
		from unnest($4::int[], $5::bigint[], $6::bigint[]) as run (number, first, last), lateral (
			select * from oncesink.dead_letters where table_name = $1 and topic = $2 and topic_id = $3::uuid
			and kafka_partition = number and kafka_offset between first and last offset 0) as letters`,
		table, stream.Topic, pg.UUID(stream.TopicID), partitions, firsts, lasts)
	if len(letters) == 0 || err != nil {
		return nil, err
	}
	byRecord := Letters{}
	for _, l := range letters {
		byRecord[record.IDOf(l.Record)] = l
	}
	return byRecord, nil
}

// Letters are dead letters of one topic and table.
type Letters map[record.ID]sink.Letter

// Of returns a record's dead letter, if it has one.
func (l Letters) Of(r *record.Record) (sink.Letter, bool) {
	letter, ok := l[record.IDOf(r)]
	return letter, ok
}

// ReasonCount counts the dead letters that have one cause.
type ReasonCount struct {
	Route  string `json:"route"`
	Code   string `json:"code"`
	Column string `json:"column"`
	// Reason is that of one of the letters. The others may quote other values.
	Reason string    `json:"reason"`
	Count  int64     `json:"count"`
	Last   time.Time `json:"last_rejected_at"`
	LastID int64     `json:"-"`
}

// Postgres's reasons quote values, so they go by code and column. The decoder's
// share one code, and go by their text without its numbers and quotations.
const reasonsSQL = `
select route, code, column_name, min(reason), sum(n)::bigint, max(last), max(last_id) from (
	select route, code, column_name, min(reason) as reason, count(*) as n, max(rejected_at) as last, max(id) as last_id
	from oncesink.dead_letters %s group by 1, 2, 3, case code when 'decode' then reason end
) as exact
group by 1, 2, 3, regexp_replace(reason, '".*"|''.*''|[0-9]+', '', 'g') order by 5 desc, 1, 2, 3, 4`

// DeadLetterReasons counts dead letters by cause, commonest first. It writes nothing.
func DeadLetterReasons(ctx context.Context, db *sink.DB, f LetterFilter) ([]ReasonCount, error) {
	where, err := letterCondition(ctx, db, f)
	if err != nil {
		return nil, err
	}
	rows, _ := db.Pool().Query(ctx, fmt.Sprintf(reasonsSQL, where.sql()), where.args...)
	counts, err := pgx.AppendRows([]ReasonCount{}, rows, pgx.RowToStructByPos[ReasonCount])
	if err != nil {
		return []ReasonCount{}, readingLetters(err)
	}
	return counts, nil
}

// CountOtherLetters counts the letters that only the filter's Routes leave out.
func CountOtherLetters(ctx context.Context, db *sink.DB, f LetterFilter) (n int64, err error) {
	sources, err := LetterSources(ctx, db, f)
	if err != nil {
		return 0, err
	}
	where := f.columns().ofSources("not in", sources)
	err = db.Pool().QueryRow(ctx, "select count(*) from oncesink.dead_letters"+where.sql(), where.args...).Scan(&n)
	return n, readingLetters(err)
}

// PurgeDeadLetters deletes letters for good, and returns how many.
func PurgeDeadLetters(ctx context.Context, db *sink.DB, f LetterFilter) (int64, error) {
	where, err := letterCondition(ctx, db, f)
	if err != nil {
		return 0, err
	}
	tag, err := db.Pool().Exec(ctx, "delete from oncesink.dead_letters"+where.sql(), where.args...)
	if err != nil {
		return 0, fmt.Errorf("delete from oncesink.dead_letters: %w", err)
	}
	return tag.RowsAffected(), nil
}
