package consumer

import (
	"time"

	"go.uber.org/zap"

	"oncesink/internal/wake"
)

// A source may be optional, so it is reported only after this many records lack it, or this long after the first did.
const (
	unmatchedRecords = 1000
	unmatchedTime    = time.Minute
)

// warnOfUnmatched logs once each configured source that no record has had. It logs those left when the member stops.
func (m *member) warnOfUnmatched() {
	type routeColumn struct{ route, column string }
	since, warned := map[routeColumn]time.Time{}, map[routeColumn]bool{}
	for running := true; running; {
		running = wake.Sleep(m.ctx, time.Second)
		for _, r := range m.Routes {
			for _, u := range r.Unmatched() {
				at := routeColumn{r.Config.Name, u.Column}
				if since[at].IsZero() {
					since[at] = time.Now()
				}
				if warned[at] || running && u.Records < unmatchedRecords && time.Since(since[at]) < unmatchedTime {
					continue
				}
				warned[at] = true
				r.Log.Warn("no record has had a column's source, so the column gets no value; check its entry under columns",
					zap.String("column", u.Column), zap.String("source", u.Source),
					zap.Int64("records", u.Records), zap.String("nearest", u.Nearest))
			}
		}
	}
}
