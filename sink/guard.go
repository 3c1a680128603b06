package sink

import (
	"github.com/jackc/pgx/v5"

	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
)

// The modes in which a transaction locks its table.
const (
	readLock  = "access share"
	writeLock = "row exclusive"
)

// queueGuard holds off changes to the table until the transaction ends, and
// checks that none has happened. Without it, the bytes of an integer could be
// read as those of a column that has since become a float.
func queueGuard(batch *pgx.Batch, t *catalog.Table, mode string) {
	batch.Queue("lock table only " + t.Name + " in " + mode + " mode")
	t.QueueCheck(batch, ErrTableChanged)
}

// spaceLockName names the advisory lock of a key space. Writers share it, and a fill takes it alone.
func spaceLockName(s *catalog.KeySpace) string { return "oncesink key space " + s.Name }

// queueSpaceGuard takes the key space's lock, which keeps tables from joining
// until the transaction ends, and checks that the space is as described.
func queueSpaceGuard(batch *pgx.Batch, s *catalog.KeySpace, lockSQL string) {
	batch.Queue(lockSQL, spaceLockName(s))
	// The ledger's own lock keeps it from being truncated after the check.
	batch.Queue("lock table " + s.Ledger + " in row exclusive mode").Fn = func(results pgx.BatchResults) error {
		_, err := results.Exec()
		if pg.HasCode(err, pg.CodeUndefinedTable) {
			return errSpaceChanged
		}
		return err
	}
	s.QueueCheck(batch, errSpaceChanged)
}
