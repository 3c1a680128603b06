package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"oncesink/config"
	"oncesink/internal/row"
	"oncesink/sink/internal/pg"
)

// KeepLast is what a route with keep: last needs to know of its table.
type KeepLast struct {
	// Version has the version's columns, in the route's order.
	Version []VersionColumn
	// SoftDelete names the soft_delete column, if the route has one.
	SoftDelete string
	// keyTexts has a format for each part of the key, which turns it into text that is the same for equal values.
	keyTexts []string
}

// VersionColumn is a column of a route's version.
type VersionColumn struct {
	Name string
	// Type has the column's modifier and collation, so that a value compares as it will once it is stored.
	Type string
}

// KeyText is an expression for the text of a key, given one for each of its parts.
func (k *KeepLast) KeyText(part func(i int) string) string {
	texts := make([]string, len(k.keyTexts))
	for i, format := range k.keyTexts {
		texts[i] = fmt.Sprintf(format, part(i))
	}
	return "array[" + strings.Join(texts, ", ") + `]::text collate "C"`
}

// PositionColumnSQL returns the statement that gives a table the column for its rows' positions.
func PositionColumnSQL(table string) string {
	return fmt.Sprintf("ALTER TABLE %s ADD COLUMN %s bytea;", table, row.PositionColumn)
}

// readKeepLast describes a route with keep: last. For any other, it only keeps records out of the position column.
func (t *Table) readKeepLast(ctx context.Context, tx pgx.Tx) (err error) {
	at := slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == row.PositionColumn })
	switch {
	case t.Route.Keep != config.KeepLast && at >= 0:
		t.Columns[at].Generated = true
		return nil
	case t.Route.Keep != config.KeepLast:
		return nil
	case at < 0:
		return Unsuitable("keep: last needs a column in which each row carries the position of its last change; run: %s", PositionColumnSQL(t.Name))
	case t.Columns[at].Declared != "bytea" || t.Columns[at].Generated || t.Columns[at].Key:
		return Unsuitable("its column %s must be a plain bytea column, and no part of the key", row.PositionColumn)
	}
	t.KeepLast = new(KeepLast)
	for _, name := range t.Route.Version {
		if err := t.readVersionColumn(ctx, tx, name); err != nil {
			return err
		}
	}
	if t.Route.SoftDelete != "" {
		c, err := t.changeable("soft_delete", t.Route.SoftDelete)
		if err != nil {
			return err
		}
		if !slices.Contains([]string{"bool", "timestamp", "timestamptz"}, c.Type.Name) || c.Version || c.NotNull && c.Type.Name != "bool" {
			return Unsuitable("soft_delete needs a boolean column, or a timestamp that may be NULL, outside the version; %s is %s", c.Name, c.Declared)
		}
		c.SoftDelete, t.KeepLast.SoftDelete = true, c.Name
	}
	return t.readKeyTexts(ctx, tx)
}

// changeable returns the column that a setting names, which changes must be able to set.
func (t *Table) changeable(setting, name string) (*Column, error) {
	names, err := keyColumns(t.Columns, []string{name})
	if err != nil {
		return nil, Unsuitable("%s names the column %q, which the table does not have", setting, name)
	}
	c := &t.Columns[slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == names[0] })]
	if c.Key || c.Generated || c.Name == row.PositionColumn {
		return nil, Unsuitable("%s names the column %s, which no change can set: it is generated, or part of the key", setting, c.Name)
	}
	return c, nil
}

func (t *Table) readVersionColumn(ctx context.Context, tx pgx.Tx, name string) error {
	c, err := t.changeable("version", name)
	if err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, fmt.Sprintf("select null::%s order by 1", c.Base)); pg.HasCode(err, pg.CodeUndefinedFunction) {
		return Unsuitable("the version column %s has the type %s, which Postgres cannot order", c.Name, c.Declared)
	} else if err != nil {
		return err
	}
	version := VersionColumn{Name: c.Name}
	err = tx.QueryRow(ctx, `select format_type($3::oid, $4) || `+collateSQL+` from pg_attribute where attrelid = $1::oid and attname = $2`,
		t.OID, c.Name, c.Type.OID, c.Type.Modifier).Scan(&version.Type)
	c.Version, t.KeepLast.Version = true, append(t.KeepLast.Version, version)
	return err
}

// keyTexts has, by type, a format for text that two values share if and only if they are equal, under any session's settings.
var keyTexts = map[string]string{
	"numeric":     "trim_scale(%s)::text",
	"citext":      `lower(%s::text collate "default")`,
	"timestamptz": "(%s at time zone 'UTC')::text",
	"bytea":       "encode(%s, 'hex')",
	"float4":      "(%s + 0::float4)::text",
	"float8":      "(%s + 0::float8)::text",
}

var plainlySpelled = []string{
	"text", "varchar", "bpchar", "name", "int2", "int4", "int8", "oid", "uuid", "bool", "date", "time", "timestamp",
	"inet", "cidr", "macaddr", "macaddr8", "bit", "varbit", "ltree",
}

func (t *Table) readKeyTexts(ctx context.Context, tx pgx.Tx) error {
	// The description of a result gives a domain as its base type.
	result := tx.Conn().PgConn().ExecParams(ctx, fmt.Sprintf("select %s from (select (null::%s).*) as one where false", t.Key.SQL(), t.Name), nil, nil, nil, nil)
	fields := slices.Clone(result.FieldDescriptions())
	if _, err := result.Close(); err != nil {
		return err
	}
	for i, field := range fields {
		var name string
		var isEnum bool
		if err := tx.QueryRow(ctx, `select typname::text, typtype = 'e' from pg_type where oid = $1::oid`, field.DataTypeOID).Scan(&name, &isEnum); err != nil {
			return err
		}
		format, known := keyTexts[name]
		if isEnum || slices.Contains(plainlySpelled, name) {
			format, known = "%s::text", true
		}
		if part := t.Key.Parts[i]; !known || !part.Bytewise && name != "citext" && name != "ltree" {
			return Unsuitable("keep: last cannot remember deleted keys by %s, since equal values of its type (%s) or collation can be spelled in "+
				"several ways; index an expression that has one spelling, such as lower() of a text", part.Expression, name)
		}
		t.KeepLast.keyTexts = append(t.KeepLast.keyTexts, format+` collate "C"`)
	}
	return nil
}
