package sink

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// FirstTopics returns the topics that a route's topic or pattern matched when the
// group first asked. If this is the first time, they are the ones it matches now.
func (db *DB) FirstTopics(ctx context.Context, group, source string, now []string) (first []string, err error) {
	var opening pgx.Batch
	opening.Queue(`insert into oncesink.subscriptions values ($1, $2, coalesce($3::text[], '{}')) on conflict do nothing`, group, source, now)
	err = db.transact(ctx, &opening, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `select topics from oncesink.subscriptions where consumer_group = $1 and source = $2`, group, source).Scan(&first)
	})
	if err != nil {
		return nil, fmt.Errorf("record in oncesink.subscriptions which topics kafka.start: latest applies to: %w", err)
	}
	return first, nil
}
