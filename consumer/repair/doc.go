// Package repair does work that has an end, beside the live group and without moving it.
//
// Make a [Repairer] with [New]. [Repairer.Replay] stores a [Selection] again, [Repairer.Fill] sets the NULLs of
// some columns from it, and [Repairer.Retry] takes dead letters through the write once more.
// [Repairer.Inspect] compares a selection with the tables, and package audit makes a verdict of that.
//
// A selection becomes a [Scope] of offsets, which traverse.go reads once, through outages.
package repair
