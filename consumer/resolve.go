package consumer

import (
	"cmp"
	"math"
	"slices"

	"oncesink/consumer/fetch"
	"oncesink/internal/kafka"
	"oncesink/internal/position"
	"oncesink/sink"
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
	partition int32
	origin    position.Origin
	basis     basis
	// tables has the position of each of the topic's tables, and lowest is the least of those that are claimed.
	tables []position.Position
	lowest position.Position
	// lostByPostgres is the committed offset, when the checkpoint is behind it.
	lostByPostgres int64
	// lostByKafka is the position that the log no longer reaches, or has other records at.
	lostByKafka int64
	// ignored is the offset of another's commit that would have skipped records.
	ignored int64
}

func (r resolution) checkpointAt(at position.Position) position.Checkpoint {
	return position.Checkpoint{Partition: r.partition, Origin: r.origin, Position: at}
}

func byOffset(a, b position.Position) int { return cmp.Compare(a.Offset, b.Offset) }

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
	checkpoint, found := f.stored.Tables[table].Partitions[partition]
	if found && (checkpoint.Origin.ID == origin.ID || checkpoint.Offset < origin.Offset) {
		return checkpoint.Position
	}
	if c, committed := f.commit(partition); committed && c.Ours && f.stored.Tables[table].OID == 0 {
		return c.Position // nothing else says where a missing table stands
	}
	return position.At(origin.Offset)
}

// choose returns the origin of a partition, and the position of each table in it.
func (f facts) choose(partition int32) resolution {
	r := resolution{partition: partition}
	r.origin, r.basis = f.origin(partition)
	for table := range f.stored.Tables {
		r.tables = append(r.tables, f.needs(table, partition, r.origin))
	}
	c, committed := f.commit(partition)
	if lowest, found := f.stored.Lowest(partition); committed && !c.Ours && found && c.Offset < lowest.Offset {
		back := r.checkpointAt(lowest.Position).ResetTo(max(c.Offset, min(f.log.Partitions[partition].Start, lowest.Offset)))
		r.origin, r.basis = back.Origin, byOthersCommit
		for table, at := range r.tables {
			r.tables[table] = slices.MinFunc([]position.Position{back.Position, at}, byOffset)
		}
	}
	r.origin.Offset = min(r.origin.Offset, slices.MinFunc(r.tables, byOffset).Offset)
	return r
}

// resolve chooses positions, and fits those of the claimed tables into the log. truncatedAt is
// where the log was found to have diverged. The log's end decides nothing here: it was
// read before the checkpoints were, and another member may have passed it since.
func (f facts) resolve(partition int32, claimed []int, truncatedAt int64) resolution {
	r := f.choose(partition)
	c, committed := f.commit(partition)
	for i, table := range claimed {
		at := &r.tables[table]
		if committed && at.Offset < c.Offset && c.Ours {
			r.lostByPostgres = c.Offset
		} else if committed && at.Offset < c.Offset {
			r.ignored = c.Offset
		}
		if truncatedAt < at.Offset {
			r.lostByKafka, *at = max(r.lostByKafka, at.Offset), position.At(truncatedAt)
			r.origin.Offset = min(r.origin.Offset, truncatedAt)
		}
		if start := f.log.Partitions[partition].Start; at.Offset < start {
			*at = position.At(start)
		}
		if i == 0 || at.Offset < r.lowest.Offset {
			r.lowest = *at
		}
	}
	return r
}

// removed returns the offsets that a table has yet to load, and that retention has taken.
func (f facts) removed(table int, partition int32) []position.Span {
	origin, _ := f.origin(partition)
	gone := position.Span{From: f.needs(table, partition, origin).Offset, To: f.log.Partitions[partition].Start}
	stored := f.stored.Tables[table]
	had, found := stored.Partitions[partition]
	if !found && f.newRoute(table, partition) {
		return nil
	}
	return gone.Without(position.Span{From: had.Origin.Offset, To: had.Offset}, stored.Loaded[partition])
}

// newRoute reports whether a table without a checkpoint never had one: the database has not gone back, as the others show.
func (f facts) newRoute(table int, partition int32) bool {
	latest, placed := f.stored.Latest[partition]
	c, committed := f.commit(partition)
	wentBack := committed && c.Ours && (c.Origin.ID != latest.Origin.ID || latest.Offset < c.Offset)
	return placed && !wentBack && !f.stored.Tables[table].Dropped
}

// add puts a resolution into a claim for the tables, with what retention has taken from each.
// A new origin also goes to the topic's other tables, which would otherwise take it for a restore.
func (f facts) add(claim *sink.Claim, r resolution, claimed []int) {
	for table, stored := range f.stored.Tables {
		_, placed := stored.Partitions[r.partition]
		if !slices.Contains(claimed, table) && (!placed || r.basis != byOthersCommit) {
			continue
		}
		claim.Set(table, r.checkpointAt(r.tables[table]))
		for _, gone := range f.removed(table, r.partition) {
			claim.Losses = append(claim.Losses, sink.Loss{
				Table: stored.Name, Topic: f.stream.Topic, TopicID: f.stream.TopicID, Partition: r.partition,
				From: gone.From, To: gone.To, Cause: sink.LostToRetention,
			})
		}
	}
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

// addOthers puts, for a new group, the partitions that other members own into a claim.
// Saved at once, their origins tell them from partitions that are added later.
func (f facts) addOthers(claim *sink.Claim, owned []int32, claimed []int) {
	for partition := range f.log.Partitions {
		if f.newGroup() && !slices.Contains(owned, partition) {
			r := f.choose(partition)
			for _, table := range claimed {
				claim.Set(table, r.checkpointAt(r.tables[table]))
			}
		}
	}
}
