package sink

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"oncesink/config"
	"oncesink/sink/internal/pg"
)

// LossCause says how records left Kafka.
type LossCause string

// The causes of a loss.
const (
	LostToRetention LossCause = "retention"
	LostWithTopic   LossCause = "topic_deleted"
)

// Loss is offsets that left Kafka before they reached a table.
type Loss struct {
	Table     string   `json:"table"`
	Topic     string   `json:"topic"`
	TopicID   [16]byte `json:"-"`
	Partition int32    `json:"partition"`
	From      int64    `json:"from"`
	// To is the first offset after the loss.
	To      int64     `json:"to"`
	Cause   LossCause `json:"cause"`
	FoundAt time.Time `json:"found_at"`
	// AcknowledgedAt is nil until an operator has accepted the loss.
	AcknowledgedAt *time.Time `json:"acknowledged_at"`
}

// Acknowledged reports whether an operator has accepted the loss.
func (l Loss) Acknowledged() bool { return l.AcknowledgedAt != nil }

// A loss that is found again stays acknowledged, unless it has grown.
const saveLossSQL = `
insert into oncesink.losses as known (consumer_group, table_name, topic, topic_id, kafka_partition, from_offset, to_offset, cause)
values ($1, $2, $3, $4::uuid, $5, $6, $7, $8)
on conflict (consumer_group, topic, table_name, topic_id, kafka_partition, from_offset) do update
set (to_offset, cause, found_at, acknowledged_at) = (excluded.to_offset, excluded.cause, now(), null) where excluded.to_offset > known.to_offset`

func queueLoss(batch *pgx.Batch, group string, l Loss) {
	batch.Queue(saveLossSQL, group, l.Table, l.Topic, pg.UUID(l.TopicID), l.Partition, l.From, l.To, string(l.Cause))
}

// SaveLosses stores losses that no checkpoint passes over.
func (db *DB) SaveLosses(ctx context.Context, group string, losses []Loss) error {
	var saves pgx.Batch
	for _, loss := range losses {
		queueLoss(&saves, group, loss)
	}
	return db.changeLosses(ctx, &saves)
}

func (db *DB) changeLosses(ctx context.Context, changes *pgx.Batch) error {
	if err := db.transact(ctx, changes, func(context.Context, *pgx.Conn) error { return nil }); err != nil {
		return fmt.Errorf("write to oncesink.losses: %w", err)
	}
	return nil
}

// A loss follows its table to a new name, as the checkpoints do.
const lossesSQL = `
select table_name, topic, topic_id, kafka_partition, from_offset, to_offset, cause, found_at, acknowledged_at
from oncesink.losses where consumer_group = $1
	and (table_name = (select format('%s.%I', relnamespace::regnamespace, relname) from pg_class where oid = to_regclass($2))
	or table_name in (select table_name from oncesink.checkpoints where consumer_group = $1 and table_oid = to_regclass($2)))
order by topic, kafka_partition, from_offset`

// Losses returns the group's losses on the routes, acknowledged or not. It writes nothing.
func (db *DB) Losses(ctx context.Context, group string, routes []config.Route) ([]Loss, error) {
	ctx, cancel := context.WithTimeout(ctx, db.cfg.Timeout)
	defer cancel()
	losses := []Loss{}
	for _, route := range routes {
		rows, _ := db.pool.Query(ctx, lossesSQL, group, route.Table)
		ofTable, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Loss])
		if err != nil && !Unmigrated(err) {
			return losses, fmt.Errorf("read oncesink.losses: %w", err)
		}
		losses = append(losses, slices.DeleteFunc(ofTable, func(l Loss) bool { return !route.Matches(l.Topic) })...)
	}
	return losses, nil
}

// AcknowledgeLosses records that an operator has accepted the losses. One that has grown since it was read stays open.
func (db *DB) AcknowledgeLosses(ctx context.Context, group string, losses []Loss) error {
	var updates pgx.Batch
	for _, l := range losses {
		updates.Queue(`update oncesink.losses set acknowledged_at = now() where acknowledged_at is null and
			(consumer_group, table_name, topic, topic_id, kafka_partition, from_offset, to_offset) = ($1, $2, $3, $4::uuid, $5::int, $6::bigint, $7::bigint)`,
			group, l.Table, l.Topic, pg.UUID(l.TopicID), l.Partition, l.From, l.To)
	}
	return db.changeLosses(ctx, &updates)
}
