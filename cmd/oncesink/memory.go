package main

import (
	"os"
	"runtime/debug"

	"oncesink/config"
)

const (
	// baseMemory covers fetches, the queue, the clients, and records that are larger than a batch.
	baseMemory = 80 << 20
	// batchCopies counts what a writer holds of a batch: records, rows, a statement, and their garbage.
	batchCopies = 4
)

// limitMemory has the collector work harder, instead of doubling the heap, once
// every buffer is full. The limit is soft, and GOMEMLIMIT replaces it.
func limitMemory(cfg *config.Config) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(baseMemory + batchCopies*int64(cfg.Postgres.Writers)*int64(cfg.Batch.MaxBytes))
	}
}
