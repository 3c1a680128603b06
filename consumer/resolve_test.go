package consumer

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"oncesink/consumer/fetch"
	"oncesink/internal/kafka"
	"oncesink/internal/position"
	"oncesink/sink"
)

var (
	thisTopic, earlierTopic = [16]byte{1}, [16]byte{2}
	originA                 = position.Origin{ID: "A", Offset: 20}
	originB                 = position.Origin{ID: "B", Offset: 40}
)

func ourCommit(origin position.Origin, offset int64) kafka.Commit {
	return kafka.Commit{Position: position.Position{Offset: offset, Epoch: 3}, Ours: true, Origin: origin, TopicID: thisTopic}
}

func foreignCommit(offset int64) kafka.Commit {
	return kafka.Commit{Position: position.Position{Offset: offset, Epoch: 3}}
}

// tableAt is a table whose partition 0 has a checkpoint.
func tableAt(origin position.Origin, offset int64) map[int32]position.Checkpoint {
	return map[int32]position.Checkpoint{0: {Origin: origin, Position: position.Position{Offset: offset, Epoch: 3}}}
}

// knownTables has the tables' checkpoints written in the order given.
func knownTables(tables ...map[int32]position.Checkpoint) sink.Checkpoints {
	stored := sink.Checkpoints{Latest: map[int32]position.Checkpoint{}, Known: true}
	for _, table := range tables {
		stored.Tables = append(stored.Tables, sink.TableCheckpoints{OID: 1, Partitions: table})
		maps.Copy(stored.Latest, table)
	}
	return stored
}

// outcome is a resolution for all tables, by its lowest position.
type outcome struct {
	position.Checkpoint
	basis                                basis
	lostByPostgres, lostByKafka, ignored int64
}

func resolveAll(f facts, truncatedAt int64) outcome {
	r := f.resolve(0, []int{0, 1, 2}[:len(f.stored.Tables)], truncatedAt)
	return outcome{r.checkpointAt(r.lowest), r.basis, r.lostByPostgres, r.lostByKafka, r.ignored}
}

var (
	unknown = sink.Checkpoints{Tables: []sink.TableCheckpoints{{OID: 1}}}
	at50    = knownTables(tableAt(originA, 50))
)

type commits = map[int32]kafka.Commit

// newFacts has two partitions that hold offsets start to 100, where a new group begins at 90.
func newFacts(start int64, commits map[int32]kafka.Commit, stored sink.Checkpoints) facts {
	r := fetch.Extent{Start: start, End: 100, HighWatermark: 100}
	return facts{
		log:     fetch.Log{ID: thisTopic, Partitions: map[int32]fetch.Extent{0: r, 1: r}, Count: 2},
		stream:  position.Stream{TopicID: thisTopic},
		commits: commits, stored: stored, start: map[int32]int64{0: 90, 1: 90},
	}
}

func TestResolveFollowsTheDecisionTable(t *testing.T) {
	resumes := func(b basis, origin position.Origin, offset int64, epoch int32) outcome {
		return outcome{basis: b, Checkpoint: position.Checkpoint{Origin: origin, Position: position.Position{Offset: offset, Epoch: epoch}}}
	}
	// An origin with no id stands for a new one.
	begins := func(b basis, offset int64) outcome {
		return resumes(b, position.Origin{Offset: offset}, offset, position.NoEpoch)
	}
	lost := func(r outcome, byPostgres, byKafka, ignored int64) outcome {
		r.lostByPostgres, r.lostByKafka, r.ignored = byPostgres, byKafka, ignored
		return r
	}
	onEarlierTopic := ourCommit(originA, 50)
	onEarlierTopic.TopicID = earlierTopic

	for name, c := range map[string]struct {
		commits               commits
		stored                sink.Checkpoints
		logStart, truncatedAt int64
		want                  outcome
	}{
		"an earlier consumer's commit":      {commits: commits{0: foreignCommit(30)}, stored: unknown, want: begins(byOthersCommit, 30)},
		"another's commit below the origin": {commits: commits{0: foreignCommit(5)}, stored: at50, want: begins(byOthersCommit, 5)},
		"another's commit below the checkpoint": {commits: commits{0: foreignCommit(30)}, stored: at50,
			want: resumes(byOthersCommit, position.Origin{Offset: 20}, 30, position.NoEpoch)},
		"another's commit at the checkpoint": {commits: commits{0: foreignCommit(50)}, stored: at50, want: resumes(byCheckpointAlone, originA, 50, 3)},
		"another's commit past the checkpoint": {commits: commits{0: foreignCommit(80)}, stored: at50,
			want: lost(resumes(byCheckpointAlone, originA, 50, 3), 0, 0, 80)},
		"another's commit on an added partition": {commits: commits{0: foreignCommit(80)}, stored: knownTables(nil),
			want: lost(begins(byLogStart, 0), 0, 0, 80)},
		"another's commit, and a new table": {commits: commits{0: foreignCommit(50)}, stored: knownTables(tableAt(originA, 50), nil),
			want: lost(resumes(byCheckpointAlone, originA, 20, position.NoEpoch), 0, 0, 50)},

		"checkpoint at the commit":       {commits: commits{0: ourCommit(originA, 50)}, stored: at50, want: resumes(byCheckpoint, originA, 50, 3)},
		"checkpoint ahead of the commit": {commits: commits{0: ourCommit(originA, 30)}, stored: at50, want: resumes(byCheckpoint, originA, 50, 3)},
		"checkpoint behind the commit": {commits: commits{0: ourCommit(originA, 70)}, stored: at50,
			want: lost(resumes(byCheckpoint, originA, 50, 3), 70, 0, 0)},

		"no checkpoint": {commits: commits{0: ourCommit(originA, 70)}, stored: unknown,
			want: lost(resumes(byCheckpoint, originA, 20, position.NoEpoch), 70, 0, 0)},
		"restored to before a reset below the origin": {commits: commits{0: ourCommit(position.Origin{ID: "B", Offset: 5}, 70)}, stored: at50,
			want: lost(resumes(byCheckpoint, position.Origin{ID: "B", Offset: 5}, 5, position.NoEpoch), 70, 0, 0)},
		"restored to before a reset whose commit has only its own offset": {commits: commits{0: ourCommit(originB, 70)}, stored: at50,
			want: lost(resumes(byCheckpoint, position.Origin{ID: "B", Offset: 20}, 20, position.NoEpoch), 70, 0, 0)},

		"expired offsets":                 {stored: at50, want: resumes(byCheckpointAlone, originA, 50, 3)},
		"a new group":                     {stored: unknown, want: begins(byStartSetting, 90)},
		"a new group beside a reset":      {commits: commits{1: foreignCommit(5)}, stored: unknown, want: begins(byStartSetting, 90)},
		"an added partition":              {stored: knownTables(nil), logStart: 4, want: resumes(byLogStart, position.Origin{}, 4, position.NoEpoch)},
		"an added partition, and restore": {commits: commits{1: ourCommit(originA, 50)}, stored: unknown, want: begins(byLogStart, 0)},
		"a topic that was created again":  {commits: commits{0: onEarlierTopic}, stored: unknown, want: begins(byLogStart, 0)},

		"two tables, one ahead": {commits: commits{0: ourCommit(originA, 50)}, stored: knownTables(tableAt(originA, 60), tableAt(originA, 50)),
			want: resumes(byCheckpoint, originA, 50, 3)},
		"two tables, one new": {commits: commits{0: ourCommit(originA, 50)}, stored: knownTables(tableAt(originA, 50), nil),
			want: lost(resumes(byCheckpoint, originA, 20, position.NoEpoch), 50, 0, 0)},
		"two tables, one new, and expired offsets": {stored: knownTables(nil, tableAt(originA, 50)),
			want: resumes(byCheckpointAlone, originA, 20, position.NoEpoch)},

		"truncated below the checkpoint": {commits: commits{0: ourCommit(originA, 50)}, stored: at50, truncatedAt: 45,
			want: lost(resumes(byCheckpoint, originA, 45, position.NoEpoch), 0, 50, 0)},
		"truncated below the origin": {commits: commits{0: ourCommit(originA, 50)}, stored: at50, truncatedAt: 10,
			want: lost(resumes(byCheckpoint, position.Origin{ID: "A", Offset: 10}, 10, position.NoEpoch), 0, 50, 0)},
		"truncated above the checkpoint": {commits: commits{0: ourCommit(originA, 50)}, stored: at50, truncatedAt: 50,
			want: resumes(byCheckpoint, originA, 50, 3)},
		"another member's origin, past an end that was read earlier": {stored: knownTables(tableAt(position.Origin{ID: "A", Offset: 120}, 120)),
			want: resumes(byCheckpointAlone, position.Origin{ID: "A", Offset: 120}, 120, 3)},

		"retention up to the checkpoint": {commits: commits{0: ourCommit(originA, 50)}, stored: at50, logStart: 50,
			want: resumes(byCheckpoint, originA, 50, 3)},
		"retention past the checkpoint": {commits: commits{0: ourCommit(originA, 50)}, stored: at50, logStart: 60,
			want: resumes(byCheckpoint, originA, 60, position.NoEpoch)},
		"retention past a reset to zero": {commits: commits{0: foreignCommit(0)}, stored: at50, logStart: 60,
			want: resumes(byOthersCommit, position.Origin{Offset: 20}, 60, position.NoEpoch)},
		"retention past a restored checkpoint": {commits: commits{0: ourCommit(originA, 70)}, stored: at50, logStart: 60,
			want: lost(resumes(byCheckpoint, originA, 60, position.NoEpoch), 70, 0, 0)},
	} {
		t.Run(name, func(t *testing.T) {
			if c.truncatedAt == 0 {
				c.truncatedAt = notTruncated
			}
			got := resolveAll(newFacts(c.logStart, c.commits, c.stored), c.truncatedAt)
			if c.want.Origin.ID == "" && len(got.Origin.ID) > 1 {
				got.Origin.ID = ""
			}
			if got != c.want {
				t.Errorf("\n got %+v\nwant %+v", got, c.want)
			}
		})
	}
}

func TestOnlyWhatATableNeededIsLostToRetention(t *testing.T) {
	dropped := knownTables(nil, tableAt(originA, 70))
	dropped.Tables[0].Dropped = true
	reset := knownTables(tableAt(originB, 40))
	reset.Tables[0].Loaded = map[int32]position.Span{0: {From: 20, To: 55}}
	for name, c := range map[string]struct {
		commits commits
		stored  sink.Checkpoints
		want    []position.Span
	}{
		"past the checkpoint":           {commits{0: ourCommit(originA, 50)}, at50, []position.Span{{From: 50, To: 60}}},
		"below the checkpoint":          {commits{0: ourCommit(originA, 70)}, knownTables(tableAt(originA, 70)), nil},
		"a new group":                   {nil, unknown, nil},
		"an earlier consumer's commit":  {commits{0: foreignCommit(30)}, unknown, []position.Span{{From: 30, To: 60}}},
		"another's commit of zero":      {commits{0: foreignCommit(0)}, knownTables(tableAt(originA, 70)), nil},
		"read again after a reset":      {commits{0: ourCommit(originB, 40)}, reset, []position.Span{{From: 55, To: 60}}},
		"an added partition":            {nil, knownTables(nil), []position.Span{{From: 0, To: 60}}},
		"a new route":                   {commits{0: ourCommit(originA, 70)}, knownTables(nil, tableAt(originA, 70)), nil},
		"a table that was dropped":      {commits{0: ourCommit(originA, 70)}, dropped, []position.Span{{From: 20, To: 60}}},
		"restored to before the route":  {commits{0: ourCommit(originA, 80)}, knownTables(nil, tableAt(originA, 70)), []position.Span{{From: 20, To: 60}}},
		"restored to before the schema": {commits{0: ourCommit(originA, 80)}, unknown, []position.Span{{From: 20, To: 60}}},
		"restored to before a reset":    {commits{0: ourCommit(position.Origin{ID: "B", Offset: 5}, 80)}, at50, []position.Span{{From: 5, To: 20}, {From: 50, To: 60}}},
	} {
		if got := newFacts(60, c.commits, c.stored).removed(0, 0); !slices.Equal(got, c.want) {
			t.Errorf("%s: lost %v, want %v", name, got, c.want)
		}
	}
}

func TestEachTableResumesFromItsOwnCheckpoint(t *testing.T) {
	stored := knownTables(tableAt(originA, 50), tableAt(originA, 90), nil, nil)
	stored.Tables[3].OID = 0
	for name, c := range map[string]struct {
		commit kafka.Commit
		want   []int64
		saved  []int
	}{
		"our commit":                      {ourCommit(originA, 45), []int64{50, 90, 20, 45}, []int{0, 1, 0, 0}},
		"another's commit between tables": {foreignCommit(70), []int64{50, 90, 20, 20}, []int{0, 1, 0, 0}},
		"another's commit below both":     {foreignCommit(30), []int64{30, 30, 20, 20}, []int{1, 1, 0, 0}},
	} {
		f := newFacts(0, commits{0: c.commit}, stored)
		r, claim := f.resolve(0, []int{1}, notTruncated), sink.NewClaim(f.stream, stored)
		f.add(claim, r, []int{1})
		for table, want := range c.want {
			if r.tables[table].Offset != want || len(claim.Checkpoints[table]) != c.saved[table] {
				t.Errorf("%s: table %d is at %d, and is saved as %v", name, table, r.tables[table].Offset, claim.Checkpoints[table])
			}
		}
	}
}

func TestNewGroupSavesOriginsForOtherMembers(t *testing.T) {
	others := func(found commits, stored sink.Checkpoints) []position.Checkpoint {
		claim := sink.NewClaim(position.Stream{}, stored)
		newFacts(0, found, stored).addOthers(claim, []int32{0}, []int{0})
		return claim.Checkpoints[0]
	}
	for want, found := range map[int64]commits{90: nil, 5: {1: foreignCommit(5)}} {
		if got := others(found, unknown); len(got) != 1 || got[0].Partition != 1 || got[0].Offset != want {
			t.Errorf("a new group saves %+v, want partition 1 at %d", got, want)
		}
	}
	if got := others(nil, knownTables(nil)); got != nil {
		t.Errorf("saves %+v for an added partition", got)
	}
}

// A crash may come after the claim and before the commit, or after both.
func TestResolvingAgainKeepsThePosition(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		offset, origin := rapid.Int64Range(0, 100), rapid.SampledFrom([]position.Origin{originA, originB})
		commits := rapid.SampledFrom([]map[int32]kafka.Commit{
			nil, {0: foreignCommit(offset.Draw(t, "reset"))}, {0: ourCommit(origin.Draw(t, "origin"), offset.Draw(t, "commit"))},
		}).Draw(t, "commits")
		tables := make([]map[int32]position.Checkpoint, rapid.IntRange(1, 3).Draw(t, "tables"))
		for i := range tables {
			if rapid.Bool().Draw(t, "has a checkpoint") {
				tables[i] = tableAt(origin.Draw(t, "origin"), offset.Draw(t, "checkpoint"))
			}
		}
		stored := knownTables(tables...)
		stored.Known = len(stored.Latest) > 0
		f := newFacts(rapid.Int64Range(0, 90).Draw(t, "log start"), commits, stored)
		first := resolveAll(f, notTruncated)

		f.start = map[int32]int64{0: 100}
		f.stored = knownTables(slices.Repeat([]map[int32]position.Checkpoint{{0: first.Checkpoint}}, len(tables))...)
		if again := resolveAll(f, notTruncated); again.Offset != first.Offset {
			t.Fatalf("after the claim: %+v, then %+v", first, again)
		}
		f.commits = map[int32]kafka.Commit{0: {Position: first.Position, Ours: true, Origin: first.Origin, TopicID: thisTopic}}
		if again := resolveAll(f, notTruncated); again != (outcome{Checkpoint: first.Checkpoint}) {
			t.Fatalf("after the commit: %+v, then %+v", first, again)
		}
	})
}
