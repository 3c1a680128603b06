package consumer

import (
	"math"
	"slices"

	"oncesink/consumer/fetch"
	"oncesink/internal/kafka"
	"oncesink/internal/position"
	"oncesink/sink"
	"oncesink/sink/catalog"
)

// facts is everything that decides where a topic's partitions resume.
type facts struct {
	log     fetch.Log
	stream  position.Stream
	commits map[int32]kafka.Commit
	stored  sink.Checkpoints
	// start is where a new group begins in each partition.
	start map[int32]int64
}

// basis is what a position was taken from.
type basis int

const (
	// byCheckpoint is the usual case: the commit is ours.
	byCheckpoint basis = iota
	// byOthersCommit is a commit that oncesink did not write, which moves a partition back or places a new group.
	byOthersCommit
	// byCheckpointAlone is a checkpoint for which Kafka has no commit that counts.
	byCheckpointAlone
	// byStartSetting is kafka.start, for a new group.
	byStartSetting
	// byLogStart is for an added partition, or a topic that was created again.
	byLogStart
)

// resolution is where a partition resumes, and what was found on the way.
type resolution struct {
	position.Checkpoint
	basis basis
	// lostByPostgres is the committed offset, when the checkpoint is behind it.
	lostByPostgres int64
	// lostByKafka is the position that the log no longer reaches, or has other records at.
	lostByKafka int64
	// ignored is the offset of another's commit that would have skipped records.
	ignored int64
}

// notTruncated stands for a log that has not diverged from what was read.
const notTruncated = math.MaxInt64

// origin returns the origin that a partition is in. It follows the table in docs/checkpoints.md.
func (f facts) origin(partition int32) (position.Origin, basis) {
	c, committed := f.commit(partition)
	latest, placed := f.stored.Latest[partition]
	switch {
	case committed && c.Ours && placed:
		return position.Origin{ID: c.Origin.ID, Offset: min(c.Origin.Offset, latest.Origin.Offset)}, byCheckpoint
	case committed && c.Ours:
		return c.Origin, byCheckpoint
	case placed:
		return latest.Origin, byCheckpointAlone
	case !f.newGroup():
		return position.Begin(partition, 0).Origin, byLogStart
	case committed:
		return position.Begin(partition, c.Offset).Origin, byOthersCommit
	default:
		return position.Begin(partition, f.start[partition]).Origin, byStartSetting
	}
}

// needs returns the position from which a table misses no record.
func (f facts) needs(table int, partition int32, origin position.Origin) position.Position {
	if checkpoint, ok := f.stored.Tables[table][partition]; ok && (checkpoint.Origin.ID == origin.ID || checkpoint.Offset < origin.Offset) {
		return checkpoint.Position
	}
	return position.At(origin.Offset)
}

// choose returns the position from which none of the topic's tables misses a record.
func (f facts) choose(partition int32) (position.Checkpoint, basis) {
	origin, basis := f.origin(partition)
	lowest := position.Checkpoint{Partition: partition, Origin: origin, Position: position.Position{Offset: math.MaxInt64}}
	for table := range f.stored.Tables {
		if at := f.needs(table, partition, origin); at.Offset < lowest.Offset {
			lowest.Position = at
		}
	}
	lowest.Origin.Offset = min(origin.Offset, lowest.Offset)
	if c, committed := f.commit(partition); committed && !c.Ours && basis == byCheckpointAlone && c.Offset < lowest.Offset {
		return lowest.ResetTo(max(c.Offset, min(f.log.Partitions[partition].Start, lowest.Offset))), byOthersCommit
	}
	return lowest, basis
}

// resolve chooses a position and fits it into the log. truncatedAt is where the
// log was found to have diverged. The log's end decides nothing here: it was
// read before the checkpoints were, and another member may have passed it since.
func (f facts) resolve(partition int32, truncatedAt int64) (r resolution) {
	r.Checkpoint, r.basis = f.choose(partition)
	if c, committed := f.commit(partition); committed && r.Offset < c.Offset {
		if c.Ours {
			r.lostByPostgres = c.Offset
		} else {
			r.ignored = c.Offset
		}
	}
	if truncatedAt < r.Offset {
		r.lostByKafka, r.Position = r.Offset, position.At(truncatedAt)
		r.Origin.Offset = min(r.Origin.Offset, truncatedAt)
	}
	if start := f.log.Partitions[partition].Start; r.Offset < start {
		r.Position = position.At(start)
	}
	return r
}

// span is the offsets from up to, and without, to.
type span struct{ from, to int64 }

// removed returns the offsets that a table has yet to load, and that retention has taken.
func (f facts) removed(table int, partition int32) []span {
	origin, _ := f.origin(partition)
	from, start := f.needs(table, partition, origin).Offset, f.log.Partitions[partition].Start
	spans := []span{{from, start}}
	if had, ok := f.stored.Tables[table][partition]; ok {
		spans = []span{{from, min(had.Origin.Offset, start)}, {max(from, had.Offset), start}}
	} else if f.newRoute(table, partition) {
		return nil
	}
	return slices.DeleteFunc(spans, func(s span) bool { return s.from >= s.to })
}

// newRoute reports whether a table without a checkpoint never had one: the database has not gone back, as the others show.
func (f facts) newRoute(table int, partition int32) bool {
	latest, placed := f.stored.Latest[partition]
	c, committed := f.commit(partition)
	wentBack := committed && c.Ours && (c.Origin.ID != latest.Origin.ID || latest.Offset < c.Offset)
	return placed && !wentBack && !f.stored.Dropped[table]
}

// losses returns what retention has taken from each of the tables in a partition.
func (f facts) losses(tables []*catalog.Table, partition int32) (losses []sink.Loss) {
	for i, table := range tables {
		for _, gone := range f.removed(i, partition) {
			losses = append(losses, sink.Loss{
				Table: table.Name, Topic: f.stream.Topic, TopicID: f.stream.TopicID, Partition: partition,
				From: gone.from, To: gone.to, Cause: sink.LostToRetention,
			})
		}
	}
	return losses
}

// commit returns a partition's commit, unless it was made on an earlier topic of this name.
func (f facts) commit(partition int32) (kafka.Commit, bool) {
	c, ok := f.commits[partition]
	return c, ok && c.MadeOn(f.stream)
}

// newGroup reports whether oncesink has never read a topic of this name for the group.
func (f facts) newGroup() bool { return !f.committedBefore() && !f.stored.Known }

// committedBefore reports whether any of the commits is ours.
func (f facts) committedBefore() bool {
	for _, c := range f.commits {
		if c.Ours {
			return true
		}
	}
	return false
}

// othersOrigins returns, for a new group, the checkpoints of the partitions that
// other members own. Saved at once, they tell those from partitions added later.
func (f facts) othersOrigins(owned func(int32) bool) []position.Checkpoint {
	if !f.newGroup() {
		return nil
	}
	var checkpoints []position.Checkpoint
	for partition := range f.log.Partitions {
		if !owned(partition) {
			checkpoint, _ := f.choose(partition)
			checkpoints = append(checkpoints, checkpoint)
		}
	}
	return checkpoints
}
