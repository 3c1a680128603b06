package checker

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/maphash"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Subject is a route whose topic is no longer written to, and has been loaded.
// Its table has the columns id, amount (never negative), at and note, from the
// JSON fields of those names, and source_partition and source_offset.
type Subject struct {
	Brokers      []string
	Topic, Table string
	// Outcomes is the topic of the route's outcomes, if it has one.
	Outcomes string
	// Rewound says that the database lost commits at some time.
	Rewound bool
}

// Counts is how much was compared.
type Counts struct{ Records, Rows, Letters, Answers int }

// Check reports every difference between a topic and what was made of it.
func Check(ctx context.Context, db *pgx.Conn, subject Subject, report Report) (n Counts, err error) {
	a := audit{letters: map[Place][]uint64{}, rewound: subject.Rewound, report: report}
	err = readTopic(ctx, subject.Brokers, subject.Topic, func(r *kgo.Record) error {
		a.records = append(a.records, classify(Place{r.Partition, r.Offset}, r.Key, r.Value))
		return nil
	})
	if err != nil {
		return n, err
	}
	n.Records = len(a.records)

	if subject.Outcomes != "" {
		a.answers = map[Place][]answer{}
		err = readTopic(ctx, subject.Brokers, subject.Outcomes, func(r *kgo.Record) error {
			place, x, err := parseAnswer(r.Value)
			a.answers[place] = append(a.answers[place], x)
			n.Answers++
			return err
		})
		if err != nil {
			return n, err
		}
	}

	var place Place
	var key, value []byte
	rows, _ := db.Query(ctx, "select kafka_partition, kafka_offset, key, value from oncesink.dead_letters where topic = $1", subject.Topic)
	_, err = pgx.ForEachRow(rows, []any{&place.Partition, &place.Offset, &key, &value}, func() error {
		a.letters[place] = append(a.letters[place], digestBytes(key, value))
		n.Letters++
		return nil
	})
	if err != nil {
		return n, fmt.Errorf("read dead letters: %w", err)
	}

	a.begin()
	var s storedRow
	rows, _ = db.Query(ctx, "select id, amount, at, note, source_partition, source_offset from "+
		pgx.Identifier{subject.Table}.Sanitize()+" order by id")
	_, err = pgx.ForEachRow(rows, []any{&s.ID, &s.Amount, &s.At, &s.Note, &s.Partition, &s.Offset}, func() error {
		a.row(s.row())
		n.Rows++
		return nil
	})
	if err != nil {
		return n, fmt.Errorf("read %s: %w", subject.Table, err)
	}
	a.end()
	return n, nil
}

// CheckDoubles reports the keys that have several rows. It needs no topic, so it
// can judge a table that is being loaded, before a fault destroys the evidence.
func CheckDoubles(ctx context.Context, db *pgx.Conn, table string, report Report) error {
	var key, n int64
	rows, _ := db.Query(ctx, "select id, count(*) from "+pgx.Identifier{table}.Sanitize()+" group by id having count(*) > 1")
	_, err := pgx.ForEachRow(rows, []any{&key, &n}, func() error {
		report(Doubled, fmt.Sprintf("key %d has %d rows", key, n))
		return nil
	})
	return err
}

// values is a record's content. Keys are positive.
type values struct {
	ID     int64     `json:"id"`
	Amount int32     `json:"amount"`
	At     time.Time `json:"at"`
	Note   string    `json:"note"`
}

var seed = maphash.MakeSeed()

func (v values) digest() uint64 {
	return maphash.Comparable(seed, [4]uint64{uint64(v.ID), uint64(v.Amount), uint64(v.At.UnixMicro()), maphash.String(seed, v.Note)})
}

func digestBytes(key, value []byte) uint64 {
	return maphash.Comparable(seed, [2]uint64{maphash.Bytes(seed, key), maphash.Bytes(seed, value)})
}

type storedRow struct {
	values
	Partition int32 `json:"source_partition"`
	Offset    int64 `json:"source_offset"`
}

func (s storedRow) row() row { return row{s.ID, Place{s.Partition, s.Offset}, s.digest()} }

// classify gives records that have no key the key 0, which no row has.
func classify(place Place, key, value []byte) record {
	r := record{partition: place.Partition, offset: place.Offset}
	var v values
	switch {
	case value == nil:
		r.quality = tombstone
	case json.Unmarshal(value, &v) != nil || v.ID == 0:
		r.quality, r.digest = undecodable, digestBytes(key, value)
	case v.Amount < 0:
		r.key, r.quality, r.digest = v.ID, refused, digestBytes(key, value)
	default:
		r.key, r.digest = v.ID, v.digest()
	}
	return r
}

func parseAnswer(value []byte) (Place, answer, error) {
	var outcome struct {
		Outcome string
		Source  Place
		Row     *storedRow
	}
	if err := json.Unmarshal(value, &outcome); err != nil {
		return Place{}, answer{}, fmt.Errorf("outcome %q: %w", value, err)
	}
	x := answer{result: outcome.Outcome}
	if outcome.Row != nil {
		x.row = new(outcome.Row.row())
	}
	return outcome.Source, x, nil
}

// silence is how long the brokers may send nothing before reading is given up.
const silence = 2 * time.Minute

// readTopic visits every committed record, up to the topic's present end.
func readTopic(ctx context.Context, brokers []string, topic string, visit func(*kgo.Record) error) error {
	// Control records are kept because a partition may end with one.
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ConsumeTopics(topic), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	if err != nil {
		return err
	}
	defer client.Close()
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, topic)
	if err == nil {
		err = ends.Error()
	}
	unread := map[int32]int64{}
	for partition, end := range ends[topic] {
		if end.Offset > 0 {
			unread[partition] = end.Offset
		}
	}
	for err == nil && len(unread) > 0 {
		pollCtx, cancel := context.WithTimeout(ctx, silence)
		fetches := client.PollFetches(pollCtx)
		cancel()
		err = fetches.Err()
		for r := range fetches.RecordsAll() {
			if r.Offset+1 >= unread[r.Partition] {
				delete(unread, r.Partition)
			}
			if err == nil && !r.Attrs.IsControl() {
				err = visit(r)
			}
		}
	}
	if err != nil {
		return fmt.Errorf("read topic %s: %w", topic, err)
	}
	return nil
}
