package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/slice"
)

// rememberedKey is a row of oncesink.table_keys: the key of a table whose route sets none.
// It is chosen once, because records that were duplicates under one key are rows under another.
type rememberedKey struct {
	// SameTable is false where another table has taken the name since.
	SameTable bool
	// Current is set where the row has both the table's name and its OID.
	Current bool
	Columns []string
	// Parts is empty unless the index has an expression.
	Parts []string
}

const (
	// The table itself counts before its name, so a key follows its table through a rename.
	rememberedKeySQL = `select table_oid = $2::oid, table_oid = $2::oid and table_name = $1, key_columns, index_parts
		from oncesink.table_keys where table_oid = $2::oid or table_name = $1 order by 1 desc, 2 desc, remembered_at desc limit 1`
)

// readRememberedKey returns nil if the table has no key yet.
func readRememberedKey(ctx context.Context, q pg.Querier, rel Relation) (*rememberedKey, error) {
	var columns []string
	if err := q.QueryRow(ctx, readableColumnsSQL, "oncesink.table_keys", true).Scan(&columns); err != nil || len(columns) == 0 {
		return nil, err
	}
	rows, _ := q.Query(ctx, rememberedKeySQL, rel.Name, rel.OID)
	known, err := pgx.CollectOneRow(rows, pgx.RowToAddrOfStructByPos[rememberedKey])
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read its key from oncesink.table_keys, which a route with no key needs: %w", err)
	}
	return known, nil
}

// expressionParts is what rememberedKey.Parts holds for an index.
func expressionParts(parts []keyPart) []string {
	if !(Key{Parts: parts}).HasExpression() {
		return []string{}
	}
	return slice.Map(parts, func(p keyPart) string { return p.Expression })
}

// indexes returns those that compare the key as it was first compared, the closest first.
// An expression need not have the same text, which changes with a column's type and the search path.
func (k *rememberedKey) indexes(all []UniqueIndex) []UniqueIndex {
	var same, similar []UniqueIndex
	for _, index := range all {
		parts := expressionParts(index.Parts)
		switch {
		case !slices.Equal(slices.Sorted(slices.Values(index.Columns)), slices.Sorted(slices.Values(k.Columns))), index.Flaw != "":
		case slices.Equal(parts, k.Parts):
			same = append(same, index)
		case len(parts) > 0 && len(k.Parts) > 0:
			similar = append(similar, index)
		}
	}
	return append(same, similar...)
}

// lost says why the key no longer works, and how to go on.
func (k *rememberedKey) lost(rel Relation, columns []Column, indexes []UniqueIndex) error {
	names, parts := strings.Join(k.Columns, ", "), pg.QuoteList(k.Columns)
	if len(k.Parts) > 0 {
		names = strings.Join(k.Parts, ", ")
		parts = names
	}
	other := "the columns that identify a record"
	if candidates := RecordKeys(columns, indexes); len(candidates) > 0 {
		other = keyLists(candidates)
	}
	for _, name := range k.Columns {
		if !slices.ContainsFunc(columns, func(c Column) bool { return c.Name == name }) {
			return Unsuitable("its key has been (%s) since it was first loaded, and it no longer has the column %s; rename that back, "+
				"or set the route's key to %s, with an entry under columns if records still use the old name", names, name, other)
		}
	}
	return Unsuitable("its key has been (%s) since it was first loaded, and no longer has a usable unique index; "+
		"to change the key, set the route's key to %s, but to keep it; run: CREATE UNIQUE INDEX ON %s (%s);", names, other, rel.Name, parts)
}

// unsetKeyIndex finds the index of a route with no key: that of the remembered key, or else the table's only candidate.
func (t *Table) unsetKeyIndex(ctx context.Context, tx pgx.Tx, columns []Column, indexes []UniqueIndex) (UniqueIndex, error) {
	rel := t.Relation
	known, err := readRememberedKey(ctx, tx, rel)
	if err != nil {
		return UniqueIndex{}, err
	}
	t.KeyPending = true
	if known != nil {
		if usable := known.indexes(indexes); len(usable) > 0 {
			t.KeyPending = !known.Current
			return usable[0], refuseDeferrable(rel, usable[0].Columns, indexes)
		}
		// A table that was made again, and has no rows yet, is free to have another key.
		bound := known.SameTable
		if !bound {
			if err := tx.QueryRow(ctx, "select exists(select from "+rel.Name+")").Scan(&bound); err != nil {
				return UniqueIndex{}, err
			}
		}
		if bound {
			return UniqueIndex{}, cmp.Or(refuseDeferrable(rel, known.Columns, indexes), known.lost(rel, columns, indexes))
		}
	}
	names, err := defaultKey(rel, columns, indexes)
	if err != nil {
		return UniqueIndex{}, err
	}
	return indexOn(rel, names, indexes)
}

// ExpressionParts returns the key's parts as oncesink.table_keys holds them: none, unless one is an expression.
func (k Key) ExpressionParts() []string { return expressionParts(k.Parts) }

// KeyIsRemembered reports whether oncesink.table_keys has the key of this description.
func (t *Table) KeyIsRemembered(ctx context.Context, q pg.Querier) (bool, error) {
	known, err := readRememberedKey(ctx, q, t.Relation)
	return known != nil && slices.Equal(known.Columns, t.Key.Columns) && slices.Equal(known.Parts, t.Key.ExpressionParts()), err
}
