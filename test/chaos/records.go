package main

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// request is something to be sent, perhaps more than once.
type request struct {
	source    *source
	key       int64
	partition int32
	flaw      flaw
}

type flaw int

const (
	sound flaw = iota
	negativeAmount
	cutShort
	wrongType
	noKey
	noValue
)

// source makes one route's records.
type source struct {
	route
	topic string
	rng   *rand.Rand
	// keys is the newest key; they count up from 1.
	keys int64
}

// next returns n requests, of which about one in seven repeats a key.
func (s *source) next(n int) []request {
	requests := make([]request, n)
	// Rows that Postgres refuses come in bursts, so that most batches can go by
	// COPY. A burst's keys are few, which puts good and bad records of a key in every order.
	burst := s.rng.IntN(25) == 0
	for i := range requests {
		r := request{source: s}
		inBurst := burst && i < 30
		switch roll := s.rng.IntN(100); {
		case inBurst && roll < 50:
			r.key = s.keys - s.rng.Int64N(3)
		case roll < 8: // in the same batch, or in one that is being written
			r.key = s.keys - s.rng.Int64N(int64(2*n))
		case roll < 14: // of any age, also older than its mark
			r.key = s.rng.Int64N(s.keys + 1)
		}
		repeat := r.key > 0
		if !repeat {
			s.keys++
			r.key = s.keys
		}
		r.partition = int32(r.key % int64(s.partitions))
		if repeat && s.rng.IntN(3) == 0 {
			r.partition = s.rng.Int32N(s.partitions)
		}
		if inBurst && s.rng.IntN(4) == 0 {
			r.flaw = negativeAmount
		} else if s.rng.IntN(300) == 0 {
			r.flaw = cutShort + flaw(s.rng.IntN(int(noValue-cutShort)+1))
		}
		requests[i] = r
	}
	return requests
}

// record draws new values at every call: a retry has another timestamp, and so
// belongs to another partition of a ledger table.
func (r request) record(rng *rand.Rand) *kgo.Record {
	key := strconv.FormatInt(r.key, 10)
	id, amount := key, strconv.Itoa(rng.IntN(1_000_000))
	switch r.flaw {
	case negativeAmount:
		amount = "-1"
	case wrongType:
		amount = `"plenty"`
	case noKey:
		id = "null"
	}
	at := firstDay.Add(time.Duration(rng.Int64N(days*24*3_600_000)) * time.Millisecond)
	value := fmt.Appendf(nil, `{"id":%s,"amount":%s,"at":"%s","note":"né\t%x"}`, id, amount, at.Format(time.RFC3339Nano), rng.Uint64())
	switch r.flaw {
	case cutShort:
		value = value[:1+rng.IntN(len(value)-1)]
	case noValue:
		value = nil
	}
	return &kgo.Record{Topic: r.source.topic, Partition: r.partition, Key: []byte(key), Value: value}
}
