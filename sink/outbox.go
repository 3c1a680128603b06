package sink

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/klauspost/compress/s2"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"oncesink/config"
	"oncesink/internal/position"
	"oncesink/internal/row"
)

// ParcelKind is the route's setting that names a parcel's topic. The topic is not
// stored, so correcting its name also redirects the parcels that wait.
type ParcelKind string

// The kinds of parcel.
const (
	Outcomes    ParcelKind = "outcomes"
	DeadLetters ParcelKind = "dead_letter_topic"
)

// Topic returns where the route sends parcels of this kind, or "".
func (k ParcelKind) Topic(route config.Route) string {
	if k == DeadLetters {
		return route.DeadLetterTopic
	}
	if route.Outcomes != nil {
		return route.Outcomes.Topic
	}
	return ""
}

// Parcel is a row of the outbox: messages that were committed with a batch, and stay until they are published.
type Parcel struct {
	Kind ParcelKind
	// Topic and Partitions are where the batch was read.
	Topic      string
	Partitions []int32

	id pgtype.UUID
	// packed is nil where the messages must be read back from the outbox.
	packed []byte
}

// parcelBytes is where a parcel is closed. An answer repeats a stored row, so a
// batch of small records may have answers of any size; only its first parcel stays in memory.
const parcelBytes = 1 << 20

// packer puts a batch's messages of one kind into the outbox.
type packer struct {
	table   *Table
	conn    *pgx.Conn
	stream  position.Stream
	kind    ParcelKind
	parcels []Parcel

	open, scratch []byte
	partitions    []int32
}

// add takes a message about a record.
func (p *packer) add(ctx context.Context, about *kgo.Record, message kmsg.Record) error {
	p.scratch = message.AppendTo(p.scratch[:0])
	p.open = row.AppendCell(p.open, p.scratch)
	if !slices.Contains(p.partitions, about.Partition) {
		p.partitions = append(p.partitions, about.Partition)
	}
	if len(p.open) < parcelBytes {
		return nil
	}
	return p.flush(ctx)
}

const packSQL = `insert into oncesink.outbox (id, consumer_group, table_name, topic, kafka_partitions, kind, messages)
	values ($1::uuid, $2, $3, $4, $5::int[], $6, $7)`

func (p *packer) flush(ctx context.Context) error {
	if len(p.open) == 0 {
		return nil
	}
	parcel := Parcel{Kind: p.kind, Topic: p.stream.Topic, Partitions: p.partitions, id: pgtype.UUID{Valid: true}, packed: s2.Encode(nil, p.open)}
	_, _ = rand.Read(parcel.id.Bytes[:])
	// Describing the statement first lets the messages travel in binary.
	_, err := p.conn.Exec(ctx, packSQL, pgx.QueryExecModeDescribeExec,
		parcel.id, p.stream.Group, p.table.Name, parcel.Topic, parcel.Partitions, string(p.kind), parcel.packed)
	if len(p.parcels) > 0 {
		parcel.packed = nil
	}
	p.parcels, p.open, p.partitions = append(p.parcels, parcel), p.open[:0], nil
	return err
}

// fillOutbox stores what the route publishes about a batch, in the batch's transaction.
func (t *Table) fillOutbox(ctx context.Context, conn *pgx.Conn, b *Batch, w written, rejected []Rejection) (parcels []Parcel, err error) {
	for _, kind := range []ParcelKind{DeadLetters, Outcomes} {
		if b.Quiet || kind.Topic(t.route) == "" {
			continue
		}
		p := &packer{table: t, conn: conn, stream: b.Stream, kind: kind}
		if kind == Outcomes {
			err = t.packOutcomes(ctx, p, b, w.fresh, slices.Concat(rejected, pluck(w.dropped, droppedRejection)))
		} else {
			err = t.packDeadLetters(ctx, p, rejected)
		}
		if err == nil {
			err = p.flush(ctx)
		}
		if err != nil {
			return nil, &blamelessError{fmt.Errorf("store the messages for %s: %w", kind, err)}
		}
		parcels = append(parcels, p.parcels...)
	}
	return parcels, nil
}

// Parcels lists what the group has in the outbox for the table's route, oldest first.
func (t *Table) Parcels(ctx context.Context, group string) ([]Parcel, error) {
	ctx, cancel := context.WithTimeout(ctx, t.db.cfg.Timeout)
	defer cancel()
	rows, _ := t.db.pool.Query(ctx, `select id, kind, topic, kafka_partitions from oncesink.outbox
		where consumer_group = $1 and table_name = $2 order by position`, group, t.Name)
	parcels, err := pgx.CollectRows(rows, func(r pgx.CollectableRow) (p Parcel, err error) {
		err = r.Scan(&p.id, &p.Kind, &p.Topic, &p.Partitions)
		return p, err
	})
	if err != nil {
		return nil, fmt.Errorf("read the outbox: %w", err)
	}
	return slices.DeleteFunc(parcels, func(p Parcel) bool { return !t.route.Matches(p.Topic) || p.Kind.Topic(t.route) == "" }), nil
}

// Unpack returns a parcel's messages, or none if another member has delivered it.
func (t *Table) Unpack(ctx context.Context, p Parcel) ([]*kgo.Record, error) {
	if p.packed == nil {
		ctx, cancel := context.WithTimeout(ctx, t.db.cfg.Timeout)
		defer cancel()
		err := t.db.pool.QueryRow(ctx, `select messages from oncesink.outbox where id = $1::uuid`, p.id).Scan(&p.packed)
		if errors.Is(err, pgx.ErrNoRows) {
			return nil, nil
		} else if err != nil {
			return nil, fmt.Errorf("read the outbox: %w", err)
		}
	}
	var records []*kgo.Record
	topic := p.Kind.Topic(t.route)
	rest, err := s2.Decode(nil, p.packed)
	for err == nil && len(rest) > 0 {
		var cell row.Cell
		var message kmsg.Record
		cell, rest = row.Row(rest).Next()
		err = message.ReadFrom(cell.Value())
		headers := pluck(message.Headers, func(h kmsg.Header) kgo.RecordHeader { return kgo.RecordHeader{Key: h.Key, Value: h.Value} })
		records = append(records, &kgo.Record{Topic: topic, Key: message.Key, Value: message.Value, Headers: headers})
	}
	if err != nil {
		return nil, fmt.Errorf("the outbox's row %s is damaged: %w", p.id, err)
	}
	return records, nil
}

// Delivered removes a parcel whose messages are in Kafka. It does not wait for
// the disk: if the removal is lost, they are published again.
func (t *Table) Delivered(ctx context.Context, p Parcel) error {
	ctx, cancel := context.WithTimeout(ctx, t.db.cfg.Timeout)
	defer cancel()
	_, err := t.db.pool.Exec(ctx, `delete from oncesink.outbox where id = $1::uuid and set_config('synchronous_commit', 'off', true) = 'off'`, p.id)
	if err != nil {
		return fmt.Errorf("clear the outbox: %w", err)
	}
	return nil
}
