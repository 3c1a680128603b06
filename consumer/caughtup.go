package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"oncesink/internal/position"
	"oncesink/sink"
)

// Summary is what a run that was to end by itself did, and what it left behind.
type Summary struct {
	// Routes counts this member's records.
	Routes []RouteCounts
	// DeadLetters counts those that the routes have in Postgres, from any run.
	DeadLetters int64
	// Losses are those of the routes that no operator has acknowledged.
	Losses []sink.Loss
}

// CatchUp is Run until the whole group has stored and committed the end offsets that it saw at its start.
// It waits out an outage. It fails, after loading what it can, where a hold needs a person, a pattern matches
// no topic, or records were lost; and with ctx's cause if that ends first. It always returns a summary.
func (c *Consumer) CatchUp(ctx context.Context) (Summary, error) {
	var goal goal
	err := c.run(ctx, &goal)
	if ctx.Err() != nil && !goal.reached {
		err = errors.Join(context.Cause(ctx), c.Ready())
	}
	summary := Summary{Routes: c.countsByRoute(), Losses: []sink.Loss{}}
	if !goal.reached {
		return summary, err
	}
	return summary, errors.Join(err, c.readLeftBehind(context.WithoutCancel(ctx), &summary))
}

func (c *Consumer) readLeftBehind(ctx context.Context, s *Summary) error {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Postgres.Timeout)
	defer cancel()
	sources, err := c.db.LetterSources(ctx, sink.LetterFilter{Routes: c.cfg.Routes})
	if err != nil {
		return err
	}
	for _, source := range sources {
		s.DeadLetters += source.Count
	}
	if s.Losses, err = c.db.Losses(ctx, c.cfg.Kafka.Group, c.cfg.Routes); err != nil {
		return err
	}
	if s.Losses = slices.DeleteFunc(s.Losses, sink.Loss.Acknowledged); len(s.Losses) > 0 {
		return errors.New("records left Kafka before they were loaded; `oncesink losses list` shows them, and `oncesink losses ack` accepts that")
	}
	return nil
}

// goal is the logs whose ends the group has yet to reach.
type goal struct {
	logs []topicLog
	// problems are why parts of it were given up.
	problems []error
	// reached is set once nothing else is left.
	reached bool
}

// setGoal reads where the topics end.
func (m *member) setGoal(ctx context.Context, g *goal, topics []string) error {
	for _, r := range m.cfg.Routes {
		if !slices.ContainsFunc(topics, r.Matches) {
			g.problems = append(g.problems, fmt.Errorf("route %s: no topic matches its topic_pattern, or Kafka hides those that do", r.Name))
		}
	}
	if len(topics) == 0 {
		return errors.Join(g.problems...)
	}
	for _, name := range topics {
		log, err := readWholeLog(ctx, m.pipeline.client, name)
		if err != nil {
			return err
		}
		g.logs = append(g.logs, log)
	}
	return nil
}

// pursue returns once the goal is reached or cannot be, or ctx has ended.
func (m *member) pursue(ctx context.Context, g *goal) error {
	const glance, longestPause = 5 * time.Millisecond, 250 * time.Millisecond
	nextReview := time.Now().Add(inspectEvery)
	for pause := glance; len(g.logs) > 0; {
		if !sleep(ctx, pause) {
			return ctx.Err()
		}
		if time.Now().After(nextReview) {
			if err := m.review(ctx, g); err != nil {
				return err
			}
			nextReview = time.Now().Add(inspectEvery)
		}
		if !m.ownPartitionsReached(g.logs) {
			pause = glance
			continue
		}
		pause = min(2*pause, longestPause)
		commitCtx, cancel := context.WithTimeout(ctx, handOverTimeout)
		_ = m.commit(commitCtx) // commitProgress tries again
		cancel()
		g.logs = slices.DeleteFunc(g.logs, func(log topicLog) bool {
			reached, err := m.groupReached(ctx, log)
			if err != nil {
				m.log.Debug("could not tell whether the group has caught up", zap.Error(err))
			}
			return reached
		})
	}
	g.reached = true
	return errors.Join(g.problems...)
}

// review gives up what waiting cannot reach: a topic whose hold needs a person, and the end of a log that has lost it.
func (m *member) review(ctx context.Context, g *goal) error {
	for _, subject := range []string{groupSubject, commitSubject} {
		if err := m.holds.needingPerson(subject); err != nil {
			return err
		}
	}
	g.logs = slices.DeleteFunc(g.logs, func(log topicLog) bool {
		err := m.holds.needingPerson(topicSubject(log.name))
		if err != nil {
			g.problems = append(g.problems, fmt.Errorf("topic %s was not loaded to its end: %w", log.name, err))
		}
		return err != nil
	})
	for i, log := range g.logs {
		now, err := readWholeLog(ctx, m.client, log.name)
		if err != nil {
			continue // the topic's loop reports it
		}
		if recreated(log.id, now.id) {
			g.logs[i] = now
			continue
		}
		for id, r := range log.partitions {
			r.end = min(r.end, now.partitions[id].highWatermark)
			log.partitions[id] = r
		}
	}
	return nil
}

func (m *member) ownPartitionsReached(logs []topicLog) bool {
	reached := true
	for _, t := range m.allTopics() {
		if at := slices.IndexFunc(logs, func(log topicLog) bool { return log.name == t.name }); at >= 0 {
			t.each(func(p *partition, state cursorState) {
				reached = reached && p.cursor != nil && state.stored.Offset >= logs[at].partitions[p.id].end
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
	stream, err := m.stream(ctx, log)
	if err != nil {
		return false, err
	}
	stored, err := m.db.Checkpoints(ctx, stream, currentTables(m.routesOf(log.name)))
	if err != nil {
		return false, err
	}
	positions := map[int32]position.Position{}
	for id, r := range log.partitions {
		c := commits[id]
		positions[id] = c.Position
		behind := func(table map[int32]position.Checkpoint) bool {
			return table[id].Origin.ID != c.origin.ID || table[id].Offset < r.end
		}
		if !c.ours || c.topicID != stream.TopicID || c.Offset < r.end || slices.ContainsFunc(stored.Tables, behind) {
			return false, nil
		}
	}
	// A position in a log that was truncated is past the end, and yet behind.
	truncated, err := log.truncations(ctx, m.client, positions)
	return err == nil && len(truncated) == 0, err
}
