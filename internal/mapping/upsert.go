package mapping

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"oncesink/config"
	"oncesink/internal/decode"
	"oncesink/internal/expr"
	"oncesink/internal/row"
)

var (
	errVersionAbsent = errors.New("the record has no value for this version column: if it has one under another name, say so under columns")
	errVersionNull   = errors.New("the value is null, and the column is part of the version")

	blankPosition [row.PositionSize]byte
)

// appendChange is AppendRead under keep: last.
func (e *Encoder) appendChange(ctx context.Context, dst []byte) ([]byte, error) {
	r, err := e.appendOperation(ctx, dst)
	if err != nil {
		return dst, err
	}
	e.effects.end()
	return row.AppendCell(r, blankPosition[:]), nil
}

// appendOperation appends every cell but the position, and drafts the effect.
func (e *Encoder) appendOperation(ctx context.Context, dst []byte) ([]byte, error) {
	last := e.plan.last
	if last.skips(e.change.Op) {
		return nil, decode.ErrSkip
	}
	switch e.change.Op {
	case decode.OpUnknown:
		return nil, &decode.RejectError{Reason: "value: __op is none of c, r, u, d and t, or __deleted is neither true nor false"}
	case decode.OpTruncate:
		return e.appendRemoval(ctx, dst, row.Truncate, false)
	case decode.OpDelete, decode.OpTombstone:
		return e.appendDelete(ctx, dst, false)
	default:
	}
	if e.change.Rowless {
		return nil, &decode.RejectError{Reason: "value: the Debezium update has no row in after: " +
			"give MongoDB's connector capture.mode=change_streams_update_full"}
	}
	switch deletes, err := e.matchesDeleteWhen(ctx); {
	case err != nil:
		return nil, err
	case !deletes:
		return e.appendUpsert(ctx, dst)
	case last.skips(decode.OpDelete):
		return nil, decode.ErrSkip
	}
	return e.appendDelete(ctx, dst, last.versioned)
}

func (e *Encoder) matchesDeleteWhen(ctx context.Context) (bool, error) {
	condition := e.plan.last.deleteWhen
	if condition == nil {
		return false, nil
	}
	return condition.Holds(ctx, expr.Scope{Reader: e.reader, Change: e.change, TopicID: &e.topicID})
}

func (r *lastRules) skips(op decode.Op) bool {
	switch op {
	case decode.OpMessage:
		return true
	case decode.OpUpdate:
		return slices.Contains(r.skip, config.ChangeUpdate)
	case decode.OpDelete:
		return slices.Contains(r.skip, config.ChangeDelete)
	case decode.OpTombstone: // One follows each of Debezium's deletes, and would undo the skipping of that.
		return slices.Contains(r.skip, config.ChangeTombstone) || slices.Contains(r.skip, config.ChangeDelete)
	case decode.OpTruncate:
		return slices.Contains(r.skip, config.ChangeTruncate)
	default:
		return false
	}
}

// recordColumns are those that records fill under keep: last: all but the position.
func (p *Plan) recordColumns() []Planned { return p.Columns[:len(p.Columns)-1] }

func (e *Encoder) appendUpsert(ctx context.Context, dst []byte) ([]byte, error) {
	if err := e.read(ctx); err != nil {
		return nil, err
	}
	last, columns := e.plan.last, e.plan.recordColumns()
	effect := e.effects.begin(row.Upsert, last.versioned, len(e.plan.Columns))
	for i := range columns {
		column := &columns[i]
		at := &e.found[column.place]
		sets := !column.Key
		var err error
		switch {
		case column.Version:
			dst, err = e.appendVersion(dst, column)
		case column.Key:
			dst, err = e.appendCell(dst, column)
		case column.SoftDelete && column.codec.isNull(at.value) && !at.ambiguous:
			dst, err = e.appendNotDeleted(dst, column)
		case at.value == nil:
			dst, sets = appendAbsent(dst, column), last.reset || e.parentClears(last.parents[i])
		case at.value.Unavailable() && !at.ambiguous:
			dst, sets = appendAbsent(dst, column), false
			effect.Unchanged = cmp.Or(effect.Unchanged, column.Name)
		default:
			dst, err = e.appendCell(dst, column)
		}
		if err != nil {
			return nil, rejectColumn(column.Name, err)
		}
		effect.Sets[i] = sets
	}
	return dst, nil
}

// parentClears reports whether an absent field is known to be gone. It is where the field that would hold it
// came whole: as null, as an array, or as a column of Debezium's. Any other object may be a patch.
func (e *Encoder) parentClears(parents []int) bool {
	for _, place := range parents {
		if v := e.found[place].value; v != nil {
			return v.Kind == decode.Null || v.Kind == decode.Array || e.change.Op != decode.OpNone
		}
	}
	return false
}

func appendAbsent(dst []byte, column *Planned) []byte {
	if column.HasDefault {
		return row.AppendDefault(dst)
	}
	return row.AppendNull(dst)
}

func (e *Encoder) appendVersion(dst []byte, column *Planned) ([]byte, error) {
	switch at := &e.found[column.place]; {
	case at.value == nil:
		return dst, errVersionAbsent
	case column.codec.isNull(at.value) && !at.ambiguous:
		return dst, errVersionNull
	}
	return e.appendCell(dst, column)
}

func (e *Encoder) appendNotDeleted(dst []byte, column *Planned) ([]byte, error) {
	if column.Type.OID != pgtype.BoolOID {
		return row.AppendNull(dst), nil
	}
	return e.appendValue(dst, column, decode.Boolean(false))
}

// appendValue appends a value that is not one of the record's fields.
func (e *Encoder) appendValue(dst []byte, column *Planned, v decode.Value) ([]byte, error) {
	e.made = v
	start := len(dst)
	dst, err := column.codec.encode(e, row.BeginCell(dst), &e.made)
	if err == nil {
		row.Cell(dst[start:]).End()
	}
	return dst, err
}
