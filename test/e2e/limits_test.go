package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/test/harness"
)

func TestARecordPastALimitIsADeadLetter(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: "create table t(id int primary key, v text, j jsonb, n numeric)"})
	env.Set("limits.record_bytes", "500kB")
	large := `{"id":1,"v":"` + strings.Repeat("x", 500_000) + `"}`
	env.Produce(large,
		`{"id":2,"j":`+strings.Repeat("[", 100_000)+strings.Repeat("]", 100_000)+`}`,
		`{"id":3,"n":`+strings.Repeat("9", 400_000)+`}`,
		`{"id":4,"n":1e2000000000}`,
		`{"id":5}`)
	env.Load()
	env.WantRows("select id from t", "5")
	letters := env.DeadLetters()
	if len(letters) != 4 || string(letters[0].Value) != large || !strings.Contains(letters[0].Reason, "limits.record_bytes") {
		t.Errorf("%d dead letters, want 4, of which the first is whole and names its limit", len(letters))
	}
}

func TestABatchThatDecompressesPastItsLimitHoldsItsPartitionAndSaysSo(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable, Partitions: 2})
	env.Set("limits.decompressed_batch_bytes", "100kB")
	env.Produce(numberedRecords(0, 1)...)
	producer := env.NewClient(kgo.ProducerBatchCompression(kgo.GzipCompression()))
	padded := numberedRecords(1, 2)[0] + strings.Repeat(" ", 500_000)
	mustPass(t, producer.ProduceSync(t.Context(), harness.Records(env.Topic, 0, padded)...).FirstErr())
	member := env.Start()
	member.WaitLog(holdingLine, "limits.decompressed_batch_bytes")
	env.ProduceTo(env.Topic, 1, numberedRecords(2, 3)...)
	env.WaitRows("select id from t order by id", "0", "2")
	member.Stop()

	env.Set("limits", nil)
	env.Load()
	wantNumberedRows(t, env, 3)
}

func TestRecordsOfAMegabyteLoad(t *testing.T) {
	t.Parallel()
	const size = 990_000
	records := enoughToFillMemory(300)
	env := harness.New(t, harness.Options{SQL: numberedTable, Partitions: 4})
	// These shrink several thousand times, so even a small fetch could hold them all.
	env.Client = env.NewClient(kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	text := strings.Repeat("x", size)
	for id := range records {
		env.ProduceTo(env.Topic, id%4, fmt.Sprintf(`{"id":%d,"v":"%s"}`, id, text))
	}
	loadWithinMemoryBound(t, env)
	env.WantRows("select count(*), min(octet_length(v)) from t", fmt.Sprint(records, "|", size))
}

func TestATableOf300ColumnsLoads(t *testing.T) {
	t.Parallel()
	const width = 300
	records := enoughToFillMemory(12_000)
	var columns, fields, sum strings.Builder
	for i := 1; i < width; i++ {
		fmt.Fprintf(&columns, ", c%d bigint default 0", i)
		fmt.Fprintf(&fields, `,"c%d":%[1]d`, i)
		fmt.Fprintf(&sum, " + (c%d = %[1]d)::int", i)
	}
	env := harness.New(t, harness.Options{SQL: "create table t(id int primary key" + columns.String() + ")", Partitions: 4})
	for partition := range 4 {
		// A record of a few bytes makes as wide a row as a full one does.
		var values []string
		for id := partition * records; id < (partition+1)*records; id++ {
			if id%100 == 0 {
				values = append(values, fmt.Sprintf(`{"id":%d%s}`, id, &fields))
			} else {
				values = append(values, fmt.Sprintf(`{"id":%d}`, id))
			}
		}
		env.ProduceTo(env.Topic, partition, values...)
	}
	loadWithinMemoryBound(t, env)
	env.WantRows("select count(*) from t", fmt.Sprint(4*records))
	env.WantRows("select 1"+sum.String()+", count(*) from t where id % 100 = 0 group by 1", fmt.Sprint(width, "|", 4*records/100))
}

// enoughToFillMemory returns n, or a tenth of it where memory is not measured.
func enoughToFillMemory(n int) int {
	if harness.MeasuresMemory() {
		return n
	}
	return n / 10
}

func loadWithinMemoryBound(t *testing.T, env *harness.Env) {
	t.Helper()
	const boundMiB = 200
	member := env.Start()
	env.WaitCommitted()
	if harness.MeasuresMemory() {
		peak := member.PeakMiB()
		t.Logf("peak memory: %d MiB", peak)
		if peak > boundMiB {
			t.Errorf("the bound is %d MiB", boundMiB)
		}
	}
	member.Stop()
}
