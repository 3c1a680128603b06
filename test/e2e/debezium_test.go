package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/test/harness"
)

// capturedRecords reads a file of one record a line.
func capturedRecords(t *testing.T, path string) (records []*kgo.Record) {
	file, err := gzip.NewReader(bytes.NewReader(fileBytes(t, path)))
	mustPass(t, err)
	for lines := json.NewDecoder(file); lines.More(); {
		var line struct{ Key, Value *string }
		mustPass(t, lines.Decode(&line))
		record := &kgo.Record{}
		if line.Key != nil {
			record.Key = []byte(*line.Key)
		}
		if line.Value != nil {
			record.Value = []byte(*line.Value)
		}
		records = append(records, record)
	}
	return records
}

func TestRealDebeziumValuesAreStoredExactlyOrAreDeadLetters(t *testing.T) {
	t.Parallel()
	const (
		// These never reach Kafka: a numeric's trailing zeros, NaN and infinity, a timetz's zone,
		// an interval's days and months, a varbit's length, and an array's second dimension.
		lost = "11 12 13 16 34 52 53 54 71 72 73 75 93"
		// Infinite dates, instants outside the years 1 to 9999, and points.
		unreadable = "27 28 49 50 87"
	)
	for name, c := range map[string]struct {
		capture string
		route   []string
	}{
		"with schemas": {"kinds-schemas", nil},
		"without": {"kinds-bare", []string{"decimals: base64", "columns: {c_date: {epoch: days}, a_date: {epoch: days}, " +
			"c_time3: {epoch: ms}, c_ts0: {epoch: ms}, c_ts3: {epoch: ms}, " +
			"c_time: {epoch: us}, c_ts6: {epoch: us}, a_ts: {epoch: us}, c_iv: {epoch: us}}"}},
	} {
		t.Run(name, func(t *testing.T) {
			env := harness.New(t, harness.Options{
				SQL:   string(fileBytes(t, "testdata/debezium/kinds.sql")) + "create table t (like kinds including all)",
				Route: append(c.route, "envelope: debezium"),
			})
			env.ProduceRecords(capturedRecords(t, "testdata/debezium/"+c.capture+".jsonl.gz")...)
			env.Load()
			excused := strings.Fields(lost)
			for _, row := range env.Rows(`select k.id, t::text from t join kinds k on k.id = t.id % 1000
				where substring(t::text from ',.*') <> substring(k::text from ',.*')`) {
				if id, stored, _ := strings.Cut(row, "|"); !slices.Contains(excused, id) {
					t.Errorf("row %s is stored as %s", id, stored)
				}
			}
			env.WantRows("select id from kinds k where (select count(*) from t where t.id % 1000 = k.id) < 2 order by 1", strings.Fields(unreadable)...)
			env.WantRows("select count(*) + (select count(*) from t) from oncesink.dead_letters", "214")
		})
	}
}
