package workload

import (
	"encoding/json"
	"testing"

	"pgregory.net/rapid"
)

func TestAStreamHasItsCountsAndRepeatsOnlyWhatItHasSent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := Stream{Records: rapid.IntRange(1, 3000).Draw(t, "records"), Duplicates: rapid.Float64Range(0, 1).Draw(t, "duplicates")}
		var records, distinct int
		for at, id := range s.ids() {
			if at != records || id > distinct {
				t.Fatalf("record %d, after %d records of %d rows, has row %d", at, records, distinct, id)
			}
			records, distinct = records+1, max(distinct, id+1)
		}
		if records != s.Records || distinct != s.Distinct() {
			t.Fatalf("%d records of %d rows, want %d of %d", records, distinct, s.Records, s.Distinct())
		}
	})
}

func TestADuplicateEqualsItsOriginalAndMovesOnlyWhenScattered(t *testing.T) {
	type first struct {
		value     string
		partition int32
	}
	for _, scattered := range []bool{false, true} {
		s := Stream{Shape: Orders, Records: 5000, Duplicates: 0.1, Partitions: 8, Scattered: scattered}
		firsts, moved := map[string]first{}, false
		for record := range s.All("orders") {
			original, seen := firsts[string(record.Key)]
			if !seen {
				firsts[string(record.Key)] = first{string(record.Value), record.Partition}
				continue
			}
			if original.value != string(record.Value) {
				t.Fatalf("%s came again as %s", original.value, record.Value)
			}
			moved = moved || original.partition != record.Partition
		}
		if len(firsts) != 4500 || moved != scattered {
			t.Errorf("scattered %v: %d keys, moved %v", scattered, len(firsts), moved)
		}
	}
}

func TestTheStandardRecordIsAbout220BytesOfJSON(t *testing.T) {
	s := Stream{Shape: Orders, Records: 1000, Partitions: 1}
	var size int
	for record := range s.All("orders") {
		var fields map[string]any
		if err := json.Unmarshal(record.Value, &fields); err != nil || len(fields) != 7 {
			t.Fatalf("%s: %v", record.Value, err)
		}
		size += len(record.Value)
	}
	if mean := size / s.Records; mean < 215 || mean > 225 {
		t.Errorf("the mean size is %d bytes", mean)
	}
}
