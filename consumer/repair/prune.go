package repair

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/consumer/fetch"
	"oncesink/internal/kafka"
	"oncesink/sink"
	"oncesink/sink/catalog"
)

// PruneDeleted forgets the keys that were deleted from a table with keep: last at least olderThan ago, where
// Kafka and the dead letters hold nothing older than the delete. To know that, it reads the table's topics whole.
func (c *Repairer) PruneDeleted(ctx context.Context, table *catalog.Table, olderThan time.Duration, progress Progress) (int64, error) {
	prune, err := c.DB.BeginDeletedPrune(ctx, table, olderThan)
	if err != nil {
		return 0, err
	}
	feeding := []config.Route{table.Route}
	for _, topic := range prune.Topics {
		feeding = append(feeding, config.Route{Topic: topic})
	}
	listing, cancel := context.WithTimeout(ctx, kafka.Timeout)
	defer cancel()
	topics, _, err := fetch.ListTopics(listing, c.Client(), feeding)
	if err != nil {
		return 0, err
	}
	for _, topic := range slices.Compact(slices.Sorted(slices.Values(topics))) {
		if err := c.showTopic(ctx, prune, topic, progress); err != nil {
			return 0, err
		}
	}
	return prune.Run(ctx)
}

func (c *Repairer) showTopic(ctx context.Context, prune *sink.DeletedPrune, topic string, progress Progress) error {
	ranges, err := c.reader.Ranges(ctx, topic)
	if err != nil || len(ranges) == 0 {
		return err
	}
	stream, err := c.Stream(ctx, fetch.Log{Name: topic, ID: ranges[0].TopicID})
	if err != nil {
		return err
	}
	progress.Start("prune, reading "+topic, totalLen(ranges))
	return c.reader.Read(ctx, ranges, func(records []*kgo.Record) error {
		prune.Saw(stream, records...)
		progress.Add(int64(len(records)))
		return nil
	})
}
