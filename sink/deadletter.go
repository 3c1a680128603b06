package sink

import (
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/record"

	"oncesink/internal/position"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/slice"
)

// CodeDecode is the code of a record that was rejected before it reached Postgres.
const CodeDecode = "decode"

// Rejection is a record that becomes a dead letter.
type Rejection struct {
	Record *record.Record
	// Code is a SQLSTATE, or CodeDecode.
	Code   string
	Column string
	// Reason may quote the record, so it is stored and never logged.
	Reason string
	// Cause says why Postgres refused the record, in words that are safe to log. It is not stored.
	Cause string
}

// Letter is a stored dead letter.
type Letter struct {
	ID           int64
	Route, Table string
	Rejection
	RejectedAt time.Time
}

const deadLettersSQL = `
insert into oncesink.dead_letters (route, table_name, topic, topic_id,
	kafka_partition, kafka_offset, leader_epoch, kafka_timestamp_ms, key, value, headers, code, column_name, reason, retry_at)
select *, case when code = any($15::text[]) then now() end from (select $1::text, $2::text, $3::text, $4::uuid, unnest($5::int[]), unnest($6::bigint[]), unnest($7::int[]), unnest($8::bigint[]),
	unnest($9::bytea[]), unnest($10::bytea[]), unnest($11::text[])::bytea[],
	unnest($12::text[]) as code, unnest($13::text[]), unnest($14::text[])) as letter
on conflict (table_name, topic, topic_id, kafka_partition, kafka_offset, leader_epoch)
do update set route = excluded.route, code = excluded.code, column_name = excluded.column_name, reason = excluded.reason`

// CodesThatPass returns the codes of a table's letters that other rows' changes can mend, and that are therefore retried from time to time.
func CodesThatPass(t *catalog.Table) []string {
	if t.KeepLast == nil {
		return []string{pg.CodeForeignKeyViolation}
	}
	return []string{pg.CodeForeignKeyViolation, pg.CodeUniqueViolation, CodeNoRow}
}

// lettersChunk bounds the letters of one statement, whose parameters copy their records.
const lettersChunk = 2048

// storeDeadLetters stores the rejected records, and removes the letters of the
// retried ones that were not rejected again.
func storeDeadLetters(ctx context.Context, conn *pgx.Conn, t *catalog.Table, b *Batch, rejected []Rejection) error {
	fresh, err := settleRetried(ctx, conn, t, b.Retried, rejected)
	for some := range slices.Chunk(fresh, lettersChunk) {
		if err == nil {
			err = insertLetters(ctx, conn, t, b.Stream, some)
		}
	}
	if err != nil {
		return &blamelessError{fmt.Errorf("store dead letters: %w", err)}
	}
	return nil
}

// A letter that has been purged meanwhile stays purged. One that is rejected for the same reason is not written.
const rejectedAgainSQL = `
update oncesink.dead_letters letter set (route, code, column_name, reason) = ($1, again.code, again.column_name, again.reason)
from unnest($2::bigint[], $3::text[], $4::text[], $5::text[]) as again (id, code, column_name, reason)
where letter.id = again.id and (route, letter.code, letter.column_name, letter.reason) <> ($1, again.code, again.column_name, again.reason)`

// settleRetried removes or updates the letters that were retried, and returns the rejections that have no letter.
func settleRetried(ctx context.Context, conn *pgx.Conn, t *catalog.Table, retried []Letter, rejected []Rejection) ([]Rejection, error) {
	if len(retried) == 0 {
		return rejected, nil
	}
	open := map[record.ID]Letter{}
	for _, l := range retried {
		open[record.IDOf(l.Record)] = l
	}
	var again []Letter
	var fresh []Rejection
	for _, r := range rejected {
		// A letter of a table that was renamed is stored anew, under the present name.
		if l := open[record.IDOf(r.Record)]; l.Table == t.Name {
			again = append(again, Letter{ID: l.ID, Rejection: r})
			delete(open, record.IDOf(r.Record))
		} else {
			fresh = append(fresh, r)
		}
	}
	id := func(l Letter) int64 { return l.ID }
	var changes pgx.Batch
	changes.Queue(`delete from oncesink.dead_letters where id = any($1::bigint[])`, slice.Map(slices.Collect(maps.Values(open)), id))
	changes.Queue(rejectedAgainSQL, t.Route.Name, slice.Map(again, id), slice.Map(again, func(l Letter) string { return l.Code }),
		slice.Map(again, func(l Letter) string { return l.Column }),
		slice.Map(again, func(l Letter) string { return pg.Storable(l.Reason) }))
	return fresh, conn.SendBatch(ctx, &changes).Close()
}

// insertLetters keeps each record once, however often it is read.
func insertLetters(ctx context.Context, conn *pgx.Conn, t *catalog.Table, stream position.Stream, rejected []Rejection) error {
	// Describing the statement first lets the records travel in binary.
	_, err := conn.Exec(ctx, deadLettersSQL, pgx.QueryExecModeDescribeExec, t.Route.Name, t.Name, stream.Topic, pg.UUID(stream.TopicID),
		slice.Map(rejected, func(r Rejection) int32 { return r.Record.Partition }),
		slice.Map(rejected, func(r Rejection) int64 { return r.Record.Offset }),
		slice.Map(rejected, func(r Rejection) int32 { return r.Record.LeaderEpoch }),
		slice.Map(rejected, func(r Rejection) int64 { return r.Record.Timestamp.UnixMilli() }),
		slice.Map(rejected, func(r Rejection) []byte { return r.Record.Key }),
		slice.Map(rejected, func(r Rejection) []byte { return r.Record.Value }),
		slice.Map(rejected, func(r Rejection) string { return headersLiteral(r.Record.Headers) }),
		slice.Map(rejected, func(r Rejection) string { return r.Code }),
		slice.Map(rejected, func(r Rejection) string { return r.Column }),
		slice.Map(rejected, func(r Rejection) string { return pg.Storable(r.Reason) }), CodesThatPass(t))
	return err
}

// headersLiteral writes headers as a bytea[][] of names and values. Neither need be text.
func headersLiteral(headers []record.Header) string {
	element := func(b []byte) string {
		if b == nil {
			return "NULL"
		}
		return `"\\x` + hex.EncodeToString(b) + `"`
	}
	return "{" + strings.Join(slice.Map(headers, func(h record.Header) string {
		return "{" + element([]byte(h.Key)) + "," + element(h.Value) + "}"
	}), ",") + "}"
}
