package consumer

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"oncesink/config"
	"oncesink/sink"
)

// subscribe learns which topics each route had when the group first ran it.
// Kafka does not say when a topic was created, so Postgres keeps the list.
func (m *member) subscribe(ctx context.Context) (err error) {
	if !m.Config.Kafka.Start.Latest {
		return nil
	}
	var now []sink.Subscription
	for _, r := range m.Config.Routes {
		s := sink.Subscription{Source: r.Topic}
		if r.TopicPattern != nil {
			s.Source = r.TopicPattern.String()
		}
		s.Topics = slices.DeleteFunc(slices.Clone(m.startTopics), func(name string) bool { return !r.Matches(name) })
		now = append(now, s)
	}
	m.subscriptions, err = m.DB.Subscribe(ctx, m.Config.Kafka.Group, now)
	return err
}

// start is where the group begins if it has never read the topic. All of a topic that appeared
// after the group first waited for it is later than "latest", also if the pattern has been edited since.
func (t *topic) start() config.Start {
	awaited := func(s sink.Subscription) bool { return covers(s.Source, t.name) && !slices.Contains(s.Topics, t.name) }
	if slices.ContainsFunc(t.member.subscriptions, awaited) {
		return config.Start{}
	}
	return t.member.Config.Kafka.Start
}

// covers reports whether a subscription's source takes a topic. Patterns are anchored, and no topic's name has a ^.
func covers(source, topic string) bool {
	if !strings.HasPrefix(source, "^") {
		return source == topic
	}
	matches, _ := regexp.MatchString(source, topic)
	return matches
}
