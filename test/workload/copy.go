package workload

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
)

// Rows holds rows encoded for binary COPY, dealt out to two connections.
type Rows [2][]byte

// Rows encodes a share of the rows that the stream must leave in its table, in
// the order of their arrival. A share below 1 is taken in runs, all along the stream.
func (s Stream) Rows(share float64) Rows {
	var rows Rows
	row := make([]cell, len(s.Shape.columns))
	for id := range s.Distinct() {
		if !s.bad(id) && chosen(id/longestRepeat, saltShare, share) {
			s.Shape.draw(row, id)
			rows[id%2] = s.Shape.appendCopy(rows[id%2], row)
		}
	}
	return rows
}

// Copy writes the rows to a table, with one COPY on each connection.
func (r Rows) Copy(ctx context.Context, url, table string) error {
	const header, trailer = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00", "\xff\xff"
	copies, ctx := errgroup.WithContext(ctx)
	for _, part := range r {
		copies.Go(func() error {
			conn, err := pgx.Connect(ctx, url)
			if err != nil {
				return err
			}
			defer conn.Close(ctx)
			data := io.MultiReader(strings.NewReader(header), bytes.NewReader(part), strings.NewReader(trailer))
			if _, err = conn.PgConn().CopyFrom(ctx, data, "copy "+table+" from stdin (format binary)"); err != nil {
				return fmt.Errorf("copy into %s: %w", table, err)
			}
			return nil
		})
	}
	return copies.Wait()
}

var postgresEpoch = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC).UnixMilli()

func (s *Shape) appendCopy(dst []byte, row []cell) []byte {
	order := binary.BigEndian
	dst = order.AppendUint16(dst, uint16(len(row)))
	for i, c := range row {
		dst = order.AppendUint32(dst, math.MaxUint32) // NULL
		if c.absent {
			continue
		}
		start := len(dst)
		switch s.columns[i].kind {
		case kindInteger:
			dst = order.AppendUint64(dst, uint64(c.number))
		case kindTime:
			dst = order.AppendUint64(dst, uint64(c.number-postgresEpoch)*1000)
		case kindBool:
			dst = append(dst, byte(c.number))
		case kindMoney:
			// Count of digits, weight, sign, scale, then digits in base 10,000: amounts stay below 10,000.
			for _, field := range [...]int64{2, 0, 0, 2, c.number / 100, c.number % 100 * 100} {
				dst = order.AppendUint16(dst, uint16(field))
			}
		case kindJSON:
			dst = append(append(dst, 1), c.text...) // 1 is the version of jsonb's format
		default:
			dst = append(dst, c.text...)
		}
		order.PutUint32(dst[start-4:], uint32(len(dst)-start))
	}
	return dst
}

// Contents sums up the rows of a table, whatever their order.
type Contents struct {
	Rows     int
	Checksum string
}

// ReadContents sums up tables of one shape as if they were one.
func ReadContents(ctx context.Context, conn *pgx.Conn, tables ...string) (c Contents, err error) {
	err = conn.QueryRow(ctx, "select count(*), left(md5(coalesce(sum(hash_record_extended(r, 0)), 0)::text), 12) from (table "+
		strings.Join(tables, " union all table ")+") r").Scan(&c.Rows, &c.Checksum)
	return c, err
}
