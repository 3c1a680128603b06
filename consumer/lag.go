package consumer

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"oncesink/consumer/fetch"
	"oncesink/internal/kafka"
	"oncesink/internal/metrics"
	"oncesink/internal/wake"
)

// lagEvery is how often the brokers are asked where the logs end.
const lagEvery = 3 * time.Second

// logEnd is where a partition's log ended at one time.
type logEnd struct {
	end int64
	at  time.Time
}

// lagMeter follows one partition's lag. A record's timestamp is the producer's
// word, and unknown until the record is fetched, so the log's ends over time bound its wait: it
// came after those that end at or below it, and before those that end above.
type lagMeter struct {
	// passed is the last end that the position has reached, and ahead the first that it has not.
	passed, ahead, latest logEnd
	// committed stands in for the position until the partition is claimed.
	committed int64
}

func (l *lagMeter) around(position int64) (passed, ahead logEnd) {
	for _, s := range []logEnd{l.passed, l.ahead, l.latest} {
		switch {
		case s.at.IsZero():
		case s.end <= position && s.at.After(passed.at):
			passed = s
		case s.end > position && (ahead.at.IsZero() || s.at.Before(ahead.at)):
			ahead = s
		}
	}
	return passed, ahead
}

func (l *lagMeter) observe(position int64, s logEnd) {
	l.passed, l.ahead = l.around(position)
	l.latest = s
}

// measure returns the offsets that are not stored yet, and how long the first has waited.
func (l *lagMeter) measure(state fetch.CursorState, now time.Time) (records int64, age time.Duration) {
	position := state.Stored.Offset
	if records = max(state.LogEnd, l.latest.end) - position; records <= 0 {
		return 0, 0
	}
	arrived := now
	if state.Reached.Unix() > 0 && state.Reached.Before(now) {
		arrived = state.Reached
	}
	passed, ahead := l.around(position)
	if !ahead.at.IsZero() && arrived.After(ahead.at) {
		arrived = ahead.at
	}
	if arrived.Before(passed.at) {
		arrived = passed.at
	}
	return records, now.Sub(arrived)
}

// watchLag has a goroutine of its own because an outage of Postgres stops the
// fetches and occupies the topics' loops, just when the lag grows.
func (m *member) watchLag() {
	for wake.Sleep(m.ctx, lagEvery) {
		m.pollLogEnds()
	}
}

func (m *member) pollLogEnds() {
	var names []string
	var topics []*topic
	for _, t := range m.allTopics() {
		if t.ownsAny() {
			names, topics = append(names, t.name), append(topics, t)
		}
	}
	if len(topics) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(m.ctx, kafka.Timeout)
	defer cancel()
	asked := time.Now()
	// Partitions with no answer keep their last end; the topic's loop reports the outage.
	ends, _ := kadm.NewClient(m.client).ListCommittedOffsets(ctx, names...)
	for _, t := range topics {
		commits := t.committedPositions(ctx)
		t.each(func(p *partition) {
			state := p.progress()
			if !p.claimed() {
				committed, known := commits[p.id]
				if !known {
					return
				}
				p.lag.committed, state.Stored.Offset = committed, committed
			}
			if end, ok := ends.Lookup(t.name, p.id); ok && end.Err == nil && end.Offset >= 0 {
				p.lag.observe(state.Stored.Offset, logEnd{end.Offset, asked})
			}
		})
	}
}

// committedPositions returns Kafka's view of the positions, if a partition is still without its checkpoint.
func (t *topic) committedPositions(ctx context.Context) map[int32]int64 {
	m := t.member
	unresolved := false
	t.each(func(p *partition) { unresolved = unresolved || !p.claimed() })
	if !unresolved {
		return nil
	}
	log, err := fetch.ReadLog(ctx, m.client, t.name)
	if err != nil {
		return nil
	}
	commits, err := kafka.ReadCommits(ctx, m.client, m.Config.Kafka.Group, t.name)
	if err != nil {
		return nil
	}
	positions, err := log.StartOffsets(ctx, m.client, m.Config.Kafka.Start)
	if err != nil {
		return nil
	}
	for id, c := range commits {
		positions[id] = c.Offset
	}
	return positions
}

// lags measures the owned partitions whose position is known.
func (m *member) lags() (lags []metrics.Lag) {
	now := time.Now()
	for _, t := range m.allTopics() {
		t.each(func(p *partition) {
			state := p.progress()
			if !p.claimed() {
				if p.lag.latest.at.IsZero() {
					return
				}
				state.Stored.Offset = p.lag.committed
			}
			records, age := p.lag.measure(state, now)
			lags = append(lags, metrics.Lag{Topic: t.name, Partition: p.id, Records: records, Age: age})
		})
	}
	return lags
}
