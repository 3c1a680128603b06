package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"oncesink/test/workload"
)

// load is one thing to measure. What it leaves out is as in the standard load.
type load struct {
	name, group, about string

	// scale multiplies -records.
	scale float64
	// stream leaves Records to the scale.
	stream          workload.Stream
	routes, members int

	// alter runs once the table is made. In it, %[1]s is the table.
	alter string
	// ledger takes the table's unique index away, and tablePartitions splits the table by time.
	ledger          bool
	tablePartitions int
	outcomes        bool
	noRedis         bool
	// proxied reaches every server through a proxy that adds roundTrip.
	proxied   bool
	roundTrip time.Duration

	// stored is the share of the rows that the table holds at the start, unknown to Redis.
	stored float64
	before prelude
	// command is timed in place of `oncesink run`.
	command []string
	// readOnly commands leave the table as it was.
	readOnly bool
	// trickle produces this many records a second to a running sink.
	trickle int
	// expire has every mark expire at the end, to time that too.
	expire bool

	targets []target
}

// prelude is a run of oncesink that comes before the one that is timed.
type prelude int

const (
	// loadOnce loads the topic as another group, which warms Redis.
	loadOnce prelude = iota + 1
	// skipToEnd puts the group at the end of the topic.
	skipToEnd
	// rejectAll makes a dead letter of every record.
	rejectAll
)

var (
	memoryBound  = atMost(peakMemory, 128)
	asStandard   = relative(1, "standard")
	nearStandard = []target{relative(0.7, "standard"), memoryBound, atMost(deadlocks, 0)}
	ownLimit     = []target{atLeast(shareOfLimit, 0.6)}
)

var loads = slices.Concat(
	group("core",
		load{name: "standard", about: "7 columns, a random text key, 220 bytes of JSON, 10% duplicates, 8 partitions",
			targets: []target{atLeast(shareOfLimit, 0.75), memoryBound}},
		load{name: "redis-off", about: "no Redis", noRedis: true, targets: []target{atLeast(shareOfLimit, 0.4)}},
		load{name: "redis", about: "the standard load, then the marks expire", expire: true,
			targets: []target{relative(1.5, "redis-off"), atMost(redisCPU, 1.5), atMost(redisBytes, 70), atMost(redisSlowest, 10)}},
	),
	group("duplicates",
		load{name: "duplicates-50", about: "50% duplicates", stream: workload.Stream{Duplicates: 0.5}, targets: []target{asStandard}},
		load{name: "duplicates-90", about: "90% duplicates", stream: workload.Stream{Duplicates: 0.9}, targets: []target{asStandard}},
		load{name: "reread-warm", about: "a new group reads a loaded topic; Redis is warm", before: loadOnce, targets: []target{asStandard}},
		load{name: "reread-cold", about: "the same; Redis is empty", stored: 1,
			targets: []target{relative(0.9, "reread-off"), atMost(failedCopies, 10)}},
		load{name: "reread-off", about: "the same; no Redis", stored: 1, noRedis: true},
		load{name: "expired", about: "a tenth of the keys have rows, and marks that have expired", stored: 0.1,
			targets: []target{relative(0.9, "expired-off"), atMost(failedCopies, 10)}},
		load{name: "expired-off", about: "the same; no Redis", stored: 0.1, noRedis: true},
	),
	group("formats",
		load{name: "avro", about: "Avro, with a registry", stream: workload.Stream{Format: workload.Avro}, targets: []target{asStandard}},
		load{name: "protobuf", about: "Protobuf, with a registry", stream: workload.Stream{Format: workload.Protobuf}, targets: []target{asStandard}},
		load{name: "json-schema", about: "JSON in the Confluent wire format", stream: workload.Stream{Format: workload.JSONSchema}},
		load{name: "connect", about: "Kafka Connect's JSON, a schema in every record", stream: workload.Stream{Format: workload.Connect}},
		load{name: "debezium", about: "Debezium's change events", stream: workload.Stream{Format: workload.Debezium}},
		load{name: "text", about: "plain text into one column", stream: workload.Stream{Format: workload.Text, Shape: workload.Lines}},
	),
	group("tables",
		load{name: "composite-key", about: "a key of a bigint and a text", stream: workload.Stream{Shape: workload.TenantOrders}, targets: ownLimit},
		load{name: "uuid-key", about: "a random uuid key", stream: workload.Stream{Shape: workload.UUIDOrders}, targets: ownLimit},
		load{name: "columns-50", about: "50 columns, 43 of them optional", scale: 0.4, stream: workload.Stream{Shape: workload.Columns50}, targets: ownLimit},
		load{name: "jsonb-2kb", about: "2 KB of jsonb in each row", scale: 0.1, stream: workload.Stream{Shape: workload.Documents}, targets: ownLimit},
		load{name: "columns-300", about: "300 columns", scale: 0.1, stream: workload.Stream{Shape: workload.Columns300}, targets: []target{memoryBound}},
		load{name: "records-1mb", about: "records of 1 MB", scale: 0.0004, stream: workload.Stream{Shape: workload.Megabytes}, targets: []target{memoryBound}},
	),
	group("layouts",
		load{name: "partitions-1", about: "1 partition", stream: workload.Stream{Partitions: 1}, targets: nearStandard},
		load{name: "partitions-256", about: "256 partitions", stream: workload.Stream{Partitions: 256}, targets: nearStandard},
		load{name: "routes-20", about: "20 topics into 20 tables", routes: 20, targets: nearStandard},
		load{name: "members-4", about: "4 members, duplicates across partitions", members: 4, stream: workload.Stream{Scattered: true}, targets: nearStandard},
		load{name: "members-4-races", about: "the same, with 50% duplicates, so members often mark the same keys at once", members: 4,
			stream: workload.Stream{Scattered: true, Duplicates: 0.5}, targets: nearStandard},
	),
	group("network",
		load{name: "round-trip-2ms", about: "2 ms of round trip to each server", proxied: true, roundTrip: 2 * time.Millisecond,
			targets: []target{relative(0.8, "standard"), relative(0.8, "round-trip-0ms")}},
		load{name: "round-trip-0ms", about: "the standard load through the same proxies, which cost CPU", proxied: true},
		load{name: "trickle", about: "1,000 records a second, then none", scale: 0.005, trickle: 1000,
			targets: []target{atMost(latencyP99, 50), atMost(idleCPU, 1)}},
	),
	group("rejects",
		load{name: "bad-values", about: "1% rejected by the decoder", stream: workload.Stream{Bad: 0.01, Flaw: workload.NotANumber},
			targets: []target{relative(0.8, "standard")}},
		load{name: "bad-rows", about: "0.1% rejected by Postgres", stream: workload.Stream{Bad: 0.001, Flaw: workload.Negative},
			alter: "alter table %[1]s add check (amount >= 0)", targets: []target{relative(0.33, "standard")}},
		refused(load{name: "refused-null", about: "every row refused by a new NOT NULL column",
			alter: "alter table %[1]s add needed int not null"}, "standard"),
		refused(load{name: "refused-parent", about: "every row refused by a foreign key",
			alter: "create table parents (id numeric primary key); alter table %[1]s add foreign key (amount) references parents"}, "standard"),
		refused(load{name: "refused-trigger", about: "every row refused by a trigger",
			alter: `create function refuse() returns trigger language plpgsql as $$ begin raise 'closed'; end $$;
				create trigger refuse before insert on %[1]s for each row execute function refuse()`}, "standard"),
		refused(load{name: "refused-partition", about: "unique_by: ledger, and no partition for any row", ledger: true, tablePartitions: 1,
			alter: "drop table %[1]s_0"}, "ledger"),
	),
	group("features",
		load{name: "ledger", about: "unique_by: ledger, 1 table partition", ledger: true, tablePartitions: 1, targets: []target{relative(0.5, "standard")}},
		load{name: "ledger-365", about: "the same, 365 table partitions", ledger: true, tablePartitions: 365, targets: []target{relative(0.8, "ledger")}},
		load{name: "ledger-small", about: "ledger, on a hundredth of the records", scale: 0.01, ledger: true, tablePartitions: 1},
	),
	group("features", largeAndSmall(load{name: "outcomes", about: "an outcome for every record", outcomes: true})...),
	group("commands", largeAndSmall(
		load{name: "replay", about: "replay into an empty table", before: skipToEnd, command: []string{"replay", "--from", "earliest"}},
		load{name: "verify", about: "verify a full table", stored: 1, before: skipToEnd, command: []string{"verify"}, readOnly: true, targets: []target{asStandard}},
		load{name: "retry", about: "retry dead letters", scale: 0.2, before: rejectAll, command: []string{"dead-letters", "retry"}},
		load{name: "init", about: "propose a table from a sample", command: []string{"init", "--table", "proposed"}, readOnly: true},
	)...),
	group("long",
		load{name: "ten-times", about: "ten times the records", scale: 10,
			targets: []target{atLeast(shareOfLimit, 0.75), memoryBound, atMost(memoryGrowth, 1.1)}},
	),
)

// group fills in what loads leave out.
func group(name string, members ...load) []*load {
	var filled []*load
	for _, l := range members {
		l.group, l.scale, l.routes, l.members = name, cmp.Or(l.scale, 1), cmp.Or(l.routes, 1), cmp.Or(l.members, 1)
		s := &l.stream
		s.Shape, s.Duplicates, s.Partitions = cmp.Or(s.Shape, workload.Orders), cmp.Or(s.Duplicates, 0.1), cmp.Or(s.Partitions, 8)
		filled = append(filled, &l)
	}
	return filled
}

// refused makes every record of a load a dead letter, which may take ten times as long as the clean load's rows.
func refused(l load, clean string) load {
	l.scale, l.stream, l.targets = 0.2, workload.Stream{Bad: 1, Flaw: workload.Negative}, []target{relative(0.1, clean)}
	return l
}

func largeAndSmall(large ...load) (both []load) {
	for _, l := range large {
		small := l
		small.name, small.about, small.scale, small.targets = l.name+"-small", "the same, on a hundredth of the records", cmp.Or(l.scale, 1)/100, nil
		both = append(both, l, small)
	}
	return both
}

// chooseLoads returns the named loads, then those that their targets compare them with.
func chooseLoads(names string) ([]*load, error) {
	var chosen []*load
	for wanted := strings.Split(names, ","); len(wanted) > 0; wanted = wanted[1:] {
		known := false
		for _, l := range loads {
			if name := wanted[0]; name != "all" && name != l.name && name != l.group {
				continue
			}
			if known = true; slices.Contains(chosen, l) {
				continue
			}
			chosen = append(chosen, l)
			for _, t := range l.targets {
				if t.base != "" {
					wanted = append(wanted, t.base)
				}
			}
		}
		if !known {
			return nil, fmt.Errorf("no load or group is named %q; -list shows them", wanted[0])
		}
	}
	return chosen, nil
}
