package main

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"oncesink/test/testservers"
	"oncesink/test/workload"
)

const (
	// name is the topic's, the table's and the group's.
	name = "orders"
	// sentTable holds the distinct rows, put there without oncesink.
	sentTable = "sent"
)

// stage holds the binary and its servers.
type stage struct {
	build    *testservers.Build
	postgres *testservers.Postgres
	redis    *testservers.Redis
	kafka    *testservers.Kafka
	conn     *pgx.Conn
	closers  testservers.Closers
}

func (s *stage) open(ctx context.Context, stream workload.Stream) (err error) {
	if s.build, err = testservers.BuildBinary(ctx); err != nil {
		return err
	}
	s.closers.Add(s.build.Close)
	if s.postgres, err = testservers.StartPostgres(ctx, testservers.PostgresOptions{Durable: true}); err != nil {
		return err
	}
	s.closers.Add(s.postgres.Close)
	if s.redis, err = testservers.StartRedis(ctx, testservers.RedisOptions{}); err != nil {
		return err
	}
	s.closers.Add(s.redis.Close)
	if s.kafka, err = testservers.StartKafka(ctx, testservers.KafkaOptions{}); err != nil {
		return err
	}
	s.closers.Add(s.kafka.Close)
	if s.conn, err = pgx.Connect(ctx, s.postgres.URL); err != nil {
		return err
	}
	s.closers.Add(func() error { return s.conn.Close(context.Background()) })

	if _, err := s.conn.Exec(ctx, stream.Shape.CreateTable(name)+"; create table "+sentTable+" (like "+name+")"); err != nil {
		return err
	}
	return errors.Join(stream.Rows(1).Copy(ctx, s.postgres.URL, sentTable), s.kafka.CreateTopic(ctx, name, stream.Partitions, nil))
}

// start starts oncesink, set up for the stage. A short session lets the group soon forget a killed member.
func (s *stage) start(ctx context.Context, args ...string) (*testservers.Child, error) {
	for setting, value := range map[string]string{
		"kafka.brokers": s.kafka.Brokers[0], "kafka.group": name, "kafka.session_timeout": "2s",
		"postgres.url": s.postgres.URL, "redis.url": s.redis.URL, "routes.topic": name, "routes.table": name,
	} {
		args = append(args, "--set", setting+"="+value)
	}
	return testservers.StartChild(ctx, testservers.ChildOptions{Argv: append([]string{s.build.Path}, args...)})
}

// killAfter runs oncesink until the table has so many rows, kills it, and counts them.
func (s *stage) killAfter(ctx context.Context, rows int, flags ...string) (int, error) {
	member, err := s.start(ctx, append([]string{"run"}, flags...)...)
	if err != nil {
		return 0, err
	}
	defer member.Kill()
	for ; member.Running(); time.Sleep(2 * time.Millisecond) {
		stored, err := s.count(ctx)
		if err != nil {
			return 0, err
		}
		if stored >= rows {
			member.Kill()
			return s.count(ctx)
		}
	}
	return 0, member.Failure("ended too soon, with " + member.State().String())
}

func (s *stage) count(ctx context.Context) (rows int, err error) {
	err = s.conn.QueryRow(ctx, "select count(*) from "+name).Scan(&rows)
	return rows, err
}

func (s *stage) contents(ctx context.Context) (sent, stored workload.Contents, err error) {
	if sent, err = workload.ReadContents(ctx, s.conn, sentTable); err == nil {
		stored, err = workload.ReadContents(ctx, s.conn, name)
	}
	return sent, stored, err
}
