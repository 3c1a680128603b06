package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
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

	rememberKeySQL = `insert into oncesink.table_keys as known (table_name, table_oid, key_columns, index_parts)
		values ($1, $2::oid, $3::text[], $4::text[]) on conflict (table_name) do update
		set (table_oid, key_columns, index_parts, remembered_at) = (excluded.table_oid, excluded.key_columns, excluded.index_parts, now())
		where known.table_oid <> excluded.table_oid`
)

// readRememberedKey returns nil if the table has no key yet.
func readRememberedKey(ctx context.Context, q querier, rel relation) (*rememberedKey, error) {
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
	if !(key{parts: parts}).hasExpression() {
		return []string{}
	}
	return pluck(parts, func(p keyPart) string { return p.Expression })
}

// indexes returns those that compare the key as it was first compared, the closest first.
// An expression need not have the same text, which changes with a column's type and the search path.
func (k *rememberedKey) indexes(all []uniqueIndex) []uniqueIndex {
	var same, similar []uniqueIndex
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
func (k *rememberedKey) lost(rel relation, columns []column, indexes []uniqueIndex) error {
	names, parts := strings.Join(k.Columns, ", "), quoteList(k.Columns)
	if len(k.Parts) > 0 {
		names = strings.Join(k.Parts, ", ")
		parts = names
	}
	other := "the columns that identify a record"
	if candidates := candidateKeys(columns, indexes, column.selfFilling); len(candidates) > 0 {
		other = keyLists(candidates)
	}
	for _, name := range k.Columns {
		if !slices.ContainsFunc(columns, func(c column) bool { return c.Name == name }) {
			return unsuitable("its key has been (%s) since it was first loaded, and it no longer has the column %s; rename that back, "+
				"or set the route's key to %s, with an entry under columns if records still use the old name", names, name, other)
		}
	}
	return unsuitable("its key has been (%s) since it was first loaded, and no longer has a usable unique index; "+
		"to change the key, set the route's key to %s, but to keep it; run: CREATE UNIQUE INDEX ON %s (%s);", names, other, rel.Name, parts)
}

// unsetKeyIndex finds the index of a route with no key: that of the remembered key, or else the table's only candidate.
func (t *Table) unsetKeyIndex(ctx context.Context, tx pgx.Tx, columns []column, indexes []uniqueIndex) (uniqueIndex, error) {
	rel := t.relation
	known, err := readRememberedKey(ctx, tx, rel)
	if err != nil {
		return uniqueIndex{}, err
	}
	t.keyPending.Store(true)
	if known != nil {
		if usable := known.indexes(indexes); len(usable) > 0 {
			t.keyPending.Store(!known.Current)
			return usable[0], refuseDeferrable(rel, usable[0].Columns, indexes)
		}
		// A table that was made again, and has no rows yet, is free to have another key.
		bound := known.SameTable
		if !bound {
			if err := tx.QueryRow(ctx, "select exists(select from "+rel.Name+")").Scan(&bound); err != nil {
				return uniqueIndex{}, err
			}
		}
		if bound {
			return uniqueIndex{}, cmp.Or(refuseDeferrable(rel, known.Columns, indexes), known.lost(rel, columns, indexes))
		}
	}
	names, err := defaultKey(rel, columns, indexes)
	if err != nil {
		return uniqueIndex{}, err
	}
	return indexOn(rel, names, indexes)
}

// rememberKey stores the key before any row is written by it. It fails
// with ErrTableChanged if the table has changed, or another member chose another key first.
func (t *Table) rememberKey(ctx context.Context) error {
	if !t.keyPending.Load() {
		return nil
	}
	parts := expressionParts(t.key.parts)
	var opening pgx.Batch
	t.queueGuardIn(&opening, "access share")
	opening.Queue(rememberKeySQL, t.Name, t.relation.OID, t.key.columns, parts)
	err := t.db.transact(ctx, &opening, func(ctx context.Context, conn *pgx.Conn) error {
		known, err := readRememberedKey(ctx, conn, t.relation)
		if err == nil && (known == nil || !slices.Equal(known.Columns, t.key.columns) || !slices.Equal(known.Parts, parts)) {
			return ErrTableChanged
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("table %s: remember its key: %w", t.Name, err)
	}
	t.keyPending.Store(false)
	return nil
}
