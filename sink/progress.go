package sink

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// Stored is a checkpoint as an observer sees it.
type Stored struct {
	Topic     string
	TopicID   [16]byte
	Partition int32
	Offset    int64
}

// Progress returns a group's checkpoints for a table, the oldest first. There
// are none where the table or the oncesink schema does not exist.
func (db *DB) Progress(ctx context.Context, group, table string) ([]Stored, error) {
	rows, _ := db.pool.Query(ctx, `select topic, topic_id, kafka_partition, next_offset from oncesink.checkpoints
		where consumer_group = $1 and table_oid = to_regclass($2) order by updated_at`, group, table)
	stored, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Stored])
	if err != nil && !Unmigrated(err) {
		return nil, fmt.Errorf("read checkpoints: %w", err)
	}
	return stored, nil
}
