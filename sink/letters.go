package sink

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/internal/position"
)

// Letter is a stored dead letter.
type Letter struct {
	ID           int64
	Route, Table string
	Rejection
	RejectedAt time.Time
}

const (
	letterColumnsSQL = `id, route, table_name, code, column_name, reason, rejected_at,
		topic, kafka_partition, kafka_offset, leader_epoch, kafka_timestamp_ms, `
	payloadSQL   = `key, value, array(select unnest(headers))`
	noPayloadSQL = `null::bytea, null::bytea, null::bytea[]`
)

func scanLetter(row pgx.CollectableRow) (Letter, error) {
	r := new(kgo.Record)
	l := Letter{Rejection: Rejection{Record: r}}
	var milliseconds int64
	var headers [][]byte
	err := row.Scan(&l.ID, &l.Route, &l.Table, &l.Code, &l.Column, &l.Reason, &l.RejectedAt,
		&r.Topic, &r.Partition, &r.Offset, &r.LeaderEpoch, &milliseconds, &r.Key, &r.Value, &headers)
	r.Timestamp = time.UnixMilli(milliseconds)
	for ; len(headers) >= 2; headers = headers[2:] {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: string(headers[0]), Value: headers[1]})
	}
	return l, err
}

func (db *DB) queryLetters(ctx context.Context, sql string, args ...any) ([]Letter, error) {
	rows, _ := db.pool.Query(ctx, sql, args...)
	letters, err := pgx.CollectRows(rows, scanLetter)
	return letters, readingLetters(err)
}

// DeadLetters returns the newest letters, newest first. A limit of 0 is none.
// Unless payloads is set, the records have coordinates only.
func (db *DB) DeadLetters(ctx context.Context, f LetterFilter, limit int, payloads bool) ([]Letter, error) {
	where, err := db.letterCondition(ctx, f)
	if err != nil {
		return nil, err
	}
	payload := noPayloadSQL
	if payloads {
		payload = payloadSQL
	}
	return db.queryLetters(ctx, fmt.Sprintf("select %s from oncesink.dead_letters %s order by id desc limit nullif(%d, 0)",
		letterColumnsSQL+payload, where.sql(), limit), where.args...)
}

// The sizes are those in the values' headers, so a letter that is left out is not read.
const nextLettersSQL = `
select ` + letterColumnsSQL + payloadSQL + ` from (
	select *, sum(size) over (order by kafka_partition, kafka_offset, leader_epoch) - size as before from (
		select *, coalesce(length(key), 0)::bigint + coalesce(length(value), 0) + pg_column_size(headers) as size
		from oncesink.dead_letters %s order by kafka_partition, kafka_offset, leader_epoch limit %d
	) as candidates
) as sized where before < %d order by kafka_partition, kafka_offset, leader_epoch`

// NextLetters returns a batch of a source's letters in offset order, from the
// one behind after, or from the first if that is nil.
func (db *DB) NextLetters(ctx context.Context, source LetterSource, after *kgo.Record, limits config.Batch) ([]Letter, error) {
	where := source.where
	if after != nil {
		where = where.and("(kafka_partition, kafka_offset, leader_epoch) > (%s::int, %s::bigint, %s::int)", after.Partition, after.Offset, after.LeaderEpoch)
	}
	ctx, cancel := context.WithTimeout(ctx, db.cfg.Timeout)
	defer cancel()
	return db.queryLetters(ctx, fmt.Sprintf(nextLettersSQL, where.sql(), limits.MaxRecords, int64(limits.MaxBytes)), where.args...)
}

// LettersOf returns the dead letters that the table has for any of the records,
// which are in offset order within each partition.
func (t *Table) LettersOf(ctx context.Context, stream position.Stream, records []*kgo.Record) (map[*kgo.Record]Letter, error) {
	var partitions []int32
	var firsts, lasts []int64
	for i, r := range records {
		if i == 0 || r.Partition != records[i-1].Partition {
			partitions, firsts, lasts = append(partitions, r.Partition), append(firsts, r.Offset), append(lasts, 0)
		}
		lasts[len(lasts)-1] = r.Offset
	}
	ctx, cancel := context.WithTimeout(ctx, t.db.cfg.Timeout)
	defer cancel()
	letters, err := t.db.queryLetters(ctx, `select `+letterColumnsSQL+noPayloadSQL+`
		from unnest($4::int[], $5::bigint[], $6::bigint[]) as run (number, first, last), lateral (
			select * from oncesink.dead_letters where table_name = $1 and topic = $2 and topic_id = $3::uuid
			and kafka_partition = number and kafka_offset between first and last offset 0) as letters`,
		t.Name, stream.Topic, uuidOf(stream.TopicID), partitions, firsts, lasts)
	if len(letters) == 0 || err != nil {
		return nil, err
	}
	type place struct {
		partition int32
		position.Position
	}
	placeOf := func(r *kgo.Record) place {
		return place{r.Partition, position.Position{Offset: r.Offset, Epoch: r.LeaderEpoch}}
	}
	byPlace := map[place]Letter{}
	for _, l := range letters {
		byPlace[placeOf(l.Record)] = l
	}
	byRecord := map[*kgo.Record]Letter{}
	for _, r := range records {
		if l, ok := byPlace[placeOf(r)]; ok {
			byRecord[r] = l
		}
	}
	return byRecord, nil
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
func (db *DB) DeadLetterReasons(ctx context.Context, f LetterFilter) ([]ReasonCount, error) {
	where, err := db.letterCondition(ctx, f)
	if err != nil {
		return nil, err
	}
	rows, _ := db.pool.Query(ctx, fmt.Sprintf(reasonsSQL, where.sql()), where.args...)
	counts, err := pgx.AppendRows([]ReasonCount{}, rows, pgx.RowToStructByPos[ReasonCount])
	if err != nil {
		return []ReasonCount{}, readingLetters(err)
	}
	return counts, nil
}

// CountOtherLetters counts the letters that only the filter's Routes leave out.
func (db *DB) CountOtherLetters(ctx context.Context, f LetterFilter) (n int64, err error) {
	sources, err := db.LetterSources(ctx, f)
	if err != nil {
		return 0, err
	}
	where := f.columns().ofSources("not in", sources)
	err = db.pool.QueryRow(ctx, "select count(*) from oncesink.dead_letters"+where.sql(), where.args...).Scan(&n)
	return n, readingLetters(err)
}

// PurgeDeadLetters deletes letters for good, and returns how many.
func (db *DB) PurgeDeadLetters(ctx context.Context, f LetterFilter) (int64, error) {
	where, err := db.letterCondition(ctx, f)
	if err != nil {
		return 0, err
	}
	tag, err := db.pool.Exec(ctx, "delete from oncesink.dead_letters"+where.sql(), where.args...)
	if err != nil {
		return 0, fmt.Errorf("delete from oncesink.dead_letters: %w", err)
	}
	return tag.RowsAffected(), nil
}
