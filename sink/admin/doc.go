// Package admin answers the questions about a database that are no part of writing a batch. It stores no row.
//
// # Checking a role
//
// [ReadSession] says who oncesink is to the server. [SchemaGrants], [TableGrants] and [LedgerGrants]
// list the rights that it needs, [Lacking] finds those that it does not have, and [Grant.SQL] gives them.
//
// # Checking a table
//
// [ReadOutline] describes a table for which there is no route yet. [PreviewRows] says what Postgres would make
// of some rows, in a read-only transaction. [LaggingSequences] and [RepeatedKeys] find faults in what is stored.
//
// # Reading dead letters
//
// A [LetterFilter] selects them. [DeadLetterReasons] counts them by cause, [NewestLetters] lists them, and
// [LettersOf] finds those of given records. To retry them, group them with [LetterSources] and page with [NextLetters].
//
// # Deleting dead letters
//
// [PurgeDeadLetters] deletes them for good.
package admin
