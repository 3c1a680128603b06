package checker

import (
	"fmt"
	"slices"
	"testing"
)

// sent makes a record. A negative amount is one that Postgres refuses.
func sent(partition int32, offset, key int64, amount int) record {
	return classify(Place{partition, offset}, nil, fmt.Appendf(nil, `{"id":%d,"amount":%d}`, key, amount))
}

func rowOf(r record) row { return row{r.key, r.place(), r.digest} }

type told struct {
	about  record
	result string
	shows  *row
}

func TestEachBrokenRuleIsReportedAndNothingElse(t *testing.T) {
	var (
		early     = sent(0, 0, 5, -1)
		first     = sent(0, 1, 5, 10)
		second    = sent(0, 2, 5, 20)
		late      = sent(0, 3, 5, -2)
		elsewhere = sent(1, 0, 5, 30)
		racing    = sent(1, 1, 5, -3)
		lower     = sent(0, 4, 2, 1)
		higher    = sent(0, 5, 9, 1)
		garbage   = classify(Place{0, 6}, nil, []byte(`{"id":5,`))
		deleted   = classify(Place{0, 7}, nil, nil)
		aborted   = sent(0, 8, 5, 40)

		firstRow, otherRow = rowOf(first), rowOf(elsewhere)
	)
	type records = []record
	for name, c := range map[string]struct {
		topic, rows, letters records
		answers              []told
		rewound              bool
		want                 []Rule
	}{
		"a right load": {topic: records{higher, late, second, first, early, garbage, deleted, lower},
			rows: records{lower, first, higher}, letters: records{early, garbage}},
		"either partition may win":          {topic: records{first, elsewhere}, rows: records{elsewhere}},
		"a racing bad record is rejected":   {topic: records{first, racing}, rows: records{first}, letters: records{racing}},
		"a racing bad record is a repeat":   {topic: records{first, racing}, rows: records{first}},
		"keys around the only row are lost": {topic: records{lower, first, higher}, rows: records{first}, want: []Rule{Lost, Lost}},
		"two rows for a key":                {topic: records{first, elsewhere}, rows: records{first, elsewhere}, want: []Rule{Doubled}},
		"a row of an unknown key":           {rows: records{first}, want: []Rule{Invented}},
		"a row of an aborted record":        {topic: records{first}, rows: records{aborted}, want: []Rule{Invented}},
		"a row with other values":           {topic: records{first}, rows: records{sent(0, 1, 5, 11)}, want: []Rule{Invented}},
		"the second record wins":            {topic: records{first, second}, rows: records{second}, want: []Rule{NotFirst}},
		"no letter for garbage":             {topic: records{garbage}, want: []Rule{LetterMissing}},
		"no letter and no row":              {topic: records{early}, want: []Rule{LetterMissing}},
		"no letter before the winner":       {topic: records{early, first}, rows: records{first}, want: []Rule{LetterMissing}},
		"a letter after the winner":         {topic: records{first, late}, rows: records{first}, letters: records{late}, want: []Rule{LetterUndeserved}},
		"a letter for a good record":        {topic: records{first}, rows: records{first}, letters: records{first}, want: []Rule{LetterUndeserved}},
		"a letter for a tombstone":          {topic: records{deleted}, letters: records{deleted}, want: []Rule{LetterUndeserved}},
		"a letter for no record":            {letters: records{early}, want: []Rule{LetterUndeserved}},
		"two letters":                       {topic: records{early}, letters: records{early, early}, want: []Rule{Doubled}},
		"a letter with other bytes":         {topic: records{early}, letters: records{sent(0, 0, 5, -9)}, want: []Rule{LetterDamaged}},

		"right answers, one repeated": {topic: records{early, first, second, deleted}, rows: records{first}, letters: records{early},
			answers: []told{{early, rejected, nil}, {first, inserted, &firstRow}, {first, inserted, &firstRow}, {second, duplicate, &firstRow}}},
		"no answer": {topic: records{first, second}, rows: records{first},
			answers: []told{{first, inserted, &firstRow}}, want: []Rule{Unanswered}},
		"an answer for no record": {answers: []told{{aborted, rejected, nil}}, want: []Rule{WrongAnswer}},
		"inserted without a row": {topic: records{first}, rewound: true,
			answers: []told{{first, inserted, &firstRow}}, want: []Rule{WrongAnswer, Lost}},
		"the winner is called a duplicate": {topic: records{first}, rows: records{first},
			answers: []told{{first, duplicate, &firstRow}}, want: []Rule{WrongAnswer, WrongAnswer}},
		"a duplicate is shown another row": {topic: records{first, second}, rows: records{first},
			answers: []told{{first, inserted, &firstRow}, {second, duplicate, &otherRow}}, want: []Rule{WrongAnswer}},
		"a good record is called rejected": {topic: records{first, second}, rows: records{first},
			answers: []told{{first, inserted, &firstRow}, {second, rejected, nil}}, want: []Rule{WrongAnswer}},
		"two are inserted": {topic: records{first, elsewhere}, rows: records{first},
			answers: []told{{first, inserted, &firstRow}, {elsewhere, inserted, &otherRow}}, want: []Rule{WrongAnswer}},
		"a race ends otherwise after a rewind": {topic: records{first, elsewhere}, rows: records{first}, rewound: true,
			answers: []told{{elsewhere, inserted, &otherRow}, {first, duplicate, &otherRow}, {first, inserted, &firstRow}, {elsewhere, duplicate, &firstRow}}},
	} {
		t.Run(name, func(t *testing.T) {
			var got []Rule
			a := audit{records: c.topic, letters: map[Place][]uint64{}, rewound: c.rewound, report: func(rule Rule, detail string) {
				t.Log(rule, detail)
				got = append(got, rule)
			}}
			for _, r := range c.letters {
				a.letters[r.place()] = append(a.letters[r.place()], r.digest)
			}
			if c.answers != nil {
				a.answers = map[Place][]answer{}
			}
			for _, x := range c.answers {
				a.answers[x.about.place()] = append(a.answers[x.about.place()], answer{x.result, x.shows})
			}
			a.begin()
			for _, r := range c.rows {
				a.row(rowOf(r))
			}
			a.end()
			if !slices.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestEveryValueCountsInARowsDigest(t *testing.T) {
	digests := map[uint64]bool{}
	for _, value := range []string{
		`{"id":1}`, `{"id":2}`, `{"id":1,"amount":1}`, `{"id":1,"note":"a"}`, `{"id":1,"at":"2026-01-01T00:00:00.001Z"}`,
	} {
		r := classify(Place{}, nil, []byte(value))
		if r.quality != good || digests[r.digest] {
			t.Errorf("%s gives %+v", value, r)
		}
		digests[r.digest] = true
	}
}
