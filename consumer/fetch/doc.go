// Package fetch reads Kafka partitions and cuts their records into batches. It knows nothing of Postgres.
//
// # Using it
//
// A [Flow] is a topic's records on their way to one set of tables, and a [Cursor] reads one partition for one
// flow. [Start] returns a [Pipeline], which fetches for the cursors that it is given and calls each flow's
// Process with a [Batch] at a time, several side by side. A failure stops the batch's cursors; to read on,
// start new ones. A [Reader] does the same for ranges with an end, outside any group, and takes samples.
// [ReadLog] and [ListTopics] ask the brokers what there is to read.
//
// # A record's way
//
//	broker → budget → poller → queue → batch: decode, mark, await a writer, write
//
// The fetcher (fetcher.go) gives each cursor to a poller, which has one franz-go client (poller.go). The
// cursors that keep up share a client, and those that retry or fall behind get others (lane.go). The client
// reads through offsets with no record in silence, so the poller asks about those (gaps.go, probe.go).
//
// The queue (queue.go) holds each cursor's records until a batch is due (batching.go). A partition has at
// most two batches under way, and they are marked and written in order (batch.go). A flow whose batches
// time out gets smaller ones (sizelimit.go).
//
// # What flows share
//
// One flow alone may have all of each of these, and none can keep them from another:
//
//   - Fetches: the topic that has waited longest comes first in each (order.go).
//   - The queue: once it is full, flows under an equal share still have room (room.go), and the poller pauses the others.
//   - The writers: the next goes to the flow that has the fewest, and slow flows' do not count (writers.go).
//
// # Memory
//
// Each step has its own bound. Fetches are sized by what they expand to (sizer.go), and a budget holds when
// that guess is wrong (budget.go, decompress.go). The queue has a ceiling. Only postgres.writers batches, and one
// more that counts against the queue, are full-sized. A Kafka batch is never split, so each bound can be passed by one.
package fetch
