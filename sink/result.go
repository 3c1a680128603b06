package sink

import "slices"

// Status is what became of a change.
type Status uint8

// The statuses.
const (
	// Duplicate changes found their keys stored. Under keep: last they had been applied before, or found no row to delete.
	Duplicate Status = iota
	Inserted
	// Updated, Deleted and Stale occur under keep: last. Stale changes are older than what is stored.
	Updated
	Deleted
	Stale
	// Rejected changes were refused by Postgres, and are dead letters.
	Rejected
	// Dropped changes had their rows dropped by a trigger, while their keys were not stored.
	Dropped
	// Counted changes are Inserted or Duplicate: they went in a statement that inserted some of its rows and said
	// only how many. To learn which takes a join, which only a route with outcomes pays for.
	Counted
)

// Result says what a committed batch did.
type Result struct {
	// Statuses runs parallel to the batch's changes.
	Statuses []Status
	// These count changes. They are exact even where statuses are Counted.
	Inserted, Updated, Deleted, Stale, Duplicates, Dropped int
	// Rejected are the batch's dead letters: those that it came with, and then one for each Rejected change, in their order.
	Rejected []Rejection
	// Fast is set when the rows went by COPY, and MarksWrong when that was tried and rolled back.
	Fast, MarksWrong bool
	// Outbox is what the batch added to the outbox, for the caller to publish.
	Outbox []OutboxEntry
}

// written is what a way of writing reports, by the positions of changes. Those that it does not list are duplicates.
type written struct {
	inserted, updated, deleted, stale, dropped []int
	// counted are the changes with the status Counted, of which countedNew were inserted.
	counted    []int
	countedNew int
	// rejections runs parallel to rejected.
	rejected   []int
	rejections []Rejection
}

// counted reports a statement that said only how many of its rows it inserted.
func counted(positions []int, inserted int) written {
	switch inserted {
	case 0:
		return written{}
	case len(positions):
		return written{inserted: positions}
	}
	return written{counted: positions, countedNew: inserted}
}

func (w *written) add(more written) {
	w.inserted = append(w.inserted, more.inserted...)
	w.updated = append(w.updated, more.updated...)
	w.deleted = append(w.deleted, more.deleted...)
	w.stale = append(w.stale, more.stale...)
	w.dropped = append(w.dropped, more.dropped...)
	w.rejected = append(w.rejected, more.rejected...)
	w.rejections = append(w.rejections, more.rejections...)
	w.counted = append(w.counted, more.counted...)
	w.countedNew += more.countedNew
}

// reject makes a dead letter of a change that Postgres was not asked to take. The reason must not quote the record.
func (w *written) reject(position int, change Change, code, column, reason string) {
	w.rejected = append(w.rejected, position)
	w.rejections = append(w.rejections, Rejection{Record: change.Record, Code: code, Column: column, Reason: reason, Cause: reason})
}

// newRows returns the number of rows that were inserted.
func (w *written) newRows() int { return len(w.inserted) + w.countedNew }

func (w *written) result(b *Batch) Result {
	statuses := make([]Status, len(b.Changes))
	for status, positions := range [...][]int{
		Inserted: w.inserted, Updated: w.updated, Deleted: w.deleted, Stale: w.stale, Rejected: w.rejected, Dropped: w.dropped, Counted: w.counted,
	} {
		for _, position := range positions {
			statuses[position] = Status(status)
		}
	}
	var counts [Counted + 1]int
	for _, status := range statuses {
		counts[status]++
	}
	return Result{
		Statuses:   statuses,
		Inserted:   counts[Inserted] + w.countedNew,
		Duplicates: counts[Duplicate] + counts[Counted] - w.countedNew,
		Updated:    counts[Updated],
		Deleted:    counts[Deleted],
		Stale:      counts[Stale],
		Dropped:    counts[Dropped],
		Rejected:   slices.Concat(b.Rejected, w.rejections),
	}
}
