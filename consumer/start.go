package consumer

import (
	"context"
	"slices"

	"oncesink/config"
)

// recallFirstTopics learns which topics each route had when the group first ran
// it. Kafka does not say when a topic was created, so Postgres keeps the list.
func (m *member) recallFirstTopics(ctx context.Context) error {
	if !m.cfg.Kafka.Start.Latest {
		return nil
	}
	m.firstTopics = map[*route][]string{}
	for _, r := range m.routes {
		source := r.cfg.Topic
		if r.cfg.TopicPattern != nil {
			source = r.cfg.TopicPattern.String()
		}
		now := slices.DeleteFunc(slices.Clone(m.startTopics), func(name string) bool { return !r.cfg.Matches(name) })
		var err error
		if m.firstTopics[r], err = m.db.FirstTopics(ctx, m.cfg.Kafka.Group, source, now); err != nil {
			return err
		}
	}
	return nil
}

// start is where the group begins if it has never read the topic. All of a
// topic that appeared after its route first ran is later than "latest".
func (t *topic) start() config.Start {
	start := t.member.cfg.Kafka.Start
	appeared := func(r *route) bool { return !slices.Contains(t.member.firstTopics[r], t.name) }
	if start.Latest && slices.ContainsFunc(t.routes, appeared) {
		return config.Start{}
	}
	return start
}
