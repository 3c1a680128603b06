package consumer

import (
	"math"
	"time"

	"go.uber.org/zap"

	"oncesink/internal/hold"
	"oncesink/internal/metrics"
	"oncesink/internal/wake"
)

// startTopicSeries starts a topic's counters at zero, so that their first increase shows.
func (c *Consumer) startTopicSeries(topic string) {
	c.set.Metrics.Rewinds.WithLabelValues(topic, string(hold.Postgres))
	c.set.Metrics.Rewinds.WithLabelValues(topic, string(hold.Kafka))
	c.set.Metrics.RetentionGaps.WithLabelValues(topic)
}

// state returns the lags, the holds and Redis's state. It asks no server.
func (c *Consumer) state() metrics.State {
	state := metrics.State{Held: map[string]bool{string(hold.Kafka): false, string(hold.Postgres): false, string(hold.Registry): false}}
	for _, dependency := range c.holds.current() {
		state.Held[string(dependency)] = true
	}
	if m := c.member.Load(); m != nil {
		state.Lags = m.lags()
	}
	if c.set.Cache != nil {
		state.Redis = &metrics.Redis{Up: c.set.Cache.Up(), Errors: c.set.Cache.Errors()}
	}
	return state
}

// reportProgress logs the rate, the totals and the lag at every interval.
func (m *member) reportProgress() {
	before, since := m.Totals(), time.Now()
	for m.Config.Log.Interval > 0 && wake.Sleep(m.ctx, m.Config.Log.Interval) {
		var lag int64
		for _, partition := range m.lags() {
			lag += partition.Records
		}
		now := m.Totals()
		rate := math.Round(float64(now.Read()-before.Read()) / time.Since(since).Seconds())
		m.Log.Info("progress", append(now.Fields(), zap.Float64("records_per_second", rate), zap.Int64("lag", lag))...)
		before, since = now, time.Now()
	}
}
