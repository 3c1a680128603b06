package fetch

import (
	"context"

	"oncesink/internal/position"
)

// Flow is the records of a topic that are batched together and go the same way.
// A partition has at most one live cursor in a flow, and may have others in other flows.
// A flow is in one pipeline at a time.
type Flow struct {
	Stream position.Stream
	// Destination is the same, and not empty, for flows that fill the same tables. What slows one of them slows all.
	Destination string
	// Tables counts the tables that each record goes to, and Columns all their columns.
	Tables, Columns int
	// Process is given each batch. An error stops the batch's cursors.
	Process func(context.Context, *Batch) error

	// The rest is guarded by the queue's lock.
	// ready lists the cursors with waiting records, longest waiting first.
	ready []*Cursor
	pace  pace
	// extraRecords is what the flow would write in extraRun, by its last batch.
	extraRecords int
	// queuedBytes is the flow's part of the queue's bytes.
	queuedBytes int
	limit       SizeLimit
}
