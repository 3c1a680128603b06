package sink

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"sort"

	"github.com/jackc/pgx/v5"
	"github.com/zeebo/xxh3"

	"oncesink/internal/row"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/slice"
)

// Finder looks keys up, and compares rows with those that are stored. It writes nothing.
type Finder struct {
	db    *DB
	table *locator
}

// NewFinder returns a finder for rows of the layout, which was planned from the table's columns.
func (db *DB) NewFinder(table *catalog.Table, layout row.Layout) *Finder {
	return &Finder{db: db, table: newLocator(table, layout)}
}

// LookupOptions says what Lookup finds out beside whether a key is stored.
type LookupOptions struct {
	// Compare fills Found.Differs.
	Compare bool
	// Ignored are columns that are not compared.
	Ignored []string
	// Row fills Found.Key and Found.Row.
	Row bool
	// Fill names columns that are to be filled, and fills Found.Nulls. Compare then asks
	// whether the change can have made the row: it leaves out these columns and
	// stored NULLs, and takes in Kafka coordinates.
	Fill []string

	// keyOnly fills Found.Key for every change with a key that Postgres can read, and looks in no table.
	keyOnly bool
}

// Found is what is stored under a change's key.
type Found struct {
	// Count is the number of rows found with the key. Only RepeatedKeys looks for all of them.
	Count int
	// Standing is set under keep: last. Differs is then filled only for a change that is Current.
	Standing Standing
	// Differs names the columns in which the stored row is not what the change
	// would have stored. Those that the change leaves to a default, and those
	// filled from its Kafka coordinates, are not compared.
	Differs []string
	// Nulls names the columns to fill that are NULL, if the row is in the route's own table.
	Nulls []string
	// RowID is the same for all changes that find one row, however they spell its key. Compare fills it.
	RowID uint64
	// Key is the change's key and Row the whole stored row, as JSON objects. Both are nil where no row is stored.
	Key, Row json.RawMessage
}

// Holds reports whether the table is as the change would have it, as far as the lookup compared.
func (f Found) Holds() bool {
	return len(f.Differs) == 0 && (f.Standing == Current || f.Standing == 0 && f.Count > 0)
}

// Lookup says what is stored under each change's key. Like a write, it fails with ErrTableChanged once the rows need encoding again.
func (f *Finder) Lookup(ctx context.Context, b *Batch, opts LookupOptions) (found []Found, err error) {
	var opening pgx.Batch
	opening.Queue("set transaction read only")
	queueGuard(&opening, f.table.Table, readLock)
	err = f.db.transact(ctx, &opening, func(ctx context.Context, conn *pgx.Conn) (err error) {
		if f.table.KeepLast != nil {
			found, err = standings(ctx, conn, f.table, b, opts)
		} else {
			found, err = f.firstRows(ctx, conn, b, opts)
		}
		return err
	})
	return found, err
}

// firstRows asks in key order, so that neighbours share index pages, and asks about a key's repeats only where their values can change the answer.
func (f *Finder) firstRows(ctx context.Context, conn *pgx.Conn, b *Batch, opts LookupOptions) ([]Found, error) {
	firsts := b.firsts(everyKey)
	asked := b.rows(firsts)
	answerOf := slices.Repeat([]int{-1}, len(b.Changes))
	for i, position := range firsts {
		answerOf[position] = i
	}
	for i, change := range b.Changes {
		if answerOf[i] >= 0 {
			continue
		}
		key := change.Row.Prefix(f.table.Layout.KeyColumns)
		answerOf[i] = sort.Search(b.Keys(), func(at int) bool { return compareKeys(b.Key(at), key) >= 0 })
		if opts.Compare && !bytes.Equal(asked[answerOf[i]], change.Row) {
			answerOf[i], asked = len(asked), append(asked, change.Row)
		}
	}
	answers, err := lookup(ctx, conn, f.table, asked, opts)
	if err != nil {
		return nil, err
	}
	return slice.Pick(answers, answerOf), nil
}

// RowID returns the Found.RowID that a change's row would get, and false if only Postgres can tell it.
func (f *Finder) RowID(r row.Row) (uint64, bool) { return keyID(f.table.Layout, r), f.table.Key.Exact }

func keyID(layout row.Layout, r row.Row) uint64 { return xxh3.Hash(r.Prefix(layout.KeyColumns)) }
