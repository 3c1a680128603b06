// Package sink writes batches to Postgres: their rows, dead letters, outbox entries and checkpoints, in one transaction.
//
// It knows neither Kafka's client nor the decoders, and never calls its caller back. It keeps no
// session state and names no prepared statement, so it works through a transaction pooler.
//
// # Connecting
//
// [Open] returns a [DB], which all routes share. [DB.Migrate] creates or extends the oncesink schema.
//
// # Describing, planning and writing
//
//	table, err := db.Describe(ctx, route)
//	plan, err := mapping.NewPlan(route, table.RowColumns(), decoder, nil)
//	writer := db.NewWriter(table, plan.Layout())
//
// Encode records by the plan into the [Change] values of a [Batch], call [Batch.Sort], and pass the batch to [Writer.Write].
// The [Result] gives each change a [Status] by its position. After [ErrTableChanged], start again from the description.
//
// # The three ways of writing
//
// All of them leave the table as writing the records one at a time would. [Writer.Write] chooses:
//
//   - The plain write (plain.go) is one INSERT ... ON CONFLICT DO NOTHING, and defines the result.
//   - The fast write (fast.go) copies the keys that Redis calls new and looks the others up. If the [Marks] were wrong it rolls back.
//   - Isolation (isolate.go) follows a refusal. A dry run inside Postgres (dryrun.sql) finds the bad rows, which become dead letters.
//
// # Keeping keys unique without an index
//
// With unique_by: ledger, a narrow table of keys stands in for the unique index (ledger.go).
// [Writer.Prepare] creates and fills it; [DB.FillLedger] and [DB.PruneLedger] maintain it.
//
// # Knowing where to read
//
// [DB.Checkpoints] reads a stream's checkpoints, and [DB.Claim] takes partitions over.
// A batch's advances move them on, or fail with [ErrCheckpointMoved].
//
// # Publishing outcomes and dead letters
//
// A write leaves packed messages in the [Outbox]. Read each entry, publish it, and remove it.
//
// # Checking and repairing
//
// A [Finder] says what is stored under a batch's keys, and in which columns it differs. A [NullFiller] fills columns that are NULL.
//
// # Handling errors
//
// [Transient] tells an error that waiting may mend from one that needs a person, and [TimedOut] one that a smaller batch may avoid.
package sink
