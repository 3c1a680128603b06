package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"oncesink/test/testservers"
)

// database is the current primary, behind the proxy through which the members reach it.
type database struct {
	primary atomic.Pointer[testservers.Postgres]
	// owner closes the primary.
	owner io.Closer
	proxy *testservers.Proxy
	// log gets each primary's log at its end.
	log io.Writer
	// era goes up before and after a fault that destroys committed rows, so it is odd during one.
	era atomic.Int64
	// rewound is set once a promotion has lost commits.
	rewound bool
	// unusableUntil is when a table was last missing or closed to the members, in Unix nanoseconds.
	unusableUntil atomic.Int64
}

// start leaves fsync off: the faults kill processes, not the kernel.
func (d *database) start(ctx context.Context) error {
	server, err := testservers.StartPostgres(ctx, testservers.PostgresOptions{Local: true, Settings: map[string]string{
		"max_wal_size":    "96MB", // bounds the recovery after a crash
		"log_checkpoints": "off",
		"log_lock_waits":  "on",
	}})
	if err != nil {
		return err
	}
	d.primary.Store(server)
	d.owner = server
	if d.proxy, err = testservers.StartProxy(ctx, server.Addr); err != nil {
		return err
	}
	sql := fmt.Sprintf("create role %[1]s login; grant create on database postgres to %[1]s;", role)
	for _, r := range routes {
		sql += r.createSQL()
	}
	return server.Exec(ctx, sql)
}

func (d *database) close() {
	if d.proxy != nil {
		_ = d.proxy.Close()
	}
	if d.owner != nil {
		fmt.Fprint(d.log, d.primary.Load().Log())
		_ = d.owner.Close()
	}
}

func (d *database) memberURL() string {
	return strings.Replace(d.proxy.URL(d.primary.Load().URL), "postgres@", role+"@", 1)
}

// exec runs each statement until it succeeds, since DDL can lose a deadlock to a writer.
func (d *database) exec(ctx context.Context, statements ...string) error {
	for _, sql := range statements {
		if err := persist(ctx, func(ctx context.Context) error { return d.primary.Load().Exec(ctx, sql) }); err != nil {
			return fmt.Errorf("%s: %w", sql, err)
		}
	}
	return nil
}

func (d *database) unusableSince(t time.Time) bool { return d.unusableUntil.Load() > t.UnixNano() }

// withoutTable runs SQL that takes a table from the members and, a moment later, SQL that gives it back.
func (d *database) withoutTable(ctx context.Context, rng *rand.Rand, take, give string) error {
	d.unusableUntil.Store(math.MaxInt64)
	defer func() { d.unusableUntil.Store(time.Now().UnixNano()) }()
	if err := d.exec(ctx, take); err != nil {
		return err
	}
	pause(ctx, moment(rng))
	return d.exec(ctx, give)
}

func crashPostgres(ctx context.Context, s *stage, _ *rand.Rand) error {
	return s.db.primary.Load().Restart(ctx)
}

func freezePostgres(ctx context.Context, s *stage, rng *rand.Rand) error {
	return freeze(ctx, s.db.primary.Load().Process, moment(rng))
}

// stopPostgresFor also notes the members' memory, while records pile up in Kafka.
func stopPostgresFor(length time.Duration) action {
	return func(ctx context.Context, s *stage, _ *rand.Rand) error {
		server := s.db.primary.Load()
		o := outage{length: length, memory: []int{s.group.memory()}}
		if err := server.Kill(); err != nil {
			return err
		}
		for range 4 {
			pause(ctx, length/4)
			o.memory = append(o.memory, s.group.memory())
		}
		s.tally.outage(o)
		return server.Restart(ctx)
	}
}

func cutConnections(_ context.Context, s *stage, _ *rand.Rand) error {
	s.db.proxy.Cut()
	return nil
}

// cutCommit drops a connection at its COMMIT, with the given method of the proxy.
func cutCommit(arm func(*testservers.Proxy, string) <-chan struct{}) action {
	return func(_ context.Context, s *stage, _ *rand.Rand) error {
		defer s.db.proxy.Resume()
		select {
		case <-arm(s.db.proxy, "commit\x00"):
			return nil
		case <-time.After(3 * time.Second):
			return errMissed
		}
	}
}

func readOnly(ctx context.Context, s *stage, rng *rand.Rand) error {
	const setting, reload = "alter system set default_transaction_read_only = ", "select pg_reload_conf()"
	err := s.db.exec(ctx, setting+"on", reload)
	pause(ctx, moment(rng))
	return errors.Join(err, s.db.exec(ctx, setting+"off", reload))
}

func revokeGrant(ctx context.Context, s *stage, rng *rand.Rand) error {
	r := pick(rng, routes)
	revoke := fmt.Sprintf("revoke %s on %s from %s", pick(rng, []string{"insert", "select", "all"}), r.table, role)
	return s.db.withoutTable(ctx, rng, revoke, r.grantSQL())
}

func dropTable(ctx context.Context, s *stage, rng *rand.Rand) error {
	r := pick(rng, slices.DeleteFunc(slices.Clone(routes), func(r route) bool { return !r.droppable }))
	if r.ledger { // no index vouches for its rows, and the last check will see only those of the refill
		if err := s.checkDoubles(ctx, r); err != nil {
			return err
		}
	}
	s.db.era.Add(1)
	defer s.db.era.Add(1)
	return s.db.withoutTable(ctx, rng, "drop table if exists "+r.table, r.createSQL())
}

// promoteLaggingReplica replaces the primary with a copy that lacks its last commits.
func promoteLaggingReplica(ctx context.Context, s *stage, rng *rand.Rand) error {
	d, old := s.db, s.db.primary.Load()
	replica, err := testservers.StartReplica(ctx, old)
	if err != nil {
		return err
	}
	oldOwner := d.owner
	defer oldOwner.Close()
	d.owner = replica
	if err := replica.CatchUp(ctx); err != nil {
		return err
	}
	replica.Lag()
	pause(ctx, moment(rng))
	if err := s.watcher.awaitRows(ctx); err != nil {
		return err
	}
	d.era.Add(1)
	defer d.era.Add(1)
	d.rewound = true
	if err := old.Kill(); err != nil {
		return err
	}
	fmt.Fprint(d.log, old.Log())
	// The members meet the standby before it takes writes.
	d.primary.Store(replica.Postgres)
	d.proxy.SetUpstream(replica.Addr)
	pause(ctx, moment(rng))
	return replica.Promote(ctx)
}
