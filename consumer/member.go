package consumer

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"oncesink/config"
	"oncesink/consumer/fetch"
	"oncesink/consumer/route"
	"oncesink/internal/hold"
	"oncesink/internal/kafka"
	"oncesink/internal/position"
	"oncesink/internal/wake"
	"oncesink/sink"
)

const (
	// handOverTimeout is how long a rebalance waits for batches, and then for
	// their commit. The checkpoint makes both a courtesy to the next owner.
	handOverTimeout = 2 * time.Second
)

// member is this process's part in the group. Its client joins and commits, and never fetches.
type member struct {
	*Consumer
	*route.Set
	client *kgo.Client
	// closeClient cuts the client's requests short.
	closeClient context.CancelFunc
	pipeline    *fetch.Pipeline
	// startTopics are the topics that existed when the member started.
	startTopics []string
	// subscriptions are those that the group has had. Only start: latest needs them.
	subscriptions []sink.Subscription
	// topicIDs holds the latest id of each topic, by name.
	topicIDs sync.Map

	// ctx ends the goroutines in running.
	ctx      context.Context
	running  sync.WaitGroup
	advanced wake.Signal

	mu     sync.Mutex
	topics map[string]*topic
	// committing keeps commits in the order of the positions that they carry.
	committing sync.Mutex
}

func (c *Consumer) runMember(ctx context.Context, g *goal) error {
	p, err := fetch.Start(ctx, c.set.Config, c.set.Connection, c.watchdog)
	if err != nil {
		return err
	}
	loopCtx, stopLoops := context.WithCancel(ctx)
	defer stopLoops()
	m := &member{Consumer: c, Set: c.set, pipeline: p, ctx: loopCtx, advanced: wake.NewSignal(), topics: map[string]*topic{}}
	if err := m.join(ctx, g); err != nil {
		p.Drain()
		return err
	}
	c.member.Store(m)
	c.holds.await("")
	m.running.Go(m.watchGroup)
	m.running.Go(m.watchLag)
	m.running.Go(m.watchTopics)
	m.running.Go(m.watchDeletions)
	m.running.Go(func() { m.healer.Run(loopCtx) })
	m.running.Go(m.commitProgress)
	m.running.Go(m.reportProgress)
	m.running.Go(m.warnOfUnmatched)

	if g != nil {
		err = m.pursue(ctx, g)
	} else {
		<-ctx.Done()
	}

	m.mu.Lock()
	stopLoops() // under the lock, so that no assignment starts a goroutine after this
	m.mu.Unlock()
	p.Drain()
	m.running.Wait()
	m.leave(context.WithoutCancel(ctx))
	if g != nil && g.reached {
		// A table that was given up fails its retries too.
		err = cmp.Or(err, route.Starting(nil).Step(ctx, m.healer.Finish))
	}
	return err
}

// join checks the connection and joins the group. It first sets the goal, if there is to be one.
func (m *member) join(ctx context.Context, g *goal) (err error) {
	ctx, cancel := context.WithTimeout(ctx, route.StartPatience)
	defer cancel()
	probe := m.pipeline.Client
	if err := kafka.Ping(ctx, probe); err != nil {
		return hold.Blame(hold.Kafka, err)
	}
	var missing []string
	if m.startTopics, missing, err = fetch.ListTopics(ctx, probe, m.Config.Routes); err != nil {
		return err
	}
	if err := m.startStep(ctx, m.subscribe); err != nil {
		return err
	}
	if g != nil {
		if err := m.setGoal(ctx, g, slices.Concat(m.startTopics, missing)); err != nil {
			return err
		}
	}
	for _, name := range missing {
		m.Log.Warn("the topic does not exist; waiting for it", zap.String("topic", name))
	}

	m.mu.Lock() // the callbacks wait here for the client to be in place
	defer m.mu.Unlock()
	// The client must outlive the signal, or the last commit would be cancelled.
	clientCtx, closeClient := context.WithCancel(context.WithoutCancel(ctx))
	m.closeClient = closeClient
	if m.client, err = kgo.NewClient(append(m.groupOptions(), kgo.WithContext(clientCtx))...); err != nil {
		return err
	}
	m.Log.Info("joining the group", zap.String("group", m.Config.Kafka.Group), zap.Strings("topics", m.startTopics))
	return nil
}

func (m *member) groupOptions() []kgo.Opt {
	cfg := m.Config.Kafka
	opts := slices.Concat(m.Connection, []kgo.Opt{
		kgo.ConsumerGroup(cfg.Group),
		kgo.Balancers(kgo.CooperativeStickyBalancer()),
		kgo.SessionTimeout(cfg.SessionTimeout),
		kgo.HeartbeatInterval(min(time.Second, cfg.SessionTimeout/3)),
		kgo.DisableAutoCommit(),
		// New partitions and topics are found this soon.
		kgo.MetadataMaxAge(5 * time.Second),
		kgo.MetadataMinAge(250 * time.Millisecond),
		kgo.OnPartitionsAssigned(m.assigned),
		kgo.OnPartitionsRevoked(m.revoked),
		kgo.OnPartitionsLost(m.lost),
		kgo.AdjustFetchOffsetsFn(func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			return map[string]map[int32]kgo.Offset{}, nil
		}),
	})
	if cfg.Protocol == config.ProtocolConsumer {
		opts = append(opts, kgo.ServerSideBalancer())
	}
	if cfg.InstanceID != "" {
		opts = append(opts, kgo.InstanceID(cfg.InstanceID))
	}
	patterns := fetch.HasPatterns(m.Config.Routes)
	if patterns {
		opts = append(opts, kgo.ConsumeRegex())
	}
	var topics []string
	for _, r := range m.Config.Routes {
		switch {
		case r.TopicPattern != nil:
			topics = append(topics, r.TopicPattern.String())
		case patterns:
			topics = append(topics, "^"+regexp.QuoteMeta(r.Topic)+"$")
		default:
			topics = append(topics, r.Topic)
		}
	}
	return append(opts, kgo.ConsumeTopics(topics...))
}

// watchGroup reports the group's errors, which the client hands out through polls.
func (m *member) watchGroup() {
	for m.ctx.Err() == nil {
		m.client.PollFetches(m.ctx).EachError(func(topic string, _ int32, err error) {
			if _, ofGroup := errors.AsType[*kgo.ErrGroupSession](err); ofGroup {
				m.holds.set(groupSubject, hold.Kafka, kafka.Explain(err))
			} else if m.ctx.Err() == nil {
				m.Log.Warn("Kafka reports an error", zap.String("topic", topic), zap.Error(kafka.Explain(err)))
			}
		})
	}
}

// watchTopics notices a topic that was created again even if this member owns none of it.
func (m *member) watchTopics() {
	// The client lists a pattern's topics only once it has found them.
	for names := m.startTopics; m.ctx.Err() == nil; names = m.client.GetConsumeTopics() {
		if len(names) > 0 {
			topics, _ := fetch.DescribeTopics(m.ctx, m.client, names...) // each topic's own loop reports an outage
			for _, topic := range topics {
				if topic.ErrorCode == 0 && topic.Topic != nil {
					m.sawTopic(*topic.Topic, topic.TopicID)
				}
			}
		}
		wake.Sleep(m.ctx, inspectEvery)
	}
}

// sawTopic subscribes again to a topic whose id has changed. Until then the client
// keeps the old one's partitions, and may be assigned none of the new.
func (m *member) sawTopic(name string, id [16]byte) {
	if id == position.NoTopicID {
		return
	}
	if before, known := m.topicIDs.Swap(name, id); known && before != id {
		m.Log.Warn("the topic was deleted and created again; reading the new one from its start", zap.String("topic", name))
		m.client.PurgeTopicsFromConsuming(name)
		m.client.AddConsumeTopics(name)
	}
}

func (m *member) assigned(_ context.Context, _ *kgo.Client, added map[string][]int32) {
	m.holds.set(groupSubject, hold.Kafka, nil)
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, ids := range added {
		if len(ids) == 0 || m.ctx.Err() != nil {
			continue
		}
		m.Log.Info("assigned", zap.String("topic", name), zap.Int32s("partitions", ids))
		t := m.topics[name]
		if t == nil {
			m.startTopicSeries(name)
			t = newTopic(m, name)
			m.topics[name] = t
		}
		t.add(ids)
	}
}

func (m *member) revoked(ctx context.Context, _ *kgo.Client, taken map[string][]int32) {
	var cursors []*fetch.Cursor
	m.eachTopicOf(taken, func(t *topic, ids []int32) { cursors = append(cursors, t.release(ids)...) })
	if len(cursors) > 0 {
		waitCtx, cancel := context.WithTimeout(ctx, handOverTimeout)
		defer cancel()
		for _, c := range cursors {
			m.pipeline.AwaitBatches(waitCtx, c)
		}
		commitCtx, cancel := context.WithTimeout(ctx, handOverTimeout)
		defer cancel()
		if err := m.commit(commitCtx); err != nil {
			m.Log.Info("the last commit failed; the next owner starts from the checkpoint", zap.Error(err))
		}
	}
	m.eachTopicOf(taken, func(t *topic, ids []int32) {
		m.Log.Info("revoked", zap.String("topic", t.name), zap.Int32s("partitions", ids))
		t.remove(ids)
	})
}

func (m *member) lost(_ context.Context, _ *kgo.Client, taken map[string][]int32) {
	m.eachTopicOf(taken, func(t *topic, ids []int32) {
		m.Log.Warn("lost partitions to the group", zap.String("topic", t.name), zap.Int32s("partitions", ids))
		t.release(ids)
		t.remove(ids)
	})
}

func (m *member) eachTopicOf(partitions map[string][]int32, visit func(*topic, []int32)) {
	for _, t := range m.allTopics() {
		if ids := partitions[t.name]; len(ids) > 0 {
			visit(t, ids)
		}
	}
}

func (m *member) allTopics() []*topic {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.topics))
}

// leave makes the last commit and leaves the group, without waiting long for brokers that are away.
func (m *member) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 2*handOverTimeout)
	defer cancel()
	if err := m.commit(ctx); err != nil {
		m.Log.Warn("the last commit failed; the next start reads on from the checkpoint", zap.Error(err))
	}
	m.storeDeletions(ctx, m.missingTopics(ctx))
	if err := m.client.LeaveGroupContext(ctx); err != nil {
		m.Log.Warn("could not leave the group; its session will time out", zap.Error(err))
	}
	m.closeClient()
	m.client.Close()
	m.Log.Info("stopped", m.Totals().Fields()...)
}
