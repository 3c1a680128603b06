package status

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"oncesink/config"
	"oncesink/consumer/fetch"
	"oncesink/internal/kafka"
)

// kafkaView is what the brokers could tell.
type kafkaView struct {
	logs    map[place]fetch.Range
	owners  map[place]*Member
	commits kadm.OffsetResponses
}

func (o *Observer) readKafka(ctx context.Context, view *kafkaView, group *Group) error {
	if err := o.reader.Ping(ctx); err != nil {
		return err
	}
	topics, missing, err := o.reader.Topics(ctx)
	problems := []error{err}
	for _, name := range missing {
		problems = append(problems, fmt.Errorf("there is no topic %s", name))
	}
	view.logs, view.owners = map[place]fetch.Range{}, map[place]*Member{}
	for _, topic := range topics {
		ranges, err := o.reader.Ranges(ctx, topic)
		problems = append(problems, err)
		for _, r := range ranges {
			view.logs[place{topic, r.Partition}] = r
		}
	}
	if err = view.describe(ctx, o.reader.Client(), group); err == nil {
		view.commits, err = kadm.NewClient(o.reader.Client()).FetchOffsets(ctx, group.Name)
	}
	if !errors.Is(err, kerr.GroupIDNotFound) {
		problems = append(problems, kafka.Explain(err))
	}
	return errors.Join(problems...)
}

// describe asks in both protocols: a group answers only to that of its members, whatever this configuration says.
func (v *kafkaView) describe(ctx context.Context, client *kgo.Client, group *Group) error {
	// kadm drops the topic ids, by which this protocol assigns.
	req := kmsg.NewPtrConsumerGroupDescribeRequest()
	req.Groups = []string{group.Name}
	if answer, err := req.RequestWith(ctx, client); err == nil && len(answer.Groups) == 1 && answer.Groups[0].ErrorCode == 0 {
		g := answer.Groups[0]
		group.State, group.Protocol, group.Members = g.State, config.ProtocolConsumer, len(g.Members)
		names := map[[16]byte]string{}
		for _, log := range v.logs {
			names[log.TopicID] = log.Topic
		}
		for _, m := range g.Members {
			for _, topic := range m.Assignment.TopicPartitions {
				v.assign(&Member{m.MemberID, m.InstanceID, m.ClientHost}, names[topic.TopicID], topic.Partitions)
			}
		}
		return nil
	}
	classic, err := kadm.NewClient(client).DescribeGroups(ctx, group.Name)
	g := classic[group.Name]
	if err == nil {
		err = g.Err
	}
	if errors.Is(err, kerr.GroupIDNotFound) || g.State == "Dead" {
		group.State = "Absent"
		return nil
	}
	if err != nil {
		return err
	}
	group.State, group.Protocol, group.Members = g.State, config.ProtocolClassic, len(g.Members)
	for _, m := range g.Members {
		if assigned, ok := m.Assigned.AsConsumer(); ok {
			for _, topic := range assigned.Topics {
				v.assign(&Member{m.MemberID, m.InstanceID, m.ClientHost}, topic.Topic, topic.Partitions)
			}
		}
	}
	return nil
}

func (v *kafkaView) assign(owner *Member, topic string, partitions []int32) {
	for _, partition := range partitions {
		v.owners[place{topic, partition}] = owner
	}
}

// waitingRecord is the first record at or after an offset.
type waitingRecord struct {
	from      int64
	timestamp time.Time
}

// ageLags reads the first record of each range. Compaction and transactions
// leave offsets with none, so it looks further and further.
func (o *Observer) ageLags(ctx context.Context, s *Status, behind []fetch.Range) error {
	starts := map[place]int64{}
	for _, r := range behind {
		starts[place{r.Topic, r.Partition}] = r.From
	}
	known := func(p place) bool {
		w, ok := o.waiting[p]
		return ok && w.from == starts[p]
	}
	for width := int64(8); len(behind) > 0; width *= 32 {
		behind = slices.DeleteFunc(behind, func(r fetch.Range) bool { return r.Len() == 0 || known(place{r.Topic, r.Partition}) })
		windows := slices.Clone(behind)
		for i := range windows {
			windows[i].To = min(windows[i].To, windows[i].From+width)
			behind[i].From = windows[i].To
		}
		err := o.reader.Read(ctx, windows, func(records []*kgo.Record) error {
			for _, r := range records {
				if p := (place{r.Topic, r.Partition}); !known(p) {
					o.waiting[p] = waitingRecord{starts[p], r.Timestamp}
				}
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("read the oldest waiting records: %w", kafka.Explain(err))
		}
	}
	for i := range s.Partitions {
		p := place{s.Partitions[i].Topic, s.Partitions[i].Partition}
		switch _, lags := starts[p]; {
		case !lags:
		case !known(p):
			s.Partitions[i].LagSeconds = new(0.0)
		case o.waiting[p].timestamp.UnixMilli() >= 0: // Kafka allows a record with no time
			s.Partitions[i].LagSeconds = new(max(s.Time.Sub(o.waiting[p].timestamp), 0).Round(time.Millisecond).Seconds())
		}
	}
	return nil
}
