package sink

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"oncesink/internal/message"
	"oncesink/internal/record"

	"oncesink/config"
	"oncesink/internal/position"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
)

// MessageKind is the route's setting that names a message's topic. The topic is not
// stored, so correcting its name also redirects the messages that wait.
type MessageKind string

// The kinds of message.
const (
	Outcomes    MessageKind = "outcomes"
	DeadLetters MessageKind = "dead_letter_topic"
)

// Topic returns where the route sends messages of this kind, or "".
func (k MessageKind) Topic(route config.Route) string {
	if k == DeadLetters {
		return route.DeadLetterTopic
	}
	if route.Outcomes != nil {
		return route.Outcomes.Topic
	}
	return ""
}

// OutboxEntry is a row of the outbox: messages that were committed with a batch, and stay until they are published.
type OutboxEntry struct {
	Kind MessageKind
	// Topic and Partitions are where the batch was read.
	Topic      string
	Partitions []int32

	id pgtype.UUID
	// packed is nil where the messages must be read back from the outbox.
	packed []byte
}

// String names the entry by its id.
func (e OutboxEntry) String() string { return e.id.String() }

// Outbox reads and clears the rows of oncesink.outbox. To it their messages are opaque bytes.
type Outbox struct{ db *DB }

// Outbox returns the database's outbox.
func (db *DB) Outbox() Outbox { return Outbox{db} }

// Entries lists what the group has in the outbox for a table's route, oldest first.
func (o Outbox) Entries(ctx context.Context, group string, t *catalog.Table) ([]OutboxEntry, error) {
	ctx, cancel := context.WithTimeout(ctx, o.db.cfg.Timeout)
	defer cancel()
	rows, _ := o.db.pool.Query(ctx, `select id, kind, topic, kafka_partitions from oncesink.outbox
		where consumer_group = $1 and table_name = $2 order by position`, group, t.Name)
	entries, err := pgx.CollectRows(rows, func(r pgx.CollectableRow) (e OutboxEntry, err error) {
		err = r.Scan(&e.id, &e.Kind, &e.Topic, &e.Partitions)
		return e, err
	})
	if err != nil {
		return nil, fmt.Errorf("read the outbox: %w", err)
	}
	return slices.DeleteFunc(entries, func(e OutboxEntry) bool { return !t.Route.Matches(e.Topic) || e.Kind.Topic(t.Route) == "" }), nil
}

// Read returns an entry's packed messages, or nil if another member has delivered them.
func (o Outbox) Read(ctx context.Context, e OutboxEntry) ([]byte, error) {
	if e.packed != nil {
		return e.packed, nil
	}
	err := o.db.ReadOnly(ctx, func(ctx context.Context, tx pgx.Tx) error {
		return tx.QueryRow(ctx, `select messages from oncesink.outbox where id = $1::uuid`, e.id).Scan(&e.packed)
	})
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return nil, fmt.Errorf("read the outbox: %w", err)
	}
	return e.packed, nil
}

// Remove removes an entry whose messages are in Kafka. It does not wait for
// the disk: if the removal is lost, they are published again.
func (o Outbox) Remove(ctx context.Context, e OutboxEntry) error {
	ctx, cancel := context.WithTimeout(ctx, o.db.cfg.Timeout)
	defer cancel()
	_, err := o.db.pool.Exec(ctx, `delete from oncesink.outbox
		where id = $1::uuid and set_config('synchronous_commit', 'off', true) = 'off'`, e.id)
	if err != nil {
		return fmt.Errorf("clear the outbox: %w", err)
	}
	return nil
}

// entryBytes is the size at which an entry is closed. An outcome repeats a stored row, so a
// batch of small records may have outcomes of any size; only its first entry stays in memory.
const entryBytes = 1 << 20

// outboxWriter puts a batch's messages of one kind into the outbox.
type outboxWriter struct {
	conn    *pgx.Conn
	table   *catalog.Table
	stream  position.Stream
	kind    MessageKind
	entries []OutboxEntry

	// packer has the messages of the open entry, which are about records of these partitions.
	packer     message.Packer
	partitions []int32
}

// packed follows each message that is given to the packer.
func (w *outboxWriter) packed(ctx context.Context, about *record.Record) error {
	if !slices.Contains(w.partitions, about.Partition) {
		w.partitions = append(w.partitions, about.Partition)
	}
	if w.packer.Len() < entryBytes {
		return nil
	}
	return w.flush(ctx)
}

const insertEntrySQL = `insert into oncesink.outbox (id, consumer_group, table_name, topic, kafka_partitions, kind, messages)
	values ($1::uuid, $2, $3, $4, $5::int[], $6, $7)`

func (w *outboxWriter) flush(ctx context.Context) error {
	if w.packer.Len() == 0 {
		return nil
	}
	e := OutboxEntry{Kind: w.kind, Topic: w.stream.Topic, Partitions: w.partitions, id: pgtype.UUID{Valid: true}, packed: w.packer.Pack()}
	_, _ = rand.Read(e.id.Bytes[:])
	// Describing the statement first lets the messages travel in binary.
	_, err := w.conn.Exec(ctx, insertEntrySQL, pgx.QueryExecModeDescribeExec,
		e.id, w.stream.Group, w.table.Name, e.Topic, e.Partitions, string(w.kind), e.packed)
	if len(w.entries) > 0 {
		e.packed = nil
	}
	w.entries, w.partitions = append(w.entries, e), nil
	return err
}

func (w *outboxWriter) addDeadLetters(ctx context.Context, rejected []Rejection) error {
	for _, r := range rejected {
		w.packer.AddDeadLetter(r.Record, message.DeadLetter{
			Route: w.table.Route.Name, Table: w.table.Name, Code: r.Code, Column: r.Column, Reason: pg.Storable(r.Reason),
		})
		if err := w.packed(ctx, r.Record); err != nil {
			return err
		}
	}
	return nil
}

// fillOutbox stores what the route publishes about a batch, in the batch's transaction.
func fillOutbox(ctx context.Context, conn *pgx.Conn, stored *locator, b *Batch, result Result) (entries []OutboxEntry, err error) {
	for _, kind := range []MessageKind{DeadLetters, Outcomes} {
		if b.Quiet || b.Healing && kind == DeadLetters || kind.Topic(stored.Route) == "" {
			continue
		}
		w := &outboxWriter{conn: conn, table: stored.Table, stream: b.Stream, kind: kind}
		if kind == Outcomes {
			err = w.addOutcomes(ctx, stored, b, result)
		} else {
			err = w.addDeadLetters(ctx, result.Rejected)
		}
		if err == nil {
			err = w.flush(ctx)
		}
		if err != nil {
			return nil, &blamelessError{fmt.Errorf("store the messages for %s: %w", kind, err)}
		}
		entries = append(entries, w.entries...)
	}
	return entries, nil
}
