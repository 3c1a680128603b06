package consumer

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"oncesink/sink"
)

// awaitCaughtUp returns once the whole group has reached the ends of the logs, or ctx has ended.
func (m *member) awaitCaughtUp(ctx context.Context, logs []topicLog) {
	const glance, longestPause = 5 * time.Millisecond, 250 * time.Millisecond
	for pause := glance; len(logs) > 0 && sleep(ctx, pause); {
		if !m.ownPartitionsReached(logs) {
			pause = glance
			continue
		}
		pause = min(2*pause, longestPause)
		commitCtx, cancel := context.WithTimeout(ctx, handOverTimeout)
		_ = m.commit(commitCtx) // commitProgress tries again
		cancel()
		logs = slices.DeleteFunc(logs, func(log topicLog) bool {
			reached, err := m.groupReached(ctx, log)
			if err != nil {
				m.log.Debug("could not tell whether the group has caught up", zap.Error(err))
			}
			return reached
		})
	}
}

func (m *member) ownPartitionsReached(logs []topicLog) bool {
	reached := true
	for _, t := range m.allTopics() {
		if at := slices.IndexFunc(logs, func(log topicLog) bool { return log.name == t.name }); at >= 0 {
			t.each(func(p *partition, state cursorState) {
				reached = reached && p.cursor != nil && (state.stored.Offset >= logs[at].partitions[p.id].end || t.log.id != logs[at].id)
			})
		}
	}
	return reached
}

// groupReached needs the word of both servers: after a restore Kafka's commits
// are ahead of the rows, and after a reset the checkpoints are ahead of the commits.
func (m *member) groupReached(ctx context.Context, log topicLog) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()
	commits, err := readCommits(ctx, m.client, m.cfg.Kafka.Group, log.name)
	if err != nil {
		return false, err
	}
	for _, c := range commits {
		if c.ours && c.topicID != log.id {
			// One of the two is an earlier topic of this name, which has no end to reach.
			if log, err = readWholeLog(ctx, m.client, log.name); err != nil {
				return false, err
			}
			break
		}
	}
	stored, err := m.db.Checkpoints(ctx, m.stream(log), currentTables(m.routesOf(log.name)))
	if err != nil {
		return false, err
	}
	positions := map[int32]sink.Position{}
	for id, r := range log.partitions {
		c := commits[id]
		positions[id] = c.Position
		behind := func(table map[int32]sink.Checkpoint) bool {
			return table[id].Origin.ID != c.origin.ID || table[id].Offset < r.end
		}
		if !c.ours || c.Offset < r.end || slices.ContainsFunc(stored.Tables, behind) {
			return false, nil
		}
	}
	// A position in a log that was truncated is past the end, and yet behind.
	truncated, err := log.truncations(ctx, m.client, positions)
	return err == nil && len(truncated) == 0, err
}
