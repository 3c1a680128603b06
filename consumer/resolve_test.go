package consumer

import (
	"testing"

	"pgregory.net/rapid"

	"oncesink/sink"
)

var (
	thisTopic, earlierTopic = [16]byte{1}, [16]byte{2}
	originA                 = sink.Origin{ID: "A", Offset: 20}
	originB                 = sink.Origin{ID: "B", Offset: 40}
)

func ourCommit(origin sink.Origin, offset int64) commit {
	return commit{Position: sink.Position{Offset: offset, Epoch: 3}, ours: true, origin: origin, topicID: thisTopic}
}

func foreignCommit(offset int64) commit {
	return commit{Position: sink.Position{Offset: offset, Epoch: 3}}
}

// tableAt is a table whose partition 0 has a checkpoint.
func tableAt(origin sink.Origin, offset int64) map[int32]sink.Checkpoint {
	return map[int32]sink.Checkpoint{0: {Origin: origin, Position: sink.Position{Offset: offset, Epoch: 3}}}
}

func knownTables(tables ...map[int32]sink.Checkpoint) sink.Checkpoints {
	return sink.Checkpoints{Tables: tables, Known: true}
}

// newFacts has two partitions that hold offsets start to 100, where a new group begins at 90.
func newFacts(start int64, commits map[int32]commit, stored sink.Checkpoints) facts {
	r := logRange{start: start, end: 100, highWatermark: 100}
	return facts{
		log:     topicLog{id: thisTopic, partitions: map[int32]logRange{0: r, 1: r}, count: 2},
		commits: commits, stored: stored, start: map[int32]int64{0: 90, 1: 90},
	}
}

func TestResolveFollowsTheDecisionTable(t *testing.T) {
	type commits = map[int32]commit
	resumes := func(b basis, origin sink.Origin, offset int64, epoch int32) resolution {
		return resolution{basis: b, removed: -1, Checkpoint: sink.Checkpoint{Origin: origin, Position: sink.Position{Offset: offset, Epoch: epoch}}}
	}
	// An origin with no id stands for a new one.
	begins := func(b basis, offset int64) resolution {
		return resumes(b, sink.Origin{Offset: offset}, offset, noEpoch)
	}
	lost := func(r resolution, byPostgres, byKafka, removed int64) resolution {
		r.lostByPostgres, r.lostByKafka, r.removed = byPostgres, byKafka, removed
		return r
	}
	onEarlierTopic := ourCommit(originA, 50)
	onEarlierTopic.topicID = earlierTopic
	unknown := sink.Checkpoints{Tables: []map[int32]sink.Checkpoint{nil}}
	at50 := knownTables(tableAt(originA, 50))

	for name, c := range map[string]struct {
		commits               commits
		stored                sink.Checkpoints
		logStart, truncatedAt int64
		want                  resolution
	}{
		"an earlier consumer's commit": {commits: commits{0: foreignCommit(30)}, stored: unknown, want: begins(byReset, 30)},
		"a reset backwards":            {commits: commits{0: foreignCommit(5)}, stored: at50, want: begins(byReset, 5)},
		"a reset forwards":             {commits: commits{0: foreignCommit(80)}, stored: at50, want: begins(byReset, 80)},

		"checkpoint at the commit":       {commits: commits{0: ourCommit(originA, 50)}, stored: at50, want: resumes(byCheckpoint, originA, 50, 3)},
		"checkpoint ahead of the commit": {commits: commits{0: ourCommit(originA, 30)}, stored: at50, want: resumes(byCheckpoint, originA, 50, 3)},
		"checkpoint behind the commit": {commits: commits{0: ourCommit(originA, 70)}, stored: at50,
			want: lost(resumes(byCheckpoint, originA, 50, 3), 70, 0, -1)},

		"no checkpoint": {commits: commits{0: ourCommit(originA, 70)}, stored: unknown,
			want: lost(resumes(byCheckpoint, originA, 20, noEpoch), 70, 0, -1)},
		"restored to before a reset backwards": {commits: commits{0: ourCommit(originB, 70)}, stored: at50,
			want: lost(resumes(byCheckpoint, originB, 40, noEpoch), 70, 0, -1)},
		"restored to before a reset forwards": {commits: commits{0: ourCommit(originB, 70)}, stored: knownTables(tableAt(originA, 25)),
			want: lost(resumes(byCheckpoint, originB, 25, 3), 70, 0, -1)},

		"expired offsets":                 {stored: at50, want: resumes(byCheckpointAlone, originA, 50, 3)},
		"a new group":                     {stored: unknown, want: begins(byStartSetting, 90)},
		"a new group beside a reset":      {commits: commits{1: foreignCommit(5)}, stored: unknown, want: begins(byStartSetting, 90)},
		"an added partition":              {stored: knownTables(nil), logStart: 4, want: begins(byLogStart, 4)},
		"an added partition, and restore": {commits: commits{1: ourCommit(originA, 50)}, stored: unknown, want: begins(byLogStart, 0)},
		"a topic that was created again":  {commits: commits{0: onEarlierTopic}, stored: unknown, want: begins(byLogStart, 0)},

		"two tables, one ahead": {commits: commits{0: ourCommit(originA, 50)}, stored: knownTables(tableAt(originA, 60), tableAt(originA, 50)),
			want: resumes(byCheckpoint, originA, 50, 3)},
		"two tables, one new": {commits: commits{0: ourCommit(originA, 50)}, stored: knownTables(tableAt(originA, 50), nil),
			want: lost(resumes(byCheckpoint, originA, 20, noEpoch), 50, 0, -1)},
		"two tables, one new, and expired offsets": {stored: knownTables(nil, tableAt(originA, 50)),
			want: resumes(byCheckpointAlone, originA, 20, noEpoch)},

		"truncated below the checkpoint": {commits: commits{0: ourCommit(originA, 50)}, stored: at50, truncatedAt: 45,
			want: lost(resumes(byCheckpoint, originA, 45, noEpoch), 0, 50, -1)},
		"truncated below the origin": {commits: commits{0: ourCommit(originA, 50)}, stored: at50, truncatedAt: 10,
			want: lost(resumes(byCheckpoint, sink.Origin{ID: "A", Offset: 10}, 10, noEpoch), 0, 50, -1)},
		"truncated above the checkpoint": {commits: commits{0: ourCommit(originA, 50)}, stored: at50, truncatedAt: 50,
			want: resumes(byCheckpoint, originA, 50, 3)},
		"another member's origin, past an end that was read earlier": {stored: knownTables(tableAt(sink.Origin{ID: "A", Offset: 120}, 120)),
			want: resumes(byCheckpointAlone, sink.Origin{ID: "A", Offset: 120}, 120, 3)},

		"retention up to the checkpoint": {commits: commits{0: ourCommit(originA, 50)}, stored: at50, logStart: 50,
			want: resumes(byCheckpoint, originA, 50, 3)},
		"retention past the checkpoint": {commits: commits{0: ourCommit(originA, 50)}, stored: at50, logStart: 60,
			want: lost(resumes(byCheckpoint, originA, 60, noEpoch), 0, 0, 50)},
		"retention past a reset to zero": {commits: commits{0: foreignCommit(0)}, stored: at50, logStart: 60,
			want: lost(resumes(byReset, sink.Origin{}, 60, noEpoch), 0, 0, 0)},
		"retention past a restored checkpoint": {commits: commits{0: ourCommit(originA, 70)}, stored: at50, logStart: 60,
			want: lost(resumes(byCheckpoint, originA, 60, noEpoch), 70, 0, 50)},
	} {
		t.Run(name, func(t *testing.T) {
			if c.truncatedAt == 0 {
				c.truncatedAt = notTruncated
			}
			got := newFacts(c.logStart, c.commits, c.stored).resolve(0, c.truncatedAt)
			if c.want.Origin.ID == "" && len(got.Origin.ID) > 1 {
				got.Origin.ID = ""
			}
			if got != c.want {
				t.Errorf("\n got %+v\nwant %+v", got, c.want)
			}
		})
	}
}

func TestNewGroupSavesOriginsForOtherMembers(t *testing.T) {
	ownsFirst := func(partition int32) bool { return partition == 0 }
	got := newFacts(0, nil, sink.Checkpoints{}).othersOrigins(ownsFirst)
	if len(got) != 1 || got[0].Partition != 1 || got[0].Offset != 90 {
		t.Errorf("a new group saves %+v, want partition 1 at 90", got)
	}
	if got := newFacts(0, map[int32]commit{1: foreignCommit(5)}, sink.Checkpoints{}).othersOrigins(ownsFirst); got != nil {
		t.Errorf("saves %+v over an operator's commit", got)
	}
	if got := newFacts(0, nil, knownTables()).othersOrigins(ownsFirst); got != nil {
		t.Errorf("saves %+v for an added partition", got)
	}
}

// A crash may come after the claim and before the commit, or after both.
func TestResolvingAgainKeepsThePosition(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		offset, origin := rapid.Int64Range(0, 100), rapid.SampledFrom([]sink.Origin{originA, originB})
		commits := rapid.SampledFrom([]map[int32]commit{
			nil, {0: foreignCommit(offset.Draw(t, "reset"))}, {0: ourCommit(origin.Draw(t, "origin"), offset.Draw(t, "commit"))},
		}).Draw(t, "commits")
		stored := sink.Checkpoints{Tables: make([]map[int32]sink.Checkpoint, rapid.IntRange(1, 3).Draw(t, "tables"))}
		for i := range stored.Tables {
			if rapid.Bool().Draw(t, "has a checkpoint") {
				stored.Tables[i], stored.Known = tableAt(origin.Draw(t, "origin"), offset.Draw(t, "checkpoint")), true
			}
		}
		f := newFacts(rapid.Int64Range(0, 90).Draw(t, "log start"), commits, stored)
		first := f.resolve(0, notTruncated)

		f.stored.Known, f.start = true, map[int32]int64{0: 100}
		for i := range f.stored.Tables {
			f.stored.Tables[i] = map[int32]sink.Checkpoint{0: first.Checkpoint}
		}
		if again := f.resolve(0, notTruncated); again.Offset != first.Offset {
			t.Fatalf("after the claim: %+v, then %+v", first, again)
		}
		f.commits = map[int32]commit{0: parseCommit(first.Position, formatMetadata(thisTopic, first.Checkpoint))}
		if again := f.resolve(0, notTruncated); again != (resolution{Checkpoint: first.Checkpoint, removed: -1}) {
			t.Fatalf("after the commit: %+v, then %+v", first, again)
		}
	})
}
