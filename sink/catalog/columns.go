package catalog

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/row"
)

// Column adds what SQL needs to what the mapping needs.
type Column struct {
	row.Column
	// Declared is the type as the table has it, with its domain and modifier.
	Declared string
	// Base is the type with neither. An explicit cast to varchar(n) truncates;
	// a cast to base, then assignment, raises the error.
	Base string
	// ArrayOID is the type of an array of base.
	ArrayOID uint32
	// DefaultSQL is the expression that fills the column when it is left out.
	DefaultSQL      string
	ConstantDefault bool
	// identity is set for both kinds. One that is ALWAYS counts as generated, unless the route names it.
	identity bool
	// Sequence is the name of the one that fills the column, if any.
	Sequence string
	// SequenceDenied is set for an identity column whose sequence the role may not call itself.
	SequenceDenied bool
	// Named is set where the route has an entry for it under columns.
	Named bool
}

// selfFilling reports whether Postgres makes up a new value for each row.
func (c Column) selfFilling() bool { return c.Generated || c.HasDefault && !c.ConstantDefault }

type attributeRow struct {
	Name           string
	Type           uint32
	Modifier       int32
	Declared       string
	NotNull        bool
	Generated      bool
	Default        string
	Constant       bool
	Identity       bool
	Sequence       string
	SequenceDenied bool
}

// A default is constant when its expression calls no function but casts.
const attributesSQL = `
select a.attname::text, a.atttypid, a.atttypmod, format_type(a.atttypid, a.atttypmod), a.attnotnull,
	a.attgenerated <> '' or a.attidentity = 'a',
	case when a.attidentity <> '' then format('nextval(%L)', pg_get_serial_sequence(a.attrelid::regclass::text, a.attname))
		else coalesce(pg_get_expr(d.adbin, d.adrelid), pg_get_expr(t.typdefaultbin, 0), '') end,
	a.attidentity = '' and coalesce(d.adbin::text, t.typdefaultbin::text, '') !~ 'SQLVALUEFUNCTION|:funcformat [03] ',
	a.attidentity <> '', coalesce(s.name, ''), a.attidentity <> '' and not coalesce(has_sequence_privilege(s.oid, 'usage, update'), false)
from pg_attribute a
join pg_type t on t.oid = a.atttypid
left join pg_attrdef d on d.adrelid = a.attrelid and d.adnum = a.attnum
left join lateral (
	select oid, format('%s.%I', relnamespace::regnamespace, relname) from pg_class where relkind = 'S' and oid in (
		select objid from pg_depend where classid = 'pg_class'::regclass and deptype = 'i'
			and (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, a.attrelid, a.attnum)
		union all
		select refobjid from pg_depend where (classid, objid, refclassid) = ('pg_attrdef'::regclass, d.oid, 'pg_class'::regclass))
	limit 1) as s (oid, name) on true
where a.attrelid = $1::oid and a.attnum > 0 and not a.attisdropped order by a.attnum`

func readAttributes(ctx context.Context, tx pgx.Tx, relation uint32) ([]attributeRow, error) {
	rows, _ := tx.Query(ctx, attributesSQL, relation)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[attributeRow])
}

// ReadColumns returns a table's columns, and the OIDs of their types and of the relations that define the composite ones.
func ReadColumns(ctx context.Context, tx pgx.Tx, relation uint32) ([]Column, []uint32, error) {
	attributes, err := readAttributes(ctx, tx, relation)
	if err != nil {
		return nil, nil, err
	}
	types := typeReader{tx: tx, rows: map[uint32]typeRow{}}
	columns := make([]Column, len(attributes))
	for i, a := range attributes {
		typ, err := types.read(ctx, a.Type, a.Modifier)
		if err != nil {
			return nil, nil, err
		}
		base := types.rows[typ.OID]
		columns[i] = Column{
			Column:   row.Column{Name: a.Name, Type: typ, NotNull: a.NotNull, HasDefault: a.Default != "", Generated: a.Generated},
			Declared: a.Declared, Base: base.SQL, ArrayOID: base.Array,
			DefaultSQL: a.Default, ConstantDefault: a.Constant,
			identity: a.Identity, Sequence: a.Sequence, SequenceDenied: a.SequenceDenied,
		}
	}
	return columns, slices.AppendSeq(types.composites, maps.Keys(types.rows)), nil
}

type typeRow struct {
	Name, SQL string
	Category  string // typtype, or "a" for an array
	Delimiter string
	Array     uint32
	// Inner is a domain's base, an array's element, a range's subtype, a
	// multirange's range, or a composite's relation.
	Inner    uint32
	Modifier int32
}

const typeSQL = `
select t.typname::text, format_type(t.oid, -1),
	case when t.typinput = 'array_in'::regproc then 'a' else t.typtype::text end, t.typdelim::text, t.typarray,
	case t.typtype when 'd' then t.typbasetype when 'c' then t.typrelid
		when 'r' then (select rngsubtype from pg_range where rngtypid = t.oid)
		when 'm' then (select rngtypid from pg_range where rngmultitypid = t.oid)
		else t.typelem end,
	t.typtypmod
from pg_type t where t.oid = $1::oid`

type typeReader struct {
	tx         pgx.Tx
	rows       map[uint32]typeRow
	composites []uint32
}

func (r *typeReader) read(ctx context.Context, oid uint32, modifier int32) (_ *row.Type, err error) {
	cells, known := r.rows[oid]
	if !known {
		rows, _ := r.tx.Query(ctx, typeSQL, oid)
		if cells, err = pgx.CollectOneRow(rows, pgx.RowToStructByPos[typeRow]); err != nil {
			return nil, err
		}
		r.rows[oid] = cells
	}
	typ := &row.Type{OID: oid, Name: cells.Name, Modifier: modifier, Delimiter: cells.Delimiter[0]}
	switch cells.Category {
	case "d":
		return r.read(ctx, cells.Inner, cells.Modifier)
	case "e":
		typ.Kind = row.Enum
	case "a":
		typ.Kind, typ.Modifier = row.Array, -1
		typ.Elem, err = r.read(ctx, cells.Inner, modifier)
	case "r":
		typ.Kind = row.Range
		typ.Elem, err = r.read(ctx, cells.Inner, -1)
	case "m":
		typ.Kind = row.Multirange
		typ.Elem, err = r.read(ctx, cells.Inner, -1)
	case "c":
		typ.Kind = row.Composite
		typ.Attributes, err = r.readComposite(ctx, cells.Inner)
	}
	return typ, err
}

func (r *typeReader) readComposite(ctx context.Context, relation uint32) ([]row.Attribute, error) {
	r.composites = append(r.composites, relation)
	rows, err := readAttributes(ctx, r.tx, relation)
	if err != nil {
		return nil, err
	}
	attributes := make([]row.Attribute, len(rows))
	for i, a := range rows {
		attributes[i].Name = a.Name
		if attributes[i].Type, err = r.read(ctx, a.Type, a.Modifier); err != nil {
			return nil, err
		}
	}
	return attributes, nil
}

// ColumnNamed returns the column of that name, which must be among them.
func ColumnNamed(columns []Column, name string) Column {
	return columns[slices.IndexFunc(columns, func(c Column) bool { return c.Name == name })]
}

// ColumnName returns the stored name of a column that records fill, given that name or its spelling in SQL.
func (t *Table) ColumnName(name string) (string, bool) {
	names, err := keyColumns(t.Columns, []string{name})
	if err != nil || ColumnNamed(t.Columns, names[0]).Generated {
		return "", false
	}
	return names[0], true
}

// FillableColumns returns the stored names of columns whose NULLs records may fill, or an *UnsuitableError.
func (t *Table) FillableColumns(names []string) (columns []string, err error) {
	for _, name := range names {
		stored, ok := t.ColumnName(name)
		switch {
		case !ok:
			return nil, t.explainUnfillable(name)
		case slices.Contains(t.Key.Columns, stored):
			return nil, Unsuitable("table %s: the column %s is part of the key, by which a record finds its row, so it cannot be filled",
				t.Name, stored)
		case !slices.Contains(columns, stored):
			columns = append(columns, stored)
		}
	}
	return columns, nil
}

func (t *Table) explainUnfillable(name string) error {
	if _, err := keyColumns(t.Columns, []string{name}); err == nil {
		return Unsuitable("table %s: the column %s is generated by Postgres, so records cannot fill it", t.Name, name)
	}
	var others []string
	for _, c := range t.Columns {
		if !c.Key && !c.Generated {
			others = append(others, c.Name)
		}
	}
	return Unsuitable("table %s has no column %q to fill (it has: %s); --route chooses the routes",
		t.Name, name, strings.Join(others, ", "))
}
