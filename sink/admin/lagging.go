package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"oncesink/sink"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
)

// LaggingSequence is a sequence that will hand out values which its column already has.
type LaggingSequence struct {
	Sequence, Column string
	// Fix is the statement that moves it on.
	Fix string
}

// sequenceStepSQL returns no row for a sequence that counts down, or that the role may not read.
const sequenceStepSQL = `select pg_sequence_last_value(seqrelid), seqstart, seqincrement, has_sequence_privilege(seqrelid, 'select')
	from pg_sequence where seqrelid = $1::regclass and seqincrement > 0 and has_sequence_privilege($1::regclass, 'select, usage')`

// LaggingSequences returns those that are behind a unique column which the route leaves to
// them, as they are on a logical replica. It passes over those that the role may not read.
func LaggingSequences(ctx context.Context, db *sink.DB, t *catalog.Table) (lagging []LaggingSequence, err error) {
	err = db.ReadOnly(ctx, func(ctx context.Context, tx pgx.Tx) error {
		indexes, err := catalog.ReadUniqueIndexes(ctx, tx, t.Relation)
		if err != nil {
			return err
		}
		for _, c := range t.Columns {
			unique := slices.ContainsFunc(indexes, func(index catalog.UniqueIndex) bool { return slices.Contains(index.Columns, c.Name) })
			if c.Sequence == "" || !unique || c.Key || c.Named || !slices.Contains([]string{"int2", "int4", "int8"}, c.Type.Name) {
				continue
			}
			behind, err := isBehind(ctx, tx, t, c)
			if err != nil {
				return fmt.Errorf("compare the sequence %s with its column: %w", c.Sequence, err)
			}
			if behind {
				lagging = append(lagging, LaggingSequence{Sequence: c.Sequence, Column: c.Name, Fix: t.SetSequenceSQL(c)})
			}
		}
		return nil
	})
	return lagging, err
}

// isBehind reads the column before the sequence, so that a running writer cannot make the sequence look behind.
func isBehind(ctx context.Context, tx pgx.Tx, t *catalog.Table, c catalog.Column) (bool, error) {
	var highest, last *int64
	err := tx.QueryRow(ctx, fmt.Sprintf("select max(%s)::bigint from %s", pg.Quote(c.Name), t.Name)).Scan(&highest)
	if err != nil || highest == nil {
		return false, err
	}
	var next, increment int64
	var maySelect bool
	err = tx.QueryRow(ctx, sequenceStepSQL, c.Sequence).Scan(&last, &next, &increment, &maySelect)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return false, nil
	case last != nil:
		return *highest-increment >= *last, nil
	case maySelect: // it has not been called since it was made or restarted, and only its own row says where that left it
		err = tx.QueryRow(ctx, "select last_value from "+c.Sequence).Scan(&next)
	}
	return *highest >= next, err
}
