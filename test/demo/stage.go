package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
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
	closers  []func() error
}

func (s *stage) open(ctx context.Context, stream workload.Stream) (err error) {
	if s.build, err = testservers.BuildBinary(ctx); err != nil {
		return err
	}
	s.closers = append(s.closers, s.build.Close)
	if s.postgres, err = testservers.StartPostgres(ctx, testservers.PostgresOptions{Durable: true}); err != nil {
		return err
	}
	s.closers = append(s.closers, s.postgres.Close)
	if s.redis, err = testservers.StartRedis(ctx, testservers.RedisOptions{}); err != nil {
		return err
	}
	s.closers = append(s.closers, s.redis.Close)
	if s.kafka, err = testservers.StartKafka(ctx, testservers.KafkaOptions{}); err != nil {
		return err
	}
	s.closers = append(s.closers, s.kafka.Close)
	if s.conn, err = pgx.Connect(ctx, s.postgres.URL); err != nil {
		return err
	}
	s.closers = append(s.closers, func() error { return s.conn.Close(context.Background()) })

	if _, err := s.conn.Exec(ctx, stream.Shape.CreateTable(name)+"; create table "+sentTable+" (like "+name+")"); err != nil {
		return err
	}
	return errors.Join(stream.Rows(1).Copy(ctx, s.postgres.URL, sentTable), s.kafka.CreateTopic(ctx, name, stream.Partitions, nil))
}

func (s *stage) close() (err error) {
	for _, closer := range slices.Backward(s.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

// oncesink returns a command that is set up for the stage. A short session lets the group soon forget a killed member.
func (s *stage) oncesink(ctx context.Context, args ...string) *exec.Cmd {
	for setting, value := range map[string]string{
		"kafka.brokers": s.kafka.Brokers[0], "kafka.group": name, "kafka.session_timeout": "2s",
		"postgres.url": s.postgres.URL, "redis.url": s.redis.URL, "routes.topic": name, "routes.table": name,
	} {
		args = append(args, "--set", setting+"="+value)
	}
	return testservers.Command(ctx, s.build.Path, args...)
}

// killAfter runs oncesink until the table has so many rows, kills it, and counts them.
func (s *stage) killAfter(ctx context.Context, rows int, flags ...string) (int, error) {
	running, kill := context.WithCancel(ctx)
	defer kill()
	var output bytes.Buffer
	cmd := s.oncesink(running, append([]string{"run"}, flags...)...)
	cmd.Stderr = &output
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // the process's state tells how it ended
		close(exited)
	}()
	for {
		select {
		case <-exited:
			return 0, fmt.Errorf("oncesink ended too soon: %s\n%s", cmd.ProcessState, &output)
		case <-time.After(2 * time.Millisecond):
		}
		if stored, err := s.count(ctx); err != nil || stored >= rows {
			kill()
			<-exited
			if err != nil {
				return 0, err
			}
			return s.count(ctx)
		}
	}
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
