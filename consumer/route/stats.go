package route

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"oncesink/dedupe"
	"oncesink/internal/metrics"
	"oncesink/sink"
)

// Counts says what became of the records that were read.
type Counts struct {
	Inserted int64 `json:"inserted"`
	// Updated, Deleted and Stale count only under keep: last.
	Updated    int64 `json:"updated,omitempty"`
	Deleted    int64 `json:"deleted,omitempty"`
	Stale      int64 `json:"stale,omitempty"`
	Duplicates int64 `json:"duplicates"`
	Rejected   int64 `json:"rejected"`
	Skipped    int64 `json:"skipped"`
	// Healed counts dead letters, of this run or an earlier one, that a retry of the group's own has settled.
	Healed int64 `json:"healed,omitempty"`
}

// Read returns the number of records.
func (c Counts) Read() int64 {
	return c.Inserted + c.Updated + c.Deleted + c.Stale + c.Duplicates + c.Rejected + c.Skipped
}

// Add adds other counts.
func (c *Counts) Add(other Counts) {
	c.Inserted += other.Inserted
	c.Updated += other.Updated
	c.Deleted += other.Deleted
	c.Stale += other.Stale
	c.Duplicates += other.Duplicates
	c.Rejected += other.Rejected
	c.Skipped += other.Skipped
	c.Healed += other.Healed
}

// Fields returns the counts for the log.
func (c Counts) Fields() []zap.Field {
	return []zap.Field{
		zap.Int64("rows", c.Inserted), zap.Int64("duplicates", c.Duplicates),
		zap.Int64("updated", c.Updated), zap.Int64("deleted", c.Deleted), zap.Int64("stale", c.Stale),
		zap.Int64("dead_letters", c.Rejected), zap.Int64("skipped", c.Skipped), zap.Int64("healed", c.Healed),
	}
}

// Result is what became of one route's records.
type Result struct {
	Route, Table string
	Counts
}

// rejectionLogEvery spaces a route's log lines about dead letters.
const rejectionLogEvery = 10 * time.Second

// routeStats counts a route's work, for the metrics and the log.
type routeStats struct {
	name    string
	metrics *metrics.Metrics
	log     *zap.Logger
	// unmappedSeen holds the names of the fields that have been logged.
	unmappedSeen sync.Map

	mu              sync.Mutex
	counts          Counts
	rejectionLogged time.Time
}

func newRouteStats(name string, m *metrics.Metrics, log *zap.Logger) *routeStats {
	s := &routeStats{name: name, metrics: m, log: log}
	s.count(0, Counts{}) // a series that starts at zero shows its first increase
	s.decoded(0)
	m.LostBets.WithLabelValues(name)
	m.Writes.WithLabelValues(name, "fast")
	m.Writes.WithLabelValues(name, "plain")
	return s
}

func (s *routeStats) unmapped(field string) {
	if _, seen := s.unmappedSeen.LoadOrStore(field, true); !seen {
		s.log.Warn("a field fills no column and is left out", zap.String("field", field))
	}
}

func (s *routeStats) decoded(unmappedFields int) {
	s.metrics.UnmappedFields.WithLabelValues(s.name).Add(float64(unmappedFields))
}

func (s *routeStats) timed(step string, start time.Time) {
	s.metrics.StepSeconds.WithLabelValues(s.name, step).Observe(time.Since(start).Seconds())
}

func (s *routeStats) marked(keys int, marks *dedupe.Marks) {
	if marks == nil {
		s.metrics.RedisKeys.WithLabelValues(s.name, "unanswered").Add(float64(keys))
		return
	}
	fresh := sink.CountNew(marks.Seen)
	s.metrics.RedisKeys.WithLabelValues(s.name, "new").Add(float64(fresh))
	s.metrics.RedisKeys.WithLabelValues(s.name, "seen").Add(float64(keys - fresh))
}

func (s *routeStats) count(read int, c Counts) {
	s.metrics.Read.WithLabelValues(s.name).Add(float64(read))
	s.metrics.Healed.WithLabelValues(s.name).Add(float64(c.Healed))
	for outcome, n := range map[string]int64{
		"inserted": c.Inserted, "updated": c.Updated, "deleted": c.Deleted, "stale": c.Stale,
		"duplicate": c.Duplicates, "rejected": c.Rejected, "skipped": c.Skipped,
	} {
		s.metrics.Records.WithLabelValues(s.name, outcome).Add(float64(n))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts.Add(c)
}

func (s *routeStats) committed(read, skipped int, result sink.Result) {
	s.count(read, Counts{
		Inserted: int64(result.Inserted), Duplicates: int64(result.Duplicates),
		Updated: int64(result.Updated), Deleted: int64(result.Deleted), Stale: int64(result.Stale),
		Rejected: int64(len(result.Rejected)), Skipped: int64(skipped + result.Dropped),
	})
	kind := "plain"
	if result.Fast {
		kind = "fast"
	}
	s.metrics.Writes.WithLabelValues(s.name, kind).Inc()
	if result.MarksWrong {
		s.metrics.LostBets.WithLabelValues(s.name).Inc()
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if len(result.Rejected) > 0 && time.Since(s.rejectionLogged) >= rejectionLogEvery {
		s.rejectionLogged = time.Now()
		// Postgres's refusals come last. One of them says more than a record that could not be decoded.
		first := result.Rejected[max(slices.IndexFunc(result.Rejected, func(r sink.Rejection) bool { return r.Cause != "" }), 0)]
		cause := cmp.Or(first.Cause, "the record could not be decoded")
		s.log.Warn("stored dead letters; `oncesink dead-letters list` gives the reasons",
			zap.Int("count", len(result.Rejected)), zap.String("cause", cause),
			zap.String("code", first.Code), zap.String("column", first.Column),
			zap.String("topic", first.Record.Topic),
			zap.Int32("partition", first.Record.Partition), zap.Int64("offset", first.Record.Offset))
	}
}

func (s *routeStats) healed(letters int) { s.count(0, Counts{Healed: int64(letters)}) }

func (s *routeStats) total() Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts
}
