// Package audit compares a range of the topics with the tables, and accounts for every record.
package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/consumer/repair"
	"oncesink/consumer/route"
	"oncesink/internal/mapping"
	"oncesink/internal/row"
	"oncesink/sink"
	"oncesink/sink/admin"
	"oncesink/sink/catalog"
)

// Report is the result of an audit.
type Report struct {
	// OK is set when no remark fails the audit.
	OK bool `json:"ok"`
	// Verdict says whatever keeps the result from being that every record is stored.
	Verdict []Remark `json:"verdict"`
	Routes  []*Route `json:"routes"`
	// Backlogs are the topics with records that the live group has yet to load.
	Backlogs []repair.Backlog `json:"backlogs"`
	// Losses are those that nobody has acknowledged, whatever the range.
	Losses []sink.Loss `json:"losses"`
	*repair.Scope

	// sawAll is set when no record outside the range can have made an unmatched row.
	sawAll bool
}

// Options says what to audit, and how to judge it.
type Options struct {
	repair.InspectOptions
	// Limit is the most findings of each kind that are listed for a route; 0 lists all.
	Limit int
	// MaxLag is the age beyond which a record that the live group has not loaded fails the audit.
	MaxLag time.Duration
	// Strict also fails the audit on any dead letter, and on any row that the range does not explain.
	Strict bool
	// SharedKeys is set when routes outside the audit can have made the rows.
	SharedKeys bool
}

// Route is the audit of one route. Each record is counted once: as stored,
// superseded, different, missing, behind, undeleted, undecodable, a dead letter or skipped.
type Route struct {
	Route   string `json:"route"`
	Table   string `json:"table"`
	Records int64  `json:"records"`
	// Stored records have a row with their values.
	Stored int64 `json:"stored"`
	// Superseded records are older than their key's row or its delete. Behind ones are newer than their row,
	// and Undeleted ones are deletes whose row is there. All three occur only under keep: last.
	Superseded int64    `json:"superseded"`
	Behind     Findings `json:"behind"`
	Undeleted  Findings `json:"undeleted"`
	// Different records have a row, with other values.
	Different Findings `json:"different"`
	// Unmatched counts rows, not records: those that match none of their keys' records in the range.
	Unmatched Findings `json:"unmatched"`
	// Untraced counts the different records that were too many to trace to a matching one.
	Untraced int64 `json:"untraced"`
	// Missing records have neither a row nor a dead letter. Each key is listed once.
	Missing Findings `json:"missing"`
	// MissingRows counts the distinct keys of the missing records. Unless
	// MissingRowsExact is set, they were too many to remember and some count twice.
	MissingRows      int64 `json:"missing_rows"`
	MissingRowsExact bool  `json:"missing_rows_exact"`
	// Undecodable records cannot become rows, and have no dead letter.
	Undecodable Findings `json:"undecodable"`
	DeadLetters Findings `json:"dead_letters"`
	Skipped     int64    `json:"skipped"`
	// Repeated counts keys, not records, and covers the whole table.
	Repeated RepeatedKeys `json:"stored_twice"`

	keepsLast   bool
	missingKeys keySet
}

// RepeatedKeys are keys that several rows have.
type RepeatedKeys struct {
	Count  int64         `json:"count"`
	Listed []RepeatedKey `json:"listed"`
}

// RepeatedKey is a key, as a JSON object, and how many rows have it.
type RepeatedKey struct {
	Key  json.RawMessage `json:"key"`
	Rows int             `json:"rows"`
}

// Verify audits a selection.
func Verify(ctx context.Context, c *repair.Repairer, routes []config.Route, opts Options) (*Report, error) {
	suspects := newSuspects(opts.Limit)
	report, err := inspect(ctx, c, routes, opts.InspectOptions, opts.Limit, func(r *Route, b route.Inspected) {
		r.verify(b)
		if !r.keepsLast {
			suspects.collect(r, b)
		}
	})
	if err != nil {
		return nil, err
	}
	if err := suspects.trace(ctx, c, report, opts.InspectOptions); err != nil {
		return nil, err
	}
	for i, r := range report.Routes {
		if routes[i].UniqueBy == config.UniqueByLedger {
			if err := r.findRepeated(ctx, c.DB, c.Tables()[i], opts.Limit); err != nil {
				return nil, fmt.Errorf("table %s: look for keys stored twice: %w", r.Table, err)
			}
		}
	}
	if report.Backlogs, err = c.Backlogs(ctx, report.Scope); err != nil {
		return nil, fmt.Errorf("measure the live group's lag: %w", err)
	}
	if report.Losses, err = c.Losses(ctx, opts.Selection); err != nil {
		return nil, err
	}
	report.sawAll = len(suspects.rows) > 0 && !opts.SharedKeys && c.SawAll(ctx, report.Scope)
	report.judge(opts)
	return report, nil
}

// DryRun predicts a replay. Postgres is not asked to take the rows, so it is
// expected to reject only those that it has rejected before.
func DryRun(ctx context.Context, c *repair.Repairer, routes []config.Route, opts repair.InspectOptions) (*repair.Replayed, error) {
	opts.AsReplay = true
	report, err := inspect(ctx, c, routes, opts, 1, (*Route).predict)
	if err != nil {
		return nil, err
	}
	replayed := &repair.Replayed{Scope: report.Scope}
	for _, r := range report.Routes {
		replayed.Routes = append(replayed.Routes, route.Result{Route: r.Route, Table: r.Table, Counts: route.Counts{
			Inserted: r.MissingRows, Duplicates: r.Stored, Rejected: r.DeadLetters.Count, Skipped: r.Skipped,
			Updated: r.Behind.Count, Deleted: r.Undeleted.Count, Stale: r.Superseded,
		}})
	}
	return replayed, nil
}

func inspect(ctx context.Context, c *repair.Repairer, routes []config.Route, opts repair.InspectOptions, limit int,
	tally func(*Route, route.Inspected),
) (report *Report, err error) {
	report = &Report{}
	for i, table := range c.Tables() {
		report.Routes = append(report.Routes, &Route{
			Route: routes[i].Name, Table: table.Name, MissingRowsExact: true, missingKeys: keySet{room: rememberedKeys / len(routes)},
			Different: newFindings(limit), Missing: newFindings(limit), Undecodable: newFindings(limit), DeadLetters: newFindings(limit),
			Behind: newFindings(limit), Undeleted: newFindings(limit), keepsLast: table.KeepLast != nil,
			Unmatched: newFindings(limit), Repeated: RepeatedKeys{Listed: []RepeatedKey{}},
		})
	}
	report.Scope, err = c.Inspect(ctx, opts, func(b route.Inspected) {
		r := report.route(b.Route)
		r.Records += int64(len(b.Changes) + len(b.Rejected) + b.Skipped)
		r.Skipped += int64(b.Skipped)
		tally(r, b)
	})
	for _, r := range report.Routes {
		for _, findings := range []*Findings{&r.Different, &r.Missing, &r.Behind, &r.Undeleted, &r.Undecodable, &r.DeadLetters} {
			findings.trim()
		}
	}
	return report, err
}

func (report *Report) route(name string) *Route {
	return report.Routes[slices.IndexFunc(report.Routes, func(r *Route) bool { return r.Route == name })]
}

func (r *Route) verify(b route.Inspected) {
	for i, change := range b.Changes {
		found := b.Found[i]
		switch letter, dead := b.Letters.Of(change.Record); {
		case found.Holds():
			r.Stored++
		case dead:
			r.addLetter(change.Record, letter)
		case found.Standing == sink.Superseded:
			r.Superseded++
		case found.Count > 0 || found.Standing == sink.Undeleted:
			if f := r.mismatches(found.Standing).add(change.Record); f != nil {
				f.Key, f.Columns = keyOf(b.Table.Plan, change.Row), found.Differs
			}
		case r.newlyMissing(b.Table.Plan, change.Row):
			if f := r.Missing.add(change.Record); f != nil {
				f.Key = keyOf(b.Table.Plan, change.Row)
			}
		default:
			r.Missing.Count++
		}
	}
	for _, rejected := range b.Rejected {
		if letter, dead := b.Letters.Of(rejected.Record); dead {
			r.addLetter(rejected.Record, letter)
		} else if f := r.Undecodable.add(rejected.Record); f != nil {
			f.Reason = rejected.Reason
		}
	}
}

// mismatches returns the findings of the records whose rows are there, and not as they would have them.
func (r *Route) mismatches(standing sink.Standing) *Findings {
	switch standing {
	case sink.Behind:
		return &r.Behind
	case sink.Undeleted:
		return &r.Undeleted
	}
	return &r.Different
}

func (r *Route) predict(b route.Inspected) {
	r.DeadLetters.Count += int64(len(b.Rejected))
	for i, change := range b.Changes {
		found := b.Found[i]
		switch letter, dead := b.Letters.Of(change.Record); {
		case found.Holds():
			r.Stored++
		case found.Standing == sink.Superseded:
			r.Superseded++
		case dead && letter.Code != sink.CodeDecode:
			r.DeadLetters.Count++
		case found.Standing == sink.Undeleted:
			r.Undeleted.Count++
		case found.Count == 0 && r.newlyMissing(b.Table.Plan, change.Row):
		case r.keepsLast:
			r.Behind.Count++
		default:
			r.Stored++
		}
	}
}

func (r *Route) addLetter(record *kgo.Record, letter sink.Letter) {
	if f := r.DeadLetters.add(record); f != nil {
		f.ID, f.Reason = letter.ID, letter.Reason
	}
}

// newlyMissing counts the row as missing, unless its key has been before.
func (r *Route) newlyMissing(plan *mapping.Plan, cells row.Row) bool {
	added, remembered := r.missingKeys.add(cells.Prefix(plan.KeyColumns))
	if added {
		r.MissingRows++
	}
	r.MissingRowsExact = r.MissingRowsExact && remembered
	return added
}

func (r *Route) findRepeated(ctx context.Context, db *sink.DB, table *catalog.Table, limit int) error {
	return admin.RepeatedKeys(ctx, db, table, func(key json.RawMessage, rows int) error {
		if r.Repeated.Count++; limit == 0 || len(r.Repeated.Listed) < limit {
			r.Repeated.Listed = append(r.Repeated.Listed, RepeatedKey{slices.Clone(key), rows})
		}
		return nil
	})
}
