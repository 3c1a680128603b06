package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/row"
	"oncesink/sink"
	"oncesink/sink/catalog"
)

// Outline describes a table for which no route exists yet.
type Outline struct {
	// Name is qualified and quoted as SQL needs it.
	Name    string
	Columns []row.Column
	// Keys are the column lists of the unique indexes that can guard a key which records fill.
	Keys         [][]string
	PartitionKey []string
}

// ReadOutline reads a table from the catalog, or returns nil if there is none of that name.
func ReadOutline(ctx context.Context, db *sink.DB, name string) (outline *Outline, err error) {
	err = db.ReadOnly(ctx, func(ctx context.Context, tx pgx.Tx) error {
		var exists bool
		if err := tx.QueryRow(ctx, `select to_regclass($1) is not null`, name).Scan(&exists); err != nil || !exists {
			return err
		}
		rel, err := catalog.ReadRelation(ctx, tx, name)
		if err == nil {
			err = rel.Check()
		}
		if err != nil {
			return err
		}
		columns, _, columnsErr := catalog.ReadColumns(ctx, tx, rel.OID)
		indexes, indexesErr := catalog.ReadUniqueIndexes(ctx, tx, rel)
		outline = &Outline{Name: rel.Name, PartitionKey: rel.PartitionKey, Columns: catalog.RowColumns(columns)}
		outline.Keys = catalog.RecordKeys(columns, indexes)
		return errors.Join(columnsErr, indexesErr)
	})
	if err != nil {
		return nil, fmt.Errorf("table %s: %w", name, err)
	}
	return outline, nil
}
