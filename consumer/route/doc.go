// Package route takes batches of records to their tables.
//
// Start with [Store] in batch.go: it is the whole life of a batch. A [Set] holds the [Route] values of a
// configuration with the connections that they share, and a route keeps the latest description of its table.
// [Inspect] looks a batch up instead of storing it, and [Route.Retry] takes dead letters through the same steps.
//
// Outcomes and dead letters for Kafka are committed to an outbox with their rows; outbox.go publishes them.
// The package knows nothing of the consumer group, so the live member and the repair commands use it alike.
package route
