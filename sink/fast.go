package sink

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/mapping"
)

// fast bets that the marks are right. If the new rows meet no conflict and every
// seen key has its row, the table is what the plain write would have made it.
// The missing rows are never added here: a second sorted run can deadlock.
func (t *Table) fast(b *Batch, marks *Marks) writeFunc {
	return func(ctx context.Context, conn *pgx.Conn) (written, error) {
		isFresh := func(key int) bool { return !marks.Seen[key] }
		fresh := b.rows(isFresh)
		seen := b.rows(func(key int) bool { return marks.Seen[key] })
		copyFresh := func() error { return t.copyRows(ctx, conn, fresh) }
		confirmSeen := func() error {
			if len(seen) == 0 {
				return nil
			}
			marks.Wait(ctx)
			stored, err := t.allStored(ctx, conn, seen)
			if err == nil && !stored {
				return errLostBet
			}
			return err
		}
		steps := []func() error{copyFresh, confirmSeen}
		if !t.key.exact {
			// A seen key must not be confirmed by a later record's row, whose key is another spelling of it.
			slices.Reverse(steps)
		}
		for _, step := range steps {
			if err := step(); err != nil {
				return written{}, err
			}
		}
		w := written{inserted: len(fresh)}
		if t.answers() {
			w.fresh = b.firsts(isFresh)
		}
		return w, nil
	}
}

var copyBuffers = sync.Pool{New: func() any { return new([]byte) }}

func (t *Table) copyRows(ctx context.Context, conn *pgx.Conn, rows []mapping.Row) error {
	if len(rows) == 0 {
		return nil
	}
	set, err := t.completeRows(ctx, conn, rows)
	if err != nil {
		return err
	}
	if t.ledger != nil {
		if err := t.ledger.copyEntries(ctx, conn, set); err != nil {
			return err
		}
		set = t.ledger.byPartition(set)
	}
	return t.copyInto(ctx, conn, t.Name, t.names(set.sent), set)
}

func (t *Table) copyInto(ctx context.Context, conn *pgx.Conn, table string, columns []string, set rowSet) (err error) {
	format, appendRows := "binary", t.appendBinary
	if t.sendsText(set.sent) {
		format, appendRows = "text", t.appendText
	}
	buf := copyBuffers.Get().(*[]byte)
	*buf = appendRows((*buf)[:0], set)
	sql := fmt.Sprintf("copy %s (%s) from stdin (format %s)", table, quoteList(columns), format)
	if _, err = conn.PgConn().CopyFrom(ctx, bytes.NewReader(*buf), sql); err == nil {
		copyBuffers.Put(buf) // after an error, pgconn may still be reading it
	}
	return err
}

const binaryCopyHeader = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"

func (t *Table) appendBinary(dst []byte, set rowSet) []byte {
	dst = append(dst, binaryCopyHeader...)
	count := len(t.names(set.sent))
	for _, row := range set.rows {
		dst = binary.BigEndian.AppendUint16(dst, uint16(count))
		if count == len(set.sent) {
			dst = append(dst, row...)
			continue
		}
		for _, cell := range set.cells(row) {
			dst = append(dst, cell...)
		}
	}
	return append(dst, 0xff, 0xff)
}

var textCopyEscapes = [256]byte{'\\': '\\', '\n': 'n', '\r': 'r', '\t': 't'}

func (t *Table) appendText(dst []byte, set rowSet) []byte {
	var text []byte
	for _, row := range set.rows {
		for i, cell := range set.cells(row) {
			if cell.IsNull() {
				dst = append(dst, "\\N\t"...)
				continue
			}
			text = t.Plan.Columns[i].AppendText(text[:0], cell.Value())
			for _, c := range text {
				if escape := textCopyEscapes[c]; escape != 0 {
					dst, c = append(dst, '\\'), escape
				}
				dst = append(dst, c)
			}
			dst = append(dst, '\t')
		}
		dst[len(dst)-1] = '\n'
	}
	return dst
}
