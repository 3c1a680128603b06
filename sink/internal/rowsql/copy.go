package rowsql

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"sync"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/row"
	"oncesink/sink/internal/pg"
)

const (
	binaryCopyHeader  = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"
	binaryCopyTrailer = "\xff\xff"
)

// CopyInto sends the rows by COPY: in binary, unless one of the columns takes only text.
func (t *Binding) CopyInto(ctx context.Context, conn *pgx.Conn, table string, columns []string, set Set) error {
	format, data := "binary", &copyData{
		rows: set.Rows, encode: binaryRows(set, len(columns)), buffer: []byte(binaryCopyHeader), trailer: binaryCopyTrailer,
	}
	if t.sendsText(set.Sent) {
		format, data = "text", &copyData{rows: set.Rows, encode: t.textRows(set)}
	}
	defer data.stop()
	_, err := conn.PgConn().CopyFrom(ctx, data, fmt.Sprintf("copy %s (%s) from stdin (format %s)", table, pg.QuoteList(columns), format))
	return err
}

// copyData encodes rows as they are read, so that a batch is not in memory twice.
type copyData struct {
	mu      sync.Mutex
	rows    []row.Row
	encode  func([]byte, row.Row) []byte
	trailer string
	// buffer is encoded, and its first sent bytes have been read.
	buffer []byte
	sent   int
}

func (d *copyData) Read(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.buffer)-d.sent < len(p) {
		d.buffer, d.sent = d.buffer[:copy(d.buffer, d.buffer[d.sent:])], 0
		for ; len(d.rows) > 0 && len(d.buffer) < len(p); d.rows = d.rows[1:] {
			d.buffer = d.encode(d.buffer, d.rows[0])
		}
		if len(d.rows) == 0 {
			d.buffer, d.trailer = append(d.buffer, d.trailer...), ""
		}
	}
	n := copy(p, d.buffer[d.sent:])
	if d.sent += n; n == 0 {
		return 0, io.EOF
	}
	return n, nil
}

// stop lets go of the rows, whose memory is reused. On a broken connection,
// pgconn returns while its goroutine may still be reading.
func (d *copyData) stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.rows = nil
}

func binaryRows(set Set, columns int) func([]byte, row.Row) []byte {
	return func(dst []byte, r row.Row) []byte {
		dst = binary.BigEndian.AppendUint16(dst, uint16(columns))
		if columns == len(set.Sent) {
			return append(dst, r...)
		}
		for _, cell := range set.cells(r) {
			dst = append(dst, cell...)
		}
		return dst
	}
}

var textCopyEscapes = [256]byte{'\\': '\\', '\n': 'n', '\r': 'r', '\t': 't'}

func (t *Binding) textRows(set Set) func([]byte, row.Row) []byte {
	var text []byte
	return func(dst []byte, r row.Row) []byte {
		for i, cell := range set.cells(r) {
			if cell.IsNull() {
				dst = append(dst, "\\N\t"...)
				continue
			}
			text = t.Layout.Columns[i].AppendText(text[:0], cell.Value())
			for _, c := range text {
				if escape := textCopyEscapes[c]; escape != 0 {
					dst, c = append(dst, '\\'), escape
				}
				dst = append(dst, c)
			}
			dst = append(dst, '\t')
		}
		dst[len(dst)-1] = '\n'
		return dst
	}
}
