package sink

import (
	"context"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/mapping"
)

// keyedSQL returns the input with its key's parts computed, as the relation "wanted",
// and the condition under which a row of the table has the same key.
func (t *Table) keyedSQL(in input) (wanted, sameKey string) {
	selected := []string{"input.*"}
	var conditions []string
	for i, part := range t.key.parts {
		name := quote(fmt.Sprint("oncesink key ", i))
		selected = append(selected, part.sql()+" as "+name)
		conditions = append(conditions, fmt.Sprintf("%s %s wanted.%s", part.sql(), part.Equals, name))
	}
	return fmt.Sprintf("(select %s from %s) as wanted", strings.Join(selected, ", "), in.sql), strings.Join(conditions, " and ")
}

// missing returns the positions of the rows whose keys have no row in the table. Only keys are sent.
func (t *Table) missing(ctx context.Context, conn *pgx.Conn, rows []mapping.Row) ([]int, error) {
	in := t.input(leading(rows, t.Plan.KeyColumns))
	wanted, sameKey := t.keyedSQL(in)
	// OFFSET 0 keeps this one index probe a key: with the statistics of a table
	// that is growing fast, the planner would otherwise scan all of it.
	result := in.run(ctx, conn, fmt.Sprintf("select %s from %s where not exists (select from %s as stored where %s offset 0)",
		ordinal, wanted, t.Name, sameKey))
	positions := make([]int, len(result.Rows))
	for i, row := range result.Rows {
		positions[i] = int(binary.BigEndian.Uint32(row[0]))
	}
	return positions, result.Err
}

// allStored reports whether each of the rows' keys has a row in the table.
func (t *Table) allStored(ctx context.Context, conn *pgx.Conn, rows []mapping.Row) (bool, error) {
	positions, err := t.missing(ctx, conn, rows)
	return len(positions) == 0, err
}
