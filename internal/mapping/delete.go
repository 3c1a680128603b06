package mapping

import (
	"bytes"
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgtype"

	"oncesink/internal/decode"
	"oncesink/internal/row"
)

var (
	errTombstoneKey = errors.New("the tombstone's Kafka key has no field for this key column, and as a whole it may mean something else: " +
		"if it is this column, give the column the source key under columns; to pass over tombstones, set skip: [tombstone]")
	errDeleteKey = errors.New("neither the delete nor its Kafka key has a value for this key column: if it has another name, " +
		"say so under columns; if it is not in the source table's primary key, set REPLICA IDENTITY FULL there")
	errNoTimestamp = errors.New("the record has no Kafka timestamp to give as the time of the delete: make the column boolean")
)

// appendDelete reads only the parts of the record that name the row, so nothing else in it can stop a delete.
func (e *Encoder) appendDelete(ctx context.Context, dst []byte, versioned bool) ([]byte, error) {
	roots := e.plan.last.keyRoots
	if versioned {
		roots = e.plan.last.versionRoots
	}
	for _, r := range roots {
		if err := e.readLeniently(ctx, r); err != nil {
			return nil, err
		}
	}
	return e.appendRemoval(ctx, dst, row.Delete, versioned)
}

// readLeniently fills a root's places. Those in a field that is too large to expand stay absent.
func (e *Encoder) readLeniently(ctx context.Context, r *root) error {
	v, err := e.readRoot(ctx, r)
	if err == nil {
		e.found[r.place].value = v
		_ = e.descend(&r.node)
	}
	return err
}

// appendRemoval appends the cells of a delete or a truncate.
func (e *Encoder) appendRemoval(ctx context.Context, dst []byte, op row.Op, versioned bool) ([]byte, error) {
	columns := e.plan.recordColumns()
	effect := e.effects.begin(op, versioned, len(e.plan.Columns))
	if op == row.Delete && e.lacksKey() {
		// A Kafka key that cannot be read has no fields. A registry that is down says nothing of the record.
		err := e.readLeniently(ctx, e.plan.last.kafkaKey)
		if _, rejected := errors.AsType[*decode.RejectError](err); err != nil && !rejected {
			return nil, err
		}
	}
	for i := range columns {
		column := &columns[i]
		var err error
		switch {
		case column.Key && op == row.Delete:
			dst, err = e.appendDeletedKey(dst, column, e.plan.last.inKafkaKey[i])
		case column.Version && versioned:
			dst, err = e.appendVersion(dst, column)
			effect.Sets[i] = true
		case column.SoftDelete:
			dst, err = e.appendDeleted(dst, column)
			effect.Sets[i] = true
		default:
			dst = row.AppendNull(dst)
		}
		if err != nil {
			return nil, rejectColumn(column.Name, err)
		}
	}
	return dst, nil
}

// lacksKey reports whether the value leaves a column of the key to the Kafka key.
func (e *Encoder) lacksKey() bool {
	for i, choices := range e.plan.last.inKafkaKey {
		if len(choices) > 0 && e.lacks(&e.plan.Columns[i]) {
			return true
		}
	}
	return false
}

func (e *Encoder) lacks(column *Planned) bool {
	v := e.found[column.place].value
	return column.codec.isNull(v) || v.Unavailable()
}

func (e *Encoder) appendDeletedKey(dst []byte, column *Planned, inKafkaKey []Planned) ([]byte, error) {
	if !e.lacks(column) {
		return e.appendCell(dst, column)
	}
	for i := range inKafkaKey {
		choice := &inKafkaKey[i]
		if e.lacks(choice) {
			continue
		}
		if id, ok := e.documentID(choice); ok {
			return e.appendValue(dst, choice, id)
		}
		return e.appendCell(dst, choice)
	}
	switch {
	case column.source.Root == RootKey:
		return e.appendCell(dst, column)
	case e.change.Op == decode.OpTombstone:
		return dst, errTombstoneKey
	}
	return dst, errDeleteKey
}

// documentID returns the _id that a field of the Kafka key spells in JSON, if the record is MongoDB's.
// A tombstone names no connector, and is known by the field id for a document's _id, or by extended JSON.
func (e *Encoder) documentID(column *Planned) (decode.Value, bool) {
	id := e.found[column.place].value
	if string(id.Name) != "id" || !e.plan.last.debezium {
		return decode.Value{}, false
	}
	isMongo := e.reader.FromMongoDB(e.change) || e.change.Op == decode.OpTombstone &&
		(column.source.isField(RootKey, "_id") || bytes.HasPrefix(id.Data(), []byte(`{"$`)))
	if !isMongo {
		return decode.Value{}, false
	}
	return e.reader.DocumentID(id)
}

// appendDeleted appends the soft_delete column's mark.
func (e *Encoder) appendDeleted(dst []byte, column *Planned) ([]byte, error) {
	if column.Type.OID == pgtype.BoolOID {
		return e.appendValue(dst, column, decode.Boolean(true))
	}
	at := e.reader.Record().Timestamp
	if at.UnixMilli() < 0 {
		return dst, errNoTimestamp
	}
	return e.appendValue(dst, column, decode.Instant(at))
}
