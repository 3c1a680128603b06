package sink

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// replayPrefix starts the names of a group's replays.
func replayPrefix(group string) string { return group + "/replay/" }

// ReplayGroup names the checkpoints of one of a group's replays. The name keeps
// the moment at which it began, from which a resumed run counts bounds such as 2h.
func ReplayGroup(group, id string, began time.Time) string {
	return fmt.Sprint(replayPrefix(group), id, "/", began.UnixMilli())
}

// InterruptedReplay returns when a replay began that has moved within the given time and not finished, or the zero time.
func (db *DB) InterruptedReplay(ctx context.Context, group, id string, within time.Duration) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, db.cfg.Timeout)
	defer cancel()
	prefix := replayPrefix(group) + id + "/"
	var name string
	err := db.pool.QueryRow(ctx, `select coalesce(max(consumer_group), '') from oncesink.checkpoints
		where starts_with(consumer_group, $1) and updated_at >= now() - make_interval(secs => $2::float8)`,
		prefix, within.Seconds()).Scan(&name)
	if err != nil && !Unmigrated(err) {
		return time.Time{}, fmt.Errorf("read a replay's checkpoints: %w", err)
	}
	if name == "" {
		return time.Time{}, nil
	}
	began, err := strconv.ParseInt(strings.TrimPrefix(name, prefix), 10, 64)
	return time.UnixMilli(began), err
}

// ForgetReplay removes a replay's checkpoints.
func (db *DB) ForgetReplay(ctx context.Context, group, id string) error {
	return db.forget(ctx, `starts_with(consumer_group, $1)`, replayPrefix(group)+id)
}

// ForgetIdleReplays removes the checkpoints of the group's replays that have not moved for some time.
func (db *DB) ForgetIdleReplays(ctx context.Context, group string, idle time.Duration) error {
	return db.forget(ctx, `consumer_group in (select consumer_group from oncesink.checkpoints where starts_with(consumer_group, $1)
		group by 1 having max(updated_at) < now() - make_interval(secs => $2::float8))`, replayPrefix(group), idle.Seconds())
}

func (db *DB) forget(ctx context.Context, where string, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, db.cfg.Timeout)
	defer cancel()
	if _, err := db.pool.Exec(ctx, "delete from oncesink.checkpoints where "+where, args...); err != nil {
		return fmt.Errorf("remove a replay's checkpoints: %w", err)
	}
	return nil
}
