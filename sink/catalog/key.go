package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/row"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/slice"
)

// Key is the business key, and how its unique index or its ledger compares it.
type Key struct {
	Columns []string
	Parts   []keyPart
	// Exact keys are equal to Postgres only when their cells are the same bytes.
	Exact bool
}

// keyPart is one entry of the index, compared as the index compares it.
type keyPart struct {
	Expression string `json:"expression"`
	IsColumn   bool   `json:"is_column"`
	Collate    string `json:"collate"`
	Equals     string `json:"equals"`
	// Bytewise is false under a nondeterministic collation or an unusual operator class.
	Bytewise bool `json:"bytewise"`
	// cast follows a stored value before Equals: a domain over an enum has no operators.
	cast string
}

// Equal is the condition under which a stored value of the part equals another.
func (p keyPart) Equal(stored, other string) string {
	return stored + p.cast + " " + p.Equals + " " + other
}

func (p keyPart) SQL() string { return "(" + p.Expression + ")" + p.Collate }

// SQL lists the parts as a conflict target or an ORDER BY takes them.
func (k Key) SQL() string { return strings.Join(slice.Map(k.Parts, keyPart.SQL), ", ") }

// HasExpression reports whether one of the parts is not a plain column.
func (k Key) HasExpression() bool {
	return slices.ContainsFunc(k.Parts, func(p keyPart) bool { return !p.IsColumn })
}

// UniqueIndex is one of a table's unique indexes, whether or not it can guard a key.
type UniqueIndex struct {
	Name string
	// Flaw says why the index cannot guard a key, if it cannot.
	Flaw string
	// Undefer is the ALTER TABLE clause that makes a deferrable constraint an ordinary one.
	Undefer string
	Columns []string
	Parts   []keyPart
}

// indexColumnsSQL lists the columns that a pg_index row's keys and expressions read.
const indexColumnsSQL = `(indkey[0:indnkeyatts - 1] ||
	array(select m[1]::int2 from regexp_matches(indexprs::text, ':varattno (\d+)', 'g') m))`

const uniqueIndexesSQL = `
select indexrelid::regclass::text,
	case when not indisvalid then 'is invalid' when indisexclusion then 'is WITHOUT OVERLAPS, which cannot tell a duplicate from an overlap'
		when not indimmediate then 'is deferrable' when indpred is not null then 'is partial' else '' end,
	coalesce((select format('DROP CONSTRAINT %1$I, ADD CONSTRAINT %1$I %2$s', conname,
		regexp_replace(pg_get_constraintdef(oid), ' DEFERRABLE( INITIALLY DEFERRED)?$', ''))
		from pg_constraint where conindid = indexrelid and condeferrable and not indisexclusion and contype in ('p', 'u')), ''),
	array(select attname::text from pg_attribute where attrelid = indrelid and attnum = any(` + indexColumnsSQL + `) order by attnum),
	(select json_agg(json_build_object(
			'expression', pg_get_indexdef(indexrelid, k + 1, false),
			'is_column', indkey[k] <> 0,
			'collate', case when coll.oid is null then ''
				else format(' collate %s.%I', coll.collnamespace::regnamespace, coll.collname) end,
			'equals', format('operator(%s.%s)', op.oprnamespace::regnamespace, op.oprname),
			'bytewise', coalesce(coll.collisdeterministic, true) and class.opcnamespace = 'pg_catalog'::regnamespace) order by k)
		from generate_series(0, indnkeyatts - 1) k
		join pg_opclass class on class.oid = indclass[k]
		left join pg_amop on amopfamily = opcfamily and amoplefttype = opcintype and amoprighttype = opcintype and amopstrategy = 3
		left join pg_operator op on op.oid = amopopr
		left join pg_collation coll on coll.oid = indcollation[k])
from pg_index where indrelid = $1::oid and indisunique
order by indexprs is not null, indisprimary desc, indexrelid`

// ReadUniqueIndexes returns those on plain columns first, starting with the primary key.
func ReadUniqueIndexes(ctx context.Context, tx pgx.Tx, rel Relation) ([]UniqueIndex, error) {
	rows, _ := tx.Query(ctx, uniqueIndexesSQL, rel.OID)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[UniqueIndex])
}

// readKey finds the key of a route that a unique index guards.
func (t *Table) readKey(ctx context.Context, tx pgx.Tx, columns []Column) (Key, error) {
	indexes, err := ReadUniqueIndexes(ctx, tx, t.Relation)
	if err != nil {
		return Key{}, err
	}
	names, err := keyColumns(columns, t.Route.Key)
	if err != nil {
		return Key{}, err
	}
	var index UniqueIndex
	if len(names) > 0 {
		index, err = indexOn(t.Relation, names, indexes)
	} else {
		index, err = t.unsetKeyIndex(ctx, tx, columns, indexes)
	}
	if err != nil {
		return Key{}, err
	}
	k := Key{Columns: index.Columns, Parts: index.Parts}
	k.fitTo(columns)
	return k, nil
}

// fitTo completes the key with what follows from its columns' types.
func (k *Key) fitTo(columns []Column) {
	k.Exact = k.isExact(columns)
	for i, part := range k.Parts {
		if at := slices.IndexFunc(columns, spelled(part.Expression)); at >= 0 && columns[at].Type.Kind == row.Enum {
			k.Parts[i].cast = "::" + columns[at].Base
		}
	}
}

// spelled matches the column that has a name, quoted or not.
func spelled(name string) func(Column) bool {
	return func(c Column) bool { return c.Name == name || pg.Quote(c.Name) == name }
}

func (k Key) isExact(columns []Column) bool {
	return !slices.ContainsFunc(k.Parts, func(p keyPart) bool { return !p.IsColumn || !p.Bytewise }) &&
		!slices.ContainsFunc(columns, func(c Column) bool { return slices.Contains(k.Columns, c.Name) && !equalsBytewise(c.Type) })
}

func equalsBytewise(t *row.Type) bool {
	return t.Kind == row.Enum || slices.Contains([]string{
		"text", "varchar", "int2", "int4", "int8", "uuid", "bool", "bytea", "date", "timestamp", "timestamptz",
	}, t.Name)
}

// keyColumns returns the configured columns in table order. A name may be
// written as it is stored, or as SQL would take it.
func keyColumns(columns []Column, configured []string) ([]string, error) {
	var positions []int
	for _, name := range configured {
		at := slices.IndexFunc(columns, spelled(name))
		if at < 0 {
			at = slices.IndexFunc(columns, func(c Column) bool { return c.Name == strings.ToLower(name) })
		}
		if at < 0 {
			return nil, Unsuitable("key names the column %q, which the table does not have", name)
		}
		positions = append(positions, at)
	}
	slices.Sort(positions)
	var names []string
	for _, at := range slices.Compact(positions) {
		names = append(names, columns[at].Name)
	}
	return names, nil
}

// candidateKeys returns the column lists of the usable unique indexes that have no column which Postgres fills.
func candidateKeys(columns []Column, indexes []UniqueIndex, postgresFills func(Column) bool) (keys [][]string) {
	for _, index := range indexes {
		filled := slices.ContainsFunc(columns, func(c Column) bool { return postgresFills(c) && slices.Contains(index.Columns, c.Name) })
		listed := slices.ContainsFunc(keys, func(names []string) bool { return slices.Equal(names, index.Columns) })
		if index.Flaw == "" && !filled && !listed {
			keys = append(keys, index.Columns)
		}
	}
	return keys
}

// keyLists writes keys as a configuration would: "[a] or [b, c]".
func keyLists(keys [][]string) string {
	return strings.Join(slice.Map(keys, func(names []string) string { return "[" + strings.Join(names, ", ") + "]" }), " or ")
}

// defaultKey returns the columns of the one unique index that Postgres does not fill itself.
// Failing that, an identity column that the route fills will do.
func defaultKey(rel Relation, columns []Column, indexes []UniqueIndex) ([]string, error) {
	candidates := candidateKeys(columns, indexes, Column.selfFilling)
	if len(candidates) == 0 {
		candidates = candidateKeys(columns, indexes, func(c Column) bool { return c.selfFilling() && (!c.identity || !c.Named) })
	}
	if len(candidates) == 1 {
		return candidates[0], nil
	}
	if len(candidates) > 1 {
		return nil, Unsuitable("it has several unique indexes; set the route's key to %s", keyLists(candidates))
	}
	problem := "it has no usable unique index on columns that records fill"
	for _, index := range indexes {
		if index.Flaw != "" {
			problem += fmt.Sprintf(" (%s %s)", index.Name, index.Flaw)
		}
	}
	problem += "; set the route's key to the columns that identify a record"
	if len(rel.PartitionKey) > 0 {
		return nil, Unsuitable("%s, and unless they include %s, by which it is partitioned, set unique_by: ledger",
			problem, strings.Join(rel.PartitionKey, ", "))
	}
	return nil, Unsuitable("%s, and unless they have such an index, run: CREATE UNIQUE INDEX ON %s (<those columns>);", problem, rel.Name)
}

// refuseDeferrable asks for the index to be replaced: ON CONFLICT takes every index on its columns, so a second would not help.
func refuseDeferrable(rel Relation, names []string, indexes []UniqueIndex) error {
	for _, index := range indexes {
		if index.Undefer != "" && slices.Equal(index.Columns, names) {
			return Unsuitable("the key's index %s is deferrable, which ON CONFLICT refuses; run: ALTER TABLE %s %s;",
				index.Name, rel.Name, index.Undefer)
		}
	}
	return nil
}

func indexOn(rel Relation, names []string, indexes []UniqueIndex) (UniqueIndex, error) {
	if err := refuseDeferrable(rel, names, indexes); err != nil {
		return UniqueIndex{}, err
	}
	var flaws string
	for _, index := range indexes {
		if slices.Equal(index.Columns, names) {
			if index.Flaw == "" {
				return index, nil
			}
			flaws += fmt.Sprintf(" (%s %s)", index.Name, index.Flaw)
		}
	}
	problem := fmt.Sprintf("the key (%s) has no usable unique index%s", strings.Join(names, ", "), flaws)
	for _, name := range rel.PartitionKey {
		if !slices.Contains(names, name) {
			return UniqueIndex{}, Unsuitable("%s, and cannot have one without the partition column %s; add that column to the key, "+
				"or set unique_by: ledger, whose lookups need a plain index: %s", problem, name, lookupIndexSQL(rel.Name, names))
		}
	}
	return UniqueIndex{}, Unsuitable("%s; run: %s", problem, UniqueIndexSQL(rel.Name, names))
}

// RecordKeys returns the column lists of the unique indexes that can guard a key which records fill.
func RecordKeys(columns []Column, indexes []UniqueIndex) [][]string {
	return candidateKeys(columns, indexes, Column.selfFilling)
}
