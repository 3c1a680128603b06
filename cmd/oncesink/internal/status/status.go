// Package status describes a group from outside it: owners, lag, checkpoints,
// dead letters and Redis. What a server that is down would have told is left out.
package status

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"oncesink/config"
	"oncesink/consumer/fetch"
	"oncesink/dedupe"
	"oncesink/internal/decode"
	"oncesink/sink"
	"oncesink/sink/admin"
)

// patience is how long each server has to answer all questions.
const patience = 10 * time.Second

// Status is the state of a group at one moment.
type Status struct {
	Time        time.Time           `json:"time"`
	Group       Group               `json:"group"`
	Partitions  []Partition         `json:"partitions"`
	DeadLetters []admin.ReasonCount `json:"dead_letters"`
	// Fields is empty unless Kafka and Postgres both answered.
	Fields []Fields `json:"fields"`
	// Losses are those that no operator has acknowledged.
	Losses []sink.Loss `json:"losses"`
	// Horizons says where the partitions of the tables end that can run out of them.
	Horizons []admin.Horizon `json:"table_partitions"`
	// Redis is nil where it is not configured, or gave no answer.
	Redis  *dedupe.Info `json:"redis"`
	Errors Errors       `json:"errors"`
}

// Errors says what kept each server from answering in full.
type Errors struct {
	Kafka    string `json:"kafka,omitempty"`
	Postgres string `json:"postgres,omitempty"`
	Redis    string `json:"redis,omitempty"`
}

// Group is the consumer group as its coordinator sees it.
type Group struct {
	Name     string          `json:"name"`
	State    string          `json:"state"`
	Protocol config.Protocol `json:"protocol"`
	Members  int             `json:"members"`
}

// Member is a process in the group.
type Member struct {
	ID         string  `json:"id"`
	InstanceID *string `json:"instance_id"`
	Host       string  `json:"host"`
}

// Partition is how far the group has come in a partition. What is unknown is nil.
type Partition struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Owner     *Member `json:"owner"`
	// Checkpoint is the lowest of those of the topic's tables.
	Checkpoint *int64 `json:"checkpoint"`
	Committed  *int64 `json:"committed"`
	End        *int64 `json:"end"`
	Lag        *int64 `json:"lag_records"`
	// LagSeconds is the age of the oldest record that has yet to be loaded.
	LagSeconds *float64 `json:"lag_seconds"`
}

type place struct {
	topic     string
	partition int32
}

// Observer holds the connections between readings. It writes nothing.
type Observer struct {
	cfg    *config.Config
	reader *fetch.Reader
	db     *sink.DB
	cache  *dedupe.Cache
	// waiting spares a stuck partition a fetch at every reading.
	waiting map[place]waitingRecord
	// fields holds each route's last sample.
	fields   map[string]Fields
	registry func() (*decode.Registry, error)
}

// NewObserver prepares the connections. It waits for no server.
func NewObserver(ctx context.Context, cfg *config.Config, log *zap.Logger) (o *Observer, err error) {
	o = &Observer{cfg: cfg, waiting: map[place]waitingRecord{}, fields: map[string]Fields{}}
	o.registry = sync.OnceValues(func() (*decode.Registry, error) { return decode.NewRegistry(cfg.Registry) })
	if o.db, err = sink.Open(ctx, cfg.Postgres); err != nil {
		return nil, err
	}
	if o.cache, err = dedupe.Open(cfg.Redis, zap.NewNop()); err == nil {
		o.reader, err = fetch.NewReader(cfg, log)
	}
	if err != nil {
		o.cache.Close()
		o.db.Close()
		return nil, err
	}
	return o, nil
}

// Close closes the connections.
func (o *Observer) Close() {
	o.reader.Close()
	o.cache.Close()
	o.db.Close()
}

// Read asks the servers side by side.
func (o *Observer) Read(ctx context.Context) *Status {
	s := &Status{Time: time.Now(), Group: Group{Name: o.cfg.Kafka.Group}, Partitions: []Partition{}, DeadLetters: []admin.ReasonCount{}}
	s.Losses, s.Horizons = []sink.Loss{}, []admin.Horizon{}
	var view kafkaView
	var asking sync.WaitGroup
	ask := func(problem *string, question func(context.Context) error) {
		asking.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			if err := question(ctx); err != nil {
				*problem = cmp.Or(*problem, err.Error())
			}
		})
	}
	ask(&s.Errors.Kafka, func(ctx context.Context) error { return o.readKafka(ctx, &view, &s.Group) })
	var topics []string
	ask(&s.Errors.Postgres, func(ctx context.Context) (err error) {
		topics, err = o.readPostgres(ctx, s)
		return err
	})
	ask(&s.Errors.Redis, func(ctx context.Context) error {
		info, err := o.cache.Info(ctx)
		if err == nil && o.cache != nil {
			s.Redis = &info
		}
		return err
	})
	asking.Wait()

	stored := map[place]int64{}
	ask(&s.Errors.Postgres, func(ctx context.Context) error { return o.readCheckpoints(ctx, topics, view, stored) })
	asking.Wait()
	behind := o.combine(s, view, stored)
	ask(&s.Errors.Kafka, func(ctx context.Context) error { return o.ageLags(ctx, s, behind) })
	asking.Wait()
	o.readFields(ctx, s, view)
	return s
}

// readPostgres returns the topics for which the group has checkpoints.
func (o *Observer) readPostgres(ctx context.Context, s *Status) (topics []string, err error) {
	if err := o.db.Ping(ctx); err != nil {
		return nil, err
	}
	s.DeadLetters, err = admin.DeadLetterReasons(ctx, o.db, admin.LetterFilter{Routes: o.cfg.Routes})
	if s.DeadLetters == nil {
		s.DeadLetters = []admin.ReasonCount{}
	}
	losses, failure := o.db.Losses(ctx, o.cfg.Kafka.Group, o.cfg.Routes)
	s.Losses, err = slices.DeleteFunc(losses, sink.Loss.Acknowledged), errors.Join(err, failure)
	for _, route := range o.cfg.Routes {
		// A table that is locked, or that the role may not read, is no failure of the server.
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		horizon, _ := admin.ReadHorizon(ctx, o.db, route.Table)
		cancel()
		if horizon != nil && !slices.ContainsFunc(s.Horizons, func(h admin.Horizon) bool { return h.Table == horizon.Table }) {
			s.Horizons = append(s.Horizons, *horizon)
		}
	}
	topics, failure = o.db.Topics(ctx, o.cfg.Kafka.Group)
	return topics, errors.Join(err, failure)
}

// readCheckpoints fills lowest for the topics. Where Kafka does not say which topic has the name now, it is the last that was read.
func (o *Observer) readCheckpoints(ctx context.Context, topics []string, view kafkaView, lowest map[place]int64) error {
	for _, topic := range topics {
		stream, err := o.db.Stream(ctx, o.cfg.Kafka.Group, topic, view.logs[place{topic, 0}].TopicID)
		if err != nil {
			return err
		}
		routes := slices.DeleteFunc(slices.Clone(o.cfg.Routes), func(r config.Route) bool { return !r.Matches(topic) })
		stored, err := o.db.Checkpoints(ctx, stream, routes)
		if err != nil {
			return err
		}
		for id := range stored.Latest {
			if checkpoint, found := stored.Lowest(id); found {
				lowest[place{topic, id}] = checkpoint.Offset
			}
		}
	}
	return nil
}

// combine lists the partitions that either server knows, and returns the ranges that have yet to be loaded.
func (o *Observer) combine(s *Status, view kafkaView, stored map[place]int64) (behind []fetch.Range) {
	partitions := map[place]*Partition{}
	at := func(p place) *Partition {
		if partitions[p] == nil {
			partitions[p] = &Partition{Topic: p.topic, Partition: p.partition, Owner: view.owners[p]}
		}
		return partitions[p]
	}
	for p, offset := range stored {
		at(p).Checkpoint = &offset
	}
	for p, log := range view.logs {
		partition := at(p)
		partition.End = new(log.To)
		if commit, ok := view.commits.Lookup(p.topic, p.partition); ok && commit.Err == nil && commit.At >= 0 {
			partition.Committed = &commit.At
		}
		if position := cmp.Or(partition.Checkpoint, partition.Committed); position != nil {
			log.From = max(log.From, *position)
		} else if o.cfg.Kafka.Start != (config.Start{}) {
			continue // where the group will start is not settled
		}
		if partition.Lag = new(log.Len()); log.Len() > 0 {
			behind = append(behind, log)
		} else {
			partition.LagSeconds = new(0.0)
		}
	}
	for _, partition := range partitions {
		s.Partitions = append(s.Partitions, *partition)
	}
	slices.SortFunc(s.Partitions, func(a, b Partition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return behind
}
