package sink

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// Subscription is a route's topic or pattern, and the topics that it matched when the group first ran it.
type Subscription struct {
	Source string
	Topics []string
}

// Subscribe stores those of the subscriptions whose sources are new to the group, and returns all that it has ever had.
func (db *DB) Subscribe(ctx context.Context, group string, now []Subscription) (all []Subscription, err error) {
	var opening pgx.Batch
	for _, s := range now {
		opening.Queue(`insert into oncesink.subscriptions values ($1, $2, coalesce($3::text[], '{}')) on conflict do nothing`, group, s.Source, s.Topics)
	}
	err = db.transact(ctx, &opening, func(ctx context.Context, conn *pgx.Conn) error {
		rows, _ := conn.Query(ctx, `select source, topics from oncesink.subscriptions where consumer_group = $1`, group)
		all, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Subscription])
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("record in oncesink.subscriptions which topics kafka.start: latest applies to: %w", err)
	}
	return all, nil
}
