package consumer

import (
	"crypto/rand"
	"math"

	"oncesink/sink"
)

// noEpoch goes with a position that no record's epoch vouches for.
const noEpoch = -1

// facts is everything that decides where a topic's partitions resume.
type facts struct {
	log     topicLog
	commits map[int32]commit
	stored  sink.Checkpoints
	// start is where a new group begins in each partition.
	start map[int32]int64
}

// basis is what a position was taken from.
type basis int

const (
	// byCheckpoint is the usual case: the commit is ours.
	byCheckpoint basis = iota
	// byReset is a commit that an operator or an earlier consumer made.
	byReset
	// byCheckpointAlone is a checkpoint for which Kafka has no commit.
	byCheckpointAlone
	// byStartSetting is kafka.start, for a new group.
	byStartSetting
	// byLogStart is for an added partition, or a topic that was created again.
	byLogStart
)

// resolution is where a partition resumes, and what was found on the way.
type resolution struct {
	sink.Checkpoint
	basis basis
	// lostByPostgres is the committed offset, when the checkpoint is behind it.
	lostByPostgres int64
	// lostByKafka is the position that the log no longer reaches, or has other records at.
	lostByKafka int64
	// removed is the position that retention has overtaken, or -1.
	removed int64
}

// notTruncated stands for a log that has not diverged from what was read.
const notTruncated = math.MaxInt64

// choose follows the table in docs/checkpoints.md.
func (f facts) choose(partition int32) (sink.Checkpoint, basis) {
	c, committed := f.commit(partition)
	switch checkpoint, found := f.anyCheckpoint(partition); {
	case committed && !c.ours:
		return newOrigin(partition, c.Offset), byReset
	case committed:
		return f.lowest(partition, c.origin), byCheckpoint
	case found:
		return f.lowest(partition, checkpoint.Origin), byCheckpointAlone
	case f.newGroup():
		return newOrigin(partition, f.start[partition]), byStartSetting
	default:
		return newOrigin(partition, f.log.partitions[partition].start), byLogStart
	}
}

// resolve chooses a position and fits it into the log. truncatedAt is where the
// log was found to have diverged. The log's end decides nothing here: it was
// read before the checkpoints were, and another member may have passed it since.
func (f facts) resolve(partition int32, truncatedAt int64) resolution {
	r := resolution{removed: -1}
	r.Checkpoint, r.basis = f.choose(partition)
	if committed := f.commits[partition].Offset; r.basis == byCheckpoint && r.Offset < committed {
		r.lostByPostgres = committed
	}
	if truncatedAt < r.Offset {
		r.lostByKafka, r.Position = r.Offset, sink.Position{Offset: truncatedAt, Epoch: noEpoch}
		r.Origin.Offset = min(r.Origin.Offset, truncatedAt)
	}
	if start := f.log.partitions[partition].start; r.Offset < start {
		r.removed, r.Position = r.Offset, sink.Position{Offset: start, Epoch: noEpoch}
	}
	return r
}

// commit returns a partition's commit, unless it was made on an earlier topic of this name.
func (f facts) commit(partition int32) (commit, bool) {
	c, ok := f.commits[partition]
	return c, ok && (!c.ours || c.topicID == f.log.id)
}

func (f facts) anyCheckpoint(partition int32) (sink.Checkpoint, bool) {
	for _, table := range f.stored.Tables {
		if checkpoint, ok := table[partition]; ok {
			return checkpoint, true
		}
	}
	return sink.Checkpoint{}, false
}

// lowest returns the position from which none of the topic's tables misses a record.
func (f facts) lowest(partition int32, origin sink.Origin) sink.Checkpoint {
	lowest := sink.Position{Offset: math.MaxInt64}
	for _, table := range f.stored.Tables {
		checkpoint, ok := table[partition]
		if !ok || checkpoint.Origin.ID != origin.ID && origin.Offset <= checkpoint.Offset {
			checkpoint.Position = sink.Position{Offset: origin.Offset, Epoch: noEpoch}
		}
		if checkpoint.Offset < lowest.Offset {
			lowest = checkpoint.Position
		}
	}
	return sink.Checkpoint{Partition: partition, Origin: origin, Position: lowest}
}

// newGroup reports whether oncesink has never read a topic of this name for the group.
func (f facts) newGroup() bool { return !f.committedBefore() && !f.stored.Known }

// committedBefore reports whether any of the commits is ours.
func (f facts) committedBefore() bool {
	for _, c := range f.commits {
		if c.ours {
			return true
		}
	}
	return false
}

// overtaken reports whether r would restart a checkpoint that has changed since before.
// Kafka's word is then older than the change: a member that froze after it read a reset
// must not carry it out again. Reading on from a checkpoint that has moved does no harm.
func (f facts) overtaken(before sink.Checkpoints, r resolution) bool {
	for i, table := range f.stored.Tables {
		now, found := table[r.Partition]
		if found && now != before.Tables[i][r.Partition] && (now.Origin != r.Origin || r.lostByKafka > 0) {
			return true
		}
	}
	return false
}

// othersOrigins returns, for a new group, the checkpoints of the partitions that
// other members own. Saved at once, they tell those from partitions added later.
func (f facts) othersOrigins(owned func(int32) bool) []sink.Checkpoint {
	if !f.newGroup() {
		return nil
	}
	var checkpoints []sink.Checkpoint
	for partition := range f.log.partitions {
		if _, committed := f.commits[partition]; !committed && !owned(partition) {
			checkpoints = append(checkpoints, newOrigin(partition, f.start[partition]))
		}
	}
	return checkpoints
}

func newOrigin(partition int32, offset int64) sink.Checkpoint {
	return sink.Checkpoint{
		Partition: partition,
		Origin:    sink.Origin{ID: rand.Text()[:12], Offset: offset},
		Position:  sink.Position{Offset: offset, Epoch: noEpoch},
	}
}
