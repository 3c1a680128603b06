package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"oncesink/test/harness"
)

// capturedRecords reads a file of one record a line. Its records go to partition 0, with the time of their sending.
func capturedRecords(t *testing.T, path string) []*kgo.Record {
	records := capturedPartitions(t, path)
	for _, r := range records {
		r.Partition, r.Timestamp = 0, time.Time{}
	}
	return records
}

// capturedPartitions reads a file of one record a line, each with its partition and time.
func capturedPartitions(t *testing.T, path string) (records []*kgo.Record) {
	file, err := gzip.NewReader(bytes.NewReader(fileBytes(t, path)))
	mustPass(t, err)
	for lines := json.NewDecoder(file); lines.More(); {
		var line struct {
			Partition   int32
			Timestamp   int64
			Key, Value  *string
			BinaryKey   []byte `json:"key_b64"`
			BinaryValue []byte `json:"value_b64"`
		}
		mustPass(t, lines.Decode(&line))
		record := &kgo.Record{
			Partition: line.Partition, Timestamp: time.UnixMilli(line.Timestamp), Key: line.BinaryKey, Value: line.BinaryValue,
		}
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

// lostKinds are the rows of kinds whose values never reach Kafka: a numeric's trailing zeros, NaN and infinity,
// a timetz's zone, an interval's days and months, a varbit's length, and an array's second dimension.
const lostKinds = "11 12 13 16 34 52 53 54 71 72 73 75 93"

// kindsUnits gives the units that only a schema would tell.
const kindsUnits = "columns: {c_date: {epoch: days}, a_date: {epoch: days}, c_time3: {epoch: ms}, c_ts0: {epoch: ms}, " +
	"c_ts3: {epoch: ms}, c_time: {epoch: us}, c_ts6: {epoch: us}, a_ts: {epoch: us}, c_iv: {epoch: us}}"

func TestRealDebeziumValuesAreStoredExactly(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		capture string
		route   []string
	}{
		"with schemas": {"kinds-schemas", nil},
		"avro":         {"kinds-avro", []string{"format: avro"}},
		"without":      {"kinds-bare", []string{"decimals: base64", kindsUnits}},
	} {
		t.Run(name, func(t *testing.T) {
			env := harness.New(t, harness.Options{
				SQL:   string(fileBytes(t, "testdata/debezium/kinds.sql")) + "create table t (like kinds including all)",
				Route: append(c.route, "envelope: debezium"),
			})
			if name == "avro" {
				startRegistry(t, env).SeedSchema("kinds", 1, 10, sr.Schema{Schema: string(fileBytes(t, "testdata/debezium/kinds.avsc"))})
			}
			env.ProduceRecords(capturedRecords(t, "testdata/debezium/"+c.capture+".jsonl.gz")...)
			env.Load()
			excused := strings.Fields(lostKinds)
			for _, row := range env.Rows(`select k.id, t::text from t join kinds k on k.id = t.id % 1000
				where substring(t::text from ',.*') <> substring(k::text from ',.*')`) {
				if id, stored, _ := strings.Cut(row, "|"); !slices.Contains(excused, id) {
					t.Errorf("row %s is stored as %s", id, stored)
				}
			}
			wantNothingRejected(t, env)
			env.WantRows("select count(*) from t", "214")
		})
	}
}
