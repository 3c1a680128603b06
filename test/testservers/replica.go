package testservers

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
)

// Replica is a streaming standby, with its primary's options.
type Replica struct {
	*Postgres

	primary *Postgres
	link    *Proxy
}

// StartReplica copies a local primary and follows it. A promoted replica's
// Postgres can be the primary of another.
func StartReplica(ctx context.Context, primary *Postgres) (_ *Replica, err error) {
	if primary.Process == nil {
		return nil, errNotLocal
	}
	// The primary keeps the log that a lagging replica has yet to read.
	for _, sql := range []string{"ALTER SYSTEM SET wal_keep_size = '1GB'", "SELECT pg_reload_conf()"} {
		if err := primary.Exec(ctx, sql); err != nil {
			return nil, err
		}
	}
	link, err := StartProxy(ctx, primary.Addr)
	if err != nil {
		return nil, err
	}
	defer closeOnError(&err, link.Close)
	standby, err := startLocalPostgres(ctx, primary.options, func(s *Postgres) error {
		return run(s.command(ctx, filepath.Join(s.bin, "pg_basebackup"), "--dbname="+link.URL(primary.URL),
			"--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"))
	})
	if err != nil {
		return nil, err
	}
	return &Replica{Postgres: standby, primary: primary, link: link}, nil
}

// Lag cuts the replica off until CatchUp. Promoting it meanwhile loses all that
// the primary has committed since.
func (r *Replica) Lag() { r.link.Refuse() }

// CatchUp ends Lag, and waits until the replica shows what the primary has committed.
func (r *Replica) CatchUp(ctx context.Context) error {
	r.link.Resume()
	var target string
	if err := r.primary.scan(ctx, "SELECT pg_current_wal_flush_lsn()::text", &target); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return Poll(ctx, func(ctx context.Context) error {
		return r.expect(ctx, fmt.Sprintf("SELECT pg_last_wal_replay_lsn() >= '%s'", target))
	})
}

// Promote makes the replica a primary, and waits until it takes writes. The old
// primary is left as it is.
func (r *Replica) Promote(ctx context.Context) error { return r.expect(ctx, "SELECT pg_promote()") }

func (r *Replica) expect(ctx context.Context, sql string) error {
	var holds bool
	if err := r.scan(ctx, sql, &holds); err != nil || holds {
		return err
	}
	return fmt.Errorf("the replica answered false to %s", sql)
}

// Close stops the replica and removes its data.
func (r *Replica) Close() error { return errors.Join(r.Postgres.Close(), r.link.Close()) }
