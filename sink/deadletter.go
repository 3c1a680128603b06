package sink

import (
	"context"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/internal/position"
)

// CodeDecode is the code of a record that was rejected before it reached Postgres.
const CodeDecode = "decode"

// Rejection is a record that becomes a dead letter.
type Rejection struct {
	Record *kgo.Record
	// Code is a SQLSTATE, or CodeDecode.
	Code   string
	Column string
	// Reason may quote the record, so it is stored and never logged.
	Reason string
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
func (t *Table) storeDeadLetters(ctx context.Context, conn *pgx.Conn, b *Batch, rejected []Rejection) error {
	err := t.removeSettled(ctx, conn, b.Retried, rejected)
	if err == nil && len(rejected) > 0 {
		err = t.insertLetters(ctx, conn, b.Stream, rejected)
	}
	if err != nil {
		return &blamelessError{fmt.Errorf("store dead letters: %w", err)}
	}
	return nil
}

func (t *Table) removeSettled(ctx context.Context, conn *pgx.Conn, retried []Letter, rejected []Rejection) error {
	if len(retried) == 0 {
		return nil
	}
	again := map[*kgo.Record]bool{}
	for _, r := range rejected {
		again[r.Record] = true
	}
	var settled []int64
	for _, l := range retried {
		// A letter of a table that was renamed is stored anew, under the present name.
		if !again[l.Record] || l.Table != t.Name {
			settled = append(settled, l.ID)
		}
	}
	_, err := conn.Exec(ctx, `delete from oncesink.dead_letters where id = any($1::bigint[])`, settled)
	return err
}

// insertLetters keeps each record once, however often it is read.
func (t *Table) insertLetters(ctx context.Context, conn *pgx.Conn, stream position.Stream, rejected []Rejection) error {
	_, err := conn.Exec(ctx, deadLettersSQL, t.route.Name, t.Name, stream.Topic, uuidOf(stream.TopicID),
		pluck(rejected, func(r Rejection) int32 { return r.Record.Partition }),
		pluck(rejected, func(r Rejection) int64 { return r.Record.Offset }),
		pluck(rejected, func(r Rejection) int32 { return r.Record.LeaderEpoch }),
		pluck(rejected, func(r Rejection) int64 { return r.Record.Timestamp.UnixMilli() }),
		pluck(rejected, func(r Rejection) []byte { return r.Record.Key }),
		pluck(rejected, func(r Rejection) []byte { return r.Record.Value }),
		pluck(rejected, func(r Rejection) string { return headersLiteral(r.Record.Headers) }),
		pluck(rejected, func(r Rejection) string { return r.Code }),
		pluck(rejected, func(r Rejection) string { return r.Column }),
		pluck(rejected, func(r Rejection) string { return storable(r.Reason) }))
	return err
}

// headersLiteral writes headers as a bytea[][] of names and values. Neither need be text.
func headersLiteral(headers []kgo.RecordHeader) string {
	element := func(b []byte) string {
		if b == nil {
			return "NULL"
		}
		return `"\\x` + hex.EncodeToString(b) + `"`
	}
	return "{" + strings.Join(pluck(headers, func(h kgo.RecordHeader) string {
		return "{" + element([]byte(h.Key)) + "," + element(h.Value) + "}"
	}), ",") + "}"
}

func storable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}
