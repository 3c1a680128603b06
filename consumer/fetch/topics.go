package fetch

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/internal/hold"
	"oncesink/internal/kafka"
)

// HasPatterns reports whether any route has a topic_pattern.
func HasPatterns(routes []config.Route) bool {
	return slices.ContainsFunc(routes, func(r config.Route) bool { return r.TopicPattern != nil })
}

// ListTopics returns the routes' topics that exist, and the named ones that do not.
func ListTopics(ctx context.Context, client *kgo.Client, routes []config.Route) (existing, missing []string, err error) {
	var named, asked []string
	for _, r := range routes {
		if r.TopicPattern == nil && !slices.Contains(named, r.Topic) {
			named = append(named, r.Topic)
		}
	}
	if err := refuseDenied(ctx, client, named); err != nil {
		return nil, nil, hold.Blame(hold.Kafka, err)
	}
	if !HasPatterns(routes) {
		asked = named
	}
	details, err := kadm.NewClient(client).ListTopics(ctx, asked...)
	if err != nil {
		return nil, nil, hold.Blame(hold.Kafka, kafka.Explain(err))
	}
	for _, name := range details.Names() {
		if details.Has(name) && slices.ContainsFunc(routes, func(r config.Route) bool { return r.Matches(name) }) {
			existing = append(existing, name)
		}
	}
	return existing, slices.DeleteFunc(named, func(name string) bool { return slices.Contains(existing, name) }), nil
}

// refuseDenied names the topics that the user may not describe. A listing of
// all topics would pass them off as missing.
func refuseDenied(ctx context.Context, client *kgo.Client, names []string) error {
	if len(names) == 0 {
		return nil
	}
	topics, err := DescribeTopics(ctx, client, names...)
	var denied []string
	for _, topic := range topics {
		if topic.ErrorCode == kerr.TopicAuthorizationFailed.Code && topic.Topic != nil {
			denied = append(denied, *topic.Topic)
		}
	}
	if len(denied) > 0 {
		return fmt.Errorf("topic %s: %w", strings.Join(denied, ", "), kafka.Explain(kerr.TopicAuthorizationFailed))
	}
	return kafka.Explain(err)
}
