package consumer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"oncesink/config"
	"oncesink/consumer/fetch"
	"oncesink/consumer/route"
	"oncesink/internal/kafka"
	"oncesink/internal/wake"
	"oncesink/sink"
	"oncesink/sink/admin"
)

// Summary is what a run that was to end by itself did, and what it left behind.
type Summary struct {
	// Routes counts this member's records.
	Routes []route.Result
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
	summary := Summary{Routes: c.set.CountsByRoute(), Losses: []sink.Loss{}}
	if !goal.reached {
		return summary, err
	}
	return summary, errors.Join(err, c.readLeftBehind(context.WithoutCancel(ctx), &summary))
}

func (c *Consumer) readLeftBehind(ctx context.Context, s *Summary) error {
	ctx, cancel := context.WithTimeout(ctx, c.set.Config.Postgres.Timeout)
	defer cancel()
	sources, err := admin.LetterSources(ctx, c.set.DB, admin.LetterFilter{Routes: c.set.Config.Routes})
	if err != nil {
		return err
	}
	for _, source := range sources {
		s.DeadLetters += source.Count
	}
	if s.Losses, err = c.set.DB.Losses(ctx, c.set.Config.Kafka.Group, c.set.Config.Routes); err != nil {
		return err
	}
	if s.Losses = slices.DeleteFunc(s.Losses, sink.Loss.Acknowledged); len(s.Losses) > 0 {
		return errors.New("records left Kafka before they were loaded; `oncesink losses list` shows them, and `oncesink losses ack` accepts that")
	}
	return nil
}

// goal is the logs whose ends the group has yet to reach.
type goal struct {
	logs []goalLog
	// problems are why parts of it were given up.
	problems []error
	// reached is set once nothing else is left.
	reached bool
}

// goalLog is a topic's ends, and those of its tables that can still reach them.
type goalLog struct {
	fetch.Log
	tables []int
}

// setGoal reads where the topics end.
func (m *member) setGoal(ctx context.Context, g *goal, topics []string) error {
	for _, r := range m.Config.Routes {
		if !slices.ContainsFunc(topics, r.Matches) {
			g.problems = append(g.problems, fmt.Errorf("route %s: no topic matches its topic_pattern, or Kafka hides those that do", r.Name))
		}
	}
	if len(topics) == 0 {
		return errors.Join(g.problems...)
	}
	for _, name := range topics {
		log, err := fetch.ReadWholeLog(ctx, m.pipeline.Client, name)
		if err != nil {
			return err
		}
		g.logs = append(g.logs, goalLog{log, everyTable(m.Of(name))})
	}
	return nil
}

// pursue returns once the goal is reached or cannot be, or ctx has ended.
func (m *member) pursue(ctx context.Context, g *goal) error {
	const glance, longestPause = 5 * time.Millisecond, 250 * time.Millisecond
	nextReview := time.Now().Add(inspectEvery)
	for pause := glance; len(g.logs) > 0; {
		if !wake.Sleep(ctx, pause) {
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
		g.logs = slices.DeleteFunc(g.logs, func(log goalLog) bool {
			reached, err := m.groupReached(ctx, log)
			if err != nil {
				m.Log.Debug("could not tell whether the group has caught up", zap.Error(err))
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
	for _, t := range m.allTopics() {
		if at := slices.IndexFunc(g.logs, func(log goalLog) bool { return log.Name == t.name }); at >= 0 {
			g.problems = append(g.problems, t.giveUpRefused(&g.logs[at])...)
		}
	}
	g.logs = slices.DeleteFunc(g.logs, func(log goalLog) bool { return len(log.tables) == 0 })
	for i, log := range g.logs {
		now, err := fetch.ReadWholeLog(ctx, m.client, log.Name)
		if err != nil {
			continue // the topic's loop reports it
		}
		if fetch.Recreated(log.ID, now.ID) {
			g.logs[i].Log = now
			continue
		}
		for id, r := range log.Partitions {
			r.End = min(r.End, now.Partitions[id].HighWatermark)
			log.Partitions[id] = r
		}
	}
	return nil
}

// giveUpRefused takes the tables whose hold needs a person out of a goal, and returns why.
func (t *topic) giveUpRefused(log *goalLog) (problems []error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.readings {
		ofReading := func(table int) bool { return slices.Contains(r.tables, table) }
		if err := t.member.holds.needingPerson(r.subject()); err != nil && slices.ContainsFunc(log.tables, ofReading) {
			log.tables = slices.DeleteFunc(log.tables, ofReading)
			problems = append(problems, fmt.Errorf("%s was not loaded to its end: %w", r.subject(), err))
		}
	}
	return problems
}

func (m *member) ownPartitionsReached(logs []goalLog) bool {
	reached := true
	for _, t := range m.allTopics() {
		if at := slices.IndexFunc(logs, func(log goalLog) bool { return log.Name == t.name }); at >= 0 {
			t.each(func(p *partition) {
				for _, table := range logs[at].tables {
					reached = reached && p.claimed() && p.progressOf(table).Stored.Offset >= logs[at].Partitions[p.id].End
				}
			})
		}
	}
	return reached
}

// groupReached needs the word of both servers: after a restore Kafka's commits
// are ahead of the rows, and after a reset the checkpoints are ahead of the commits.
func (m *member) groupReached(ctx context.Context, log goalLog) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, kafka.Timeout)
	defer cancel()
	f, err := readFacts(ctx, m.Set, m.client, log.Log, config.Start{})
	if err != nil {
		return false, err
	}
	// The commits wait for a table that was given up.
	commitsFollow := len(log.tables) == len(f.stored.Tables)
	for id, extent := range log.Partitions {
		c, committed := f.commit(id)
		behind := func(table int) bool {
			checkpoint := f.stored.Tables[table].Partitions[id]
			return checkpoint.Origin.ID != c.Origin.ID || checkpoint.Offset < extent.End
		}
		if !committed || !c.Ours || commitsFollow && c.Offset < extent.End || slices.ContainsFunc(log.tables, behind) {
			return false, nil
		}
	}
	// A position in a log that was truncated is past the end, and yet behind.
	truncated, err := f.truncations(ctx, m.client, slices.Collect(maps.Keys(log.Partitions)), log.tables)
	return err == nil && len(truncated) == 0, err
}
