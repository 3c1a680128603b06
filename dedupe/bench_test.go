package dedupe

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"oncesink/test/testservers"
)

// usage reads the server's own count of its CPU seconds and bytes, which a
// busy machine disturbs less than it does the clock.
func usage(b *testing.B, c *Cache) (cpu, memory float64) {
	info := c.client.InfoMap(b.Context())
	must(b, info.Err())
	number := func(section, name string) float64 {
		n, err := strconv.ParseFloat(info.Item(section, name), 64)
		must(b, err)
		return n
	}
	return number("CPU", "used_cpu_user") + number("CPU", "used_cpu_sys"), number("Memory", "used_memory")
}

// BenchmarkMark marks batches in which a tenth of the keys repeat the batch
// before. With -benchtime 1000x the largest runs far past the default bound.
func BenchmarkMark(b *testing.B) {
	for _, size := range []int{10, 1000, 10_000} {
		b.Run(fmt.Sprintf("batch=%d", size), func(b *testing.B) { benchmarkMark(b, size, false) })
	}
	b.Run("batch=10000,both slices", func(b *testing.B) { benchmarkMark(b, 10_000, true) })
}

func benchmarkMark(b *testing.B, size int, bothSlices bool) {
	server := testservers.NewRedis(b, testservers.RedisOptions{Args: []string{"--slowlog-log-slower-than", "10000", "--slowlog-max-len", "100000"}})
	cfg := settings(server.URL)
	cfg.MaxMemory = 256 << 20
	c, _ := open(b, cfg)
	expire := func(slice string, in time.Duration) { must(b, c.client.PExpire(b.Context(), slice, in).Err()) }
	seed, last := uint64(0), randomDigests(0, size)
	markBatch := func() {
		seed++
		digests := randomDigests(seed, size)
		copy(digests[:size/10], last[size-size/10:])
		mustMark(b, c, "orders", digests).Release()
		last = digests
	}
	if bothSlices {
		for range 100 {
			markBatch()
		}
		for _, slices := range c.store.slices {
			expire(slices[0], c.store.ttl)
		}
	}

	cpuBefore, memoryBefore := usage(b, c)
	for b.Loop() {
		markBatch()
	}
	cpu, _ := usage(b, c)
	keys := float64(b.N * size)
	b.ReportMetric((cpu-cpuBefore)*1e6/keys, "redis-µs/key")
	b.ReportMetric(float64(c.client.SlowLogLen(b.Context()).Val()), "commands>10ms")

	pause(b.Context(), lease+time.Second/2) // for the receipts to expire
	cpuBefore, memory := usage(b, c)
	b.ReportMetric((memory-memoryBefore)/(0.9*keys), "redis-B/mark")
	b.ReportMetric(memory/(1<<20), "redis-MiB")

	// The worst expiry is of an idle slice, which Redis frees on its main thread.
	for _, slices := range c.store.slices {
		must(b, c.client.Del(b.Context(), slices[0]).Err())
	}
	cpu, _ = usage(b, c)
	b.ReportMetric((cpu-cpuBefore)*1e3/shards, "expiry-ms/slice")
}
