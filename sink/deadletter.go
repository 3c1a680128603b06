package sink

import (
	"context"
	"encoding/hex"
	"fmt"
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
	kafka_partition, kafka_offset, leader_epoch, kafka_timestamp_ms, key, value, headers, code, column_name, reason)
select $1, $2, $3, $4::uuid, unnest($5::int[]), unnest($6::bigint[]), unnest($7::int[]), unnest($8::bigint[]),
	unnest($9::bytea[]), unnest($10::bytea[]), unnest($11::text[])::bytea[], unnest($12::text[]), unnest($13::text[]), unnest($14::text[])
on conflict (table_name, topic, topic_id, kafka_partition, kafka_offset, leader_epoch)
do update set route = excluded.route, code = excluded.code, column_name = excluded.column_name, reason = excluded.reason`

// storeDeadLetters stores the rejected records, and removes the letters of the
// retried ones that were not rejected again.
func storeDeadLetters(ctx context.Context, conn *pgx.Conn, t *catalog.Table, b *Batch, rejected []Rejection) error {
	err := removeSettled(ctx, conn, t, b.Retried, rejected)
	if err == nil && len(rejected) > 0 {
		err = insertLetters(ctx, conn, t, b.Stream, rejected)
	}
	if err != nil {
		return &blamelessError{fmt.Errorf("store dead letters: %w", err)}
	}
	return nil
}

func removeSettled(ctx context.Context, conn *pgx.Conn, t *catalog.Table, retried []Letter, rejected []Rejection) error {
	if len(retried) == 0 {
		return nil
	}
	again := map[record.ID]bool{}
	for _, r := range rejected {
		again[record.IDOf(r.Record)] = true
	}
	var settled []int64
	for _, l := range retried {
		// A letter of a table that was renamed is stored anew, under the present name.
		if !again[record.IDOf(l.Record)] || l.Table != t.Name {
			settled = append(settled, l.ID)
		}
	}
	_, err := conn.Exec(ctx, `delete from oncesink.dead_letters where id = any($1::bigint[])`, settled)
	return err
}

// insertLetters keeps each record once, however often it is read.
func insertLetters(ctx context.Context, conn *pgx.Conn, t *catalog.Table, stream position.Stream, rejected []Rejection) error {
	_, err := conn.Exec(ctx, deadLettersSQL, t.Route.Name, t.Name, stream.Topic, pg.UUID(stream.TopicID),
		slice.Map(rejected, func(r Rejection) int32 { return r.Record.Partition }),
		slice.Map(rejected, func(r Rejection) int64 { return r.Record.Offset }),
		slice.Map(rejected, func(r Rejection) int32 { return r.Record.LeaderEpoch }),
		slice.Map(rejected, func(r Rejection) int64 { return r.Record.Timestamp.UnixMilli() }),
		slice.Map(rejected, func(r Rejection) []byte { return r.Record.Key }),
		slice.Map(rejected, func(r Rejection) []byte { return r.Record.Value }),
		slice.Map(rejected, func(r Rejection) string { return headersLiteral(r.Record.Headers) }),
		slice.Map(rejected, func(r Rejection) string { return r.Code }),
		slice.Map(rejected, func(r Rejection) string { return r.Column }),
		slice.Map(rejected, func(r Rejection) string { return pg.Storable(r.Reason) }))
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
