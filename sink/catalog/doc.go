// Package catalog describes tables as Postgres's catalog has them, and spells the DDL that they lack. It writes nothing.
//
// # Describing a route's table
//
// [Describe] returns a [Table]: its [Relation], its columns, and the [Key] as its unique index or ledger compares it.
// A description is shared between goroutines, so nothing may change it. To follow the table, describe it again.
// [Table.RowColumns] is what a plan is made from.
//
// # Noticing a change
//
// [Table.QueueCheck] fails a transaction whose table is no longer as described. [Table.Same] compares two descriptions.
//
// # Describing a ledger
//
// A route with unique_by: ledger has a [KeySpace]: the ledger, and each [SpaceTable] whose keys it holds.
// [ReadKeySpace] reads it again after a table has joined.
//
// # Telling the user what to run
//
// A table that cannot keep one durable row per key gives an [UnsuitableError], which names the fix.
// [UniqueIndexSQL], [Table.MissingIndexes], [Table.PendingLedgerSQL] and [Table.SetSequenceSQL] return statements as text.
package catalog
