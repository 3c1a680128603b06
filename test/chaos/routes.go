package main

import (
	"fmt"
	"strings"
	"time"
)

// route is a topic and its table.
type route struct {
	table      string
	partitions int32
	// percent is the route's share of the records.
	percent int
	// droppable tables are small enough to be filled again and again.
	ledger, outcomes, droppable bool
}

var routes = []route{
	{table: "events", partitions: 8, percent: 90},
	{table: "scratch", partitions: 2, percent: 3, droppable: true},
	{table: "history", partitions: 3, percent: 4, ledger: true, droppable: true},
	{table: "requests", partitions: 3, percent: 3, outcomes: true},
}

// Timestamps fall within days days of firstDay, and a ledger table has a partition for each.
const days = 6

var firstDay = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

// role is the members' Postgres user. Unlike a superuser, it can lose a grant.
const role = "member"

func (r route) createSQL() string {
	const columns = `id bigint not null, amount integer not null check (amount >= 0), at timestamptz not null,
		note text not null, source_partition integer not null, source_offset bigint not null`
	if !r.ledger {
		return fmt.Sprintf("create table %s (%s, primary key (id)); %s", r.table, columns, r.grantSQL())
	}
	var sql strings.Builder
	fmt.Fprintf(&sql, "create table %[1]s (%[2]s) partition by range (at); create index on %[1]s (id);", r.table, columns)
	for day := range days {
		fmt.Fprintf(&sql, "create table %[1]s_%[2]d partition of %[1]s for values from ('%[3]s') to ('%[4]s');", r.table, day,
			firstDay.AddDate(0, 0, day).Format(time.RFC3339), firstDay.AddDate(0, 0, day+1).Format(time.RFC3339))
	}
	return sql.String() + r.grantSQL()
}

func (r route) grantSQL() string {
	return fmt.Sprintf("grant select, insert on %s to %s;", r.table, role)
}

// scenario is a deployment to break. Its name is also its consumer group.
type scenario struct{ redis, protocol string }

var scenarios = []scenario{{"standalone", "classic"}, {"sentinel", "consumer"}, {"cluster", "classic"}}

func (s scenario) String() string { return s.redis + "-" + s.protocol }

func (s scenario) topic(r route) string { return s.String() + "." + r.table }

// outcomes returns the topic of a route's outcomes, or nothing.
func (s scenario) outcomes(r route) string {
	if !r.outcomes {
		return ""
	}
	return s.topic(r) + ".outcomes"
}

func (s scenario) topics() (topics []string) {
	for _, r := range routes {
		topics = append(topics, s.topic(r))
	}
	return topics
}

// sessionTimeout is the group's, with either protocol.
const sessionTimeout = 2 * time.Second

// config returns the members' configuration file. Batches, writers and timeouts keep their defaults.
func (s scenario) config(brokers []string, postgresURL, redisURL string) string {
	var file strings.Builder
	fmt.Fprintf(&file, `kafka: {brokers: ["%s"], group: %s, protocol: %s, session_timeout: %s}
postgres: {url: %q}
redis: {url: %q, mode: %s, ttl: 1m}
log: {format: json}
routes:
`, strings.Join(brokers, `", "`), s, s.protocol, sessionTimeout, postgresURL, redisURL, s.redis)
	for _, r := range routes {
		fmt.Fprintf(&file, `  - topic: %s
    table: %s
    key: [id]
    columns: {source_partition: kafka.partition, source_offset: kafka.offset}
`, s.topic(r), r.table)
		if r.ledger {
			file.WriteString("    unique_by: ledger\n")
		}
		if r.outcomes {
			fmt.Fprintf(&file, "    outcomes: {topic: %s}\n", s.outcomes(r))
		}
	}
	return file.String()
}
