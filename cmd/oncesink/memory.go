package main

import (
	"os"
	"runtime/debug"

	"oncesink/config"
)

const (
	// baseMemory covers fetches, the queue, the clients, and records that are larger than a batch.
	baseMemory = 52 << 20
	// batchCopies counts what a writer holds of a batch: records, rows, and a statement.
	batchCopies = 3
	// gcPercent lets the heap reach the limit under load, where each collection scans every waiting record.
	gcPercent = 200
)

// limitMemory has the collector work harder, instead of growing the heap, once
// every buffer is full. The limit is soft, and GOMEMLIMIT and GOGC come first.
func limitMemory(cfg *config.Config) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(baseMemory + batchCopies*int64(cfg.Postgres.Writers)*int64(cfg.Batch.MaxBytes))
	}
}
