package main

import (
	"os"
	"runtime/debug"

	"oncesink/config"
	"oncesink/consumer/fetch"
)

const (
	// baseMemory covers fetches, the clients, and records that are larger than a batch.
	baseMemory = 40 << 20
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
		debug.SetMemoryLimit(baseMemory + fetch.Memory(cfg))
	}
}
