package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"oncesink/test/testservers"
)

const (
	brokers      = 3
	offsetsTopic = "__consumer_offsets"
)

func startKafka(ctx context.Context, fake bool) (*testservers.Kafka, error) {
	session := strconv.FormatInt(sessionTimeout.Milliseconds(), 10)
	return testservers.StartKafka(ctx, testservers.KafkaOptions{Nodes: brokers, Apache: !fake, Properties: map[string]string{
		"group.consumer.session.timeout.ms":     session,
		"group.consumer.min.session.timeout.ms": session,
	}})
}

// killBroker ends once the broker has caught up, so that the next kill loses nothing.
func killBroker(ctx context.Context, s *stage, rng *rand.Rand) error {
	if err := pick(rng, s.kafka.Nodes).Restart(ctx); err != nil {
		return err
	}
	return persist(ctx, func(ctx context.Context) error {
		topics, err := s.admin.ListTopicsWithInternal(ctx)
		topics.EachPartition(func(p kadm.PartitionDetail) {
			if len(p.ISR) < brokers {
				err = fmt.Errorf("%s/%d is under-replicated", p.Topic, p.Partition)
			}
		})
		return err
	})
}

func moveLeaders(ctx context.Context, s *stage, rng *rand.Rand) error {
	if s.kafka.Fake != nil {
		s.kafka.Fake.ShufflePartitionLeaders()
		return nil
	}
	return passLeadership(ctx, s.admin, s.scenario.topic(pick(rng, routes)), rng)
}

func moveCoordinator(ctx context.Context, s *stage, rng *rand.Rand) error {
	if s.kafka.Fake != nil {
		s.kafka.Fake.RehashCoordinators()
		return nil
	}
	return passLeadership(ctx, s.admin, offsetsTopic, rng)
}

// passLeadership has each of a topic's partitions elect another of its replicas.
func passLeadership(ctx context.Context, admin *kadm.Client, topic string, rng *rand.Rand) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	details, err := admin.ListTopicsWithInternal(ctx, topic)
	if err != nil {
		return missed(err)
	}
	var order kadm.AlterPartitionAssignmentsReq
	var partitions kadm.TopicsSet
	step := 1 + rng.Int32N(brokers-1)
	for id, p := range details[topic].Partitions {
		next := (max(p.Leader, 0) + step) % brokers
		order.Assign(topic, id, []int32{next, (next + 1) % brokers, (next + 2) % brokers})
		partitions.Add(topic, id)
	}
	if _, err := admin.AlterPartitionAssignments(ctx, order); err != nil {
		return missed(err)
	}
	elected, err := admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, partitions)
	if err == nil && !slices.ContainsFunc(slices.Collect(maps.Values(elected[topic])), func(r kadm.ElectLeadersResult) bool { return r.Err == nil }) {
		err = errors.New("no leader changed")
	}
	return missed(err)
}
