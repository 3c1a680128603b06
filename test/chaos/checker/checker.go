// Package checker compares a topic with the table that was loaded from it.
//
// It shares no code with oncesink, and takes nobody's word for what was
// produced: it reads the topic, and decides by itself what each record deserves.
package checker

import (
	"cmp"
	"fmt"
	"slices"
)

// Rule names a way to break the guarantees.
type Rule string

// The rules.
const (
	Lost             Rule = "lost"
	Doubled          Rule = "doubled"
	Invented         Rule = "invented"
	NotFirst         Rule = "first record did not win"
	LetterMissing    Rule = "dead letter missing"
	LetterUndeserved Rule = "dead letter undeserved"
	LetterDamaged    Rule = "dead letter damaged"
	Unanswered       Rule = "unanswered"
	WrongAnswer      Rule = "wrong answer"
)

// Report receives each violation.
type Report func(rule Rule, detail string)

// Place is where a record is in its topic.
type Place struct {
	Partition int32
	Offset    int64
}

func (p Place) String() string { return fmt.Sprintf("%d@%d", p.Partition, p.Offset) }

// quality is what a record deserves on its own.
type quality uint8

const (
	good quality = iota
	// refused decodes, and breaks the table's check constraint.
	refused
	undecodable
	tombstone
)

// record is all that is kept of one: 32 bytes.
type record struct {
	key    int64
	offset int64
	// digest covers a good record's values, and any other's bytes.
	digest    uint64
	partition int32
	quality   quality
}

func (r record) place() Place { return Place{r.partition, r.offset} }

// row is a table's row, which names the record that it was made from.
type row struct {
	key    int64
	from   Place
	digest uint64
}

// The results that an outcome can give.
const (
	inserted  = "inserted"
	duplicate = "duplicate"
	rejected  = "rejected"
)

// answer is a published outcome, with the stored row that it shows, if any.
type answer struct {
	result string
	row    *row
}

// audit judges a topic's records against the rows, which it is given in key order.
type audit struct {
	// records holds those not yet judged, by key and then by place.
	records []record
	// letters holds the dead letters' digests; answers is nil for a route without outcomes.
	letters map[Place][]uint64
	answers map[Place][]answer
	// rewound says that the database lost commits after they were answered.
	rewound bool
	report  Report

	last *row
}

func (a *audit) begin() {
	slices.SortFunc(a.records, func(x, y record) int {
		if x.key != y.key {
			return cmp.Compare(x.key, y.key)
		}
		return cmp.Or(cmp.Compare(x.partition, y.partition), cmp.Compare(x.offset, y.offset))
	})
}

func (a *audit) violation(rule Rule, format string, args ...any) {
	a.report(rule, fmt.Sprintf(format, args...))
}

// row judges the table's next row, and the keys before it, which have none.
func (a *audit) row(r row) {
	if a.last != nil && a.last.key == r.key {
		a.violation(Doubled, "key %d has rows from %v and %v", r.key, a.last.from, r.from)
		return
	}
	a.last = &r
	for len(a.records) > 0 && a.records[0].key < r.key {
		a.judge(a.take(a.records[0].key), nil)
	}
	a.judge(a.take(r.key), &r)
}

// end judges what no row has accounted for.
func (a *audit) end() {
	for len(a.records) > 0 {
		a.judge(a.take(a.records[0].key), nil)
	}
	for place := range a.letters {
		a.violation(LetterUndeserved, "no committed record is at %v", place)
	}
	for place := range a.answers {
		a.violation(WrongAnswer, "no committed record is at %v", place)
	}
}

func (a *audit) take(key int64) (records []record) {
	n := 0
	for n < len(a.records) && a.records[n].key == key {
		n++
	}
	records, a.records = a.records[:n], a.records[n:]
	return records
}

// standing is a record's position among those of its key.
type standing struct {
	// stored is the key's row, or nil.
	stored *row
	// beaten is set when a good record comes earlier in the same partition.
	beaten bool
	// contested is set when the key is in several partitions, which have no order.
	contested bool
}

// judge takes all the records of one key.
func (a *audit) judge(records []record, stored *row) {
	s := standing{stored: stored}
	s.contested = len(records) > 0 && records[0].partition != records[len(records)-1].partition
	sourced := false
	for i, r := range records {
		if i > 0 && records[i-1].partition != r.partition {
			s.beaten = false
		}
		if r.quality == good && stored != nil && stored.from == r.place() && stored.digest == r.digest {
			if sourced = true; s.beaten {
				a.violation(NotFirst, "key %d has its row from %v", r.key, r.place())
			}
		}
		a.judgeLetters(r, s)
		if a.answers != nil {
			a.judgeAnswers(r, s)
		}
		s.beaten = s.beaten || r.quality == good
	}
	if stored != nil && !sourced {
		a.violation(Invented, "the row of key %d equals no good, committed record at %v", stored.key, stored.from)
	}
	if i := slices.IndexFunc(records, func(r record) bool { return r.quality == good }); stored == nil && i >= 0 {
		a.violation(Lost, "key %d, at %v, has no row", records[i].key, records[i].place())
	}
}

// rejection says whether a record may be a dead letter, and whether it must.
// A refused record is a duplicate once its key is stored, so it can go either
// way when it races a row from another partition.
func (s standing) rejection(r record) (may, must bool) {
	if r.quality != refused {
		return r.quality == undecodable, r.quality == undecodable
	}
	return !s.beaten, !s.beaten && (s.stored == nil || s.stored.from.Partition == r.partition)
}

func (a *audit) judgeLetters(r record, s standing) {
	letters := a.letters[r.place()]
	delete(a.letters, r.place())
	switch may, must := s.rejection(r); {
	case len(letters) == 0:
		if must {
			a.violation(LetterMissing, "the bad record at %v", r.place())
		}
	case !may:
		a.violation(LetterUndeserved, "key %d, at %v", r.key, r.place())
	case len(letters) > 1:
		a.violation(Doubled, "the record at %v has %d dead letters", r.place(), len(letters))
	case letters[0] != r.digest:
		a.violation(LetterDamaged, "the bytes differ from the record's at %v", r.place())
	}
}

func (a *audit) judgeAnswers(r record, s standing) {
	answers := a.answers[r.place()]
	delete(a.answers, r.place())
	if r.quality == tombstone {
		return
	}
	if len(answers) == 0 {
		a.violation(Unanswered, "the record at %v", r.place())
		return
	}
	won := s.stored != nil && s.stored.from == r.place()
	if won && !slices.ContainsFunc(answers, func(x answer) bool { return x.result == inserted }) {
		a.violation(WrongAnswer, "the record at %v made a row, and was never answered inserted", r.place())
	}
	// After a rewind, a race between partitions is run again and may end otherwise.
	rerun := a.rewound && s.contested
	for _, x := range answers {
		showsRow := s.stored != nil && x.row != nil && (*x.row == *s.stored || rerun && x.row.key == r.key)
		var right bool
		switch x.result {
		case inserted:
			right = showsRow && x.row.from == r.place() && r.quality == good && !s.beaten
		case duplicate:
			right = showsRow && x.row.from != r.place() && r.quality != undecodable
		case rejected:
			right, _ = s.rejection(r)
		}
		if !right {
			a.violation(WrongAnswer, "the record at %v was answered %s with row %v; the table has %v", r.place(), x.result, x.row, s.stored)
		}
	}
}
