package sink

import (
	"context"
	"fmt"
	"time"
)

// ReplayGroup names the checkpoints of one of a group's replays.
func ReplayGroup(group, id string) string { return group + "/replay/" + id }

// ForgetReplay removes a replay's checkpoints, given its ReplayGroup.
func (db *DB) ForgetReplay(ctx context.Context, replayGroup string) error {
	return db.forget(ctx, `consumer_group = $1`, replayGroup)
}

// ForgetIdleReplays removes the checkpoints of the group's replays that have not moved for some time.
func (db *DB) ForgetIdleReplays(ctx context.Context, group string, idle time.Duration) error {
	return db.forget(ctx, `consumer_group in (select consumer_group from oncesink.checkpoints where starts_with(consumer_group, $1)
		group by 1 having max(updated_at) < now() - make_interval(secs => $2::float8))`, ReplayGroup(group, ""), idle.Seconds())
}

func (db *DB) forget(ctx context.Context, where string, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, db.cfg.Timeout)
	defer cancel()
	if _, err := db.pool.Exec(ctx, "delete from oncesink.checkpoints where "+where, args...); err != nil {
		return fmt.Errorf("remove a replay's checkpoints: %w", err)
	}
	return nil
}
