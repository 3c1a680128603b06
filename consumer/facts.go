package consumer

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/consumer/fetch"
	"oncesink/consumer/route"
	"oncesink/internal/kafka"
	"oncesink/internal/position"
)

// readFacts reads the checkpoints before the commits, and a claim holds only if they are
// still the same after. So a checkpoint that is behind its commit has really gone back,
// and a member that froze after it read a reset does not carry it out again.
func readFacts(ctx context.Context, c *route.Set, client *kgo.Client, log fetch.Log, start config.Start) (f facts, err error) {
	f.log = log
	if f.stream, err = c.Stream(ctx, log); err != nil {
		return f, err
	}
	if f.stored, err = c.Checkpoints(ctx, f.stream); err != nil {
		return f, err
	}
	if f.commits, err = kafka.ReadCommits(ctx, client, f.stream.Group, log.Name); err != nil || !f.newGroup() {
		return f, err
	}
	if err := log.Whole(); err != nil {
		return f, err
	}
	f.start, err = log.StartOffsets(ctx, client, start)
	return f, err
}

// truncations returns, by partition, the lowest offset from which the log may hold other records than one of the tables has read.
func (f facts) truncations(ctx context.Context, client *kgo.Client, partitions []int32, tables []int) (map[int32]int64, error) {
	lowest := map[int32]int64{}
	var asked map[int32]position.Position
	for _, table := range tables {
		positions := map[int32]position.Position{}
		for _, id := range partitions {
			positions[id] = f.choose(id).tables[table]
		}
		if maps.Equal(positions, asked) {
			continue
		}
		truncated, err := f.log.Truncations(ctx, client, positions)
		if err != nil {
			return nil, err
		}
		for id, at := range truncated {
			if known, found := lowest[id]; !found || at < known {
				lowest[id] = at
			}
		}
		asked = positions
	}
	return lowest, nil
}

// farBehind returns those of the tables that would keep the foremost waiting for more than splitDistance offsets.
func (f facts) farBehind(partitions []int32, tables []int) []int {
	reached := make([]int64, len(f.stored.Tables))
	for _, id := range partitions {
		for table, at := range f.choose(id).tables {
			if slices.Contains(tables, table) {
				reached[table] += max(at.Offset, f.log.Partitions[id].Start)
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(tables), func(table int) bool { return slices.Max(reached)-reached[table] <= splitDistance })
}
