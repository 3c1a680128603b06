// Package consumer runs one member of a consumer group that loads Kafka topics into Postgres tables.
//
// Make a [Consumer] with [New], and call [Consumer.Run] for a service or [Consumer.CatchUp] for a job that ends.
// [Consumer.Ready] and [Consumer.Healthy] answer probes. [PlanReset] moves a stopped group.
//
// This package decides which partitions are read, and from where. Package fetch cuts them into batches,
// and package route takes each batch to its tables.
//
//   - member.go joins the group, and commit.go commits the positions that Postgres has.
//   - A topic (topic.go) holds the partitions that the member owns. Its tables are read together by one
//     reading (reading.go), unless one is held or far behind (regroup.go).
//   - track.go names the states of a partition in a reading. There is one way to recover: whatever fails,
//     the partitions that it touched stop, drop what they have buffered, and resume from their checkpoints.
//   - resume.go claims a position, which resolve.go chooses from the checkpoints and Kafka's commits.
package consumer
