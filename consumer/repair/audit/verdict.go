package audit

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"oncesink/internal/ui"
)

// Kind says what a remark is about.
type Kind string

// The kinds of remark.
const (
	KindMissing     Kind = "missing"
	KindBehind      Kind = "behind"
	KindUndeleted   Kind = "undeleted"
	KindUndecodable Kind = "undecodable"
	KindStoredTwice Kind = "stored_twice"
	KindUnmatched   Kind = "unmatched"
	KindDifferent   Kind = "different"
	KindDeadLetters Kind = "dead_letters"
	KindSkipped     Kind = "skipped"
	KindUnread      Kind = "unread"
	KindBeforeStart Kind = "before_start"
	KindRemoved     Kind = "removed"
	KindLoss        Kind = "loss"
)

// Remark is one line of the verdict.
type Remark struct {
	Kind Kind `json:"kind"`
	// Fails is set when the remark alone fails the audit.
	Fails   bool   `json:"fails"`
	Message string `json:"message"`
}

// Failure returns the remarks that fail the audit, or nil.
func (report *Report) Failure() error {
	var problems []error
	for _, remark := range report.Verdict {
		if remark.Fails {
			problems = append(problems, errors.New(remark.Message))
		}
	}
	return errors.Join(problems...)
}

func (report *Report) remark(kind Kind, fails bool, format string, args ...any) {
	report.Verdict = append(report.Verdict, Remark{kind, fails, fmt.Sprintf(format, args...)})
}

func (report *Report) judge(opts Options) {
	report.Verdict = []Remark{}
	for _, r := range report.Routes {
		report.judgeAbsent(r)
		if r.keepsLast {
			report.judgeChanges(r)
		} else {
			report.judgeValues(r, opts)
		}
		report.judgeUnstored(r, opts)
	}
	report.judgeBacklogs(opts)
	report.judgeRetention()
	report.OK = report.Failure() == nil
}

// MissingText says how many rows are missing.
func (r *Route) MissingText() string {
	if r.MissingRowsExact {
		return ui.Plural(r.MissingRows, "row") + " missing"
	}
	return "up to " + ui.Plural(r.MissingRows, "row") + " missing"
}

func (report *Report) judgeAbsent(r *Route) {
	if r.MissingRows > 0 {
		report.remark(KindMissing, true, "route %s: %s; `oncesink replay` over the same range restores missing rows",
			r.Route, r.MissingText())
	}
	if n := r.Undecodable.Count; n > 0 {
		report.remark(KindUndecodable, true, "route %s: %s with no dead letter; `oncesink replay` stores the letters again",
			r.Route, ui.Plural(n, "undecodable record"))
	}
	if n := r.Repeated.Count; n > 0 {
		report.remark(KindStoredTwice, true, "route %s: %s stored twice; the ledger does not guard writers other than oncesink",
			r.Route, ui.Plural(n, "key"))
	}
}

// judgeChanges fails every row that is not as its last record left it.
func (report *Report) judgeChanges(r *Route) {
	const mend = "`oncesink replay` over the same range mends that"
	if n := r.Behind.Count; n > 0 {
		report.remark(KindBehind, true, "route %s: %s newer than the stored row; %s", r.Route, ui.Plural(n, "record"), mend)
	}
	if n := r.Undeleted.Count; n > 0 {
		report.remark(KindUndeleted, true, "route %s: %s whose row is still there; %s", r.Route, ui.Plural(n, "delete"), mend)
	}
	if n := r.Different.Count; n > 0 {
		report.remark(KindDifferent, true, "route %s: %s unlike the last record of the key; %s, and --ignore %s leaves out what something else updates",
			r.Route, ui.Plural(n, "row"), mend, strings.Join(differingColumns(r.Different), ","))
	}
}

// judgeValues fails a row that matches no record. Where the record that made it
// may lie outside the range, such rows fail only if they outnumber the matches.
func (report *Report) judgeValues(r *Route, opts Options) {
	if n := r.Unmatched.Count; n > 0 {
		rows := ui.Plural(n, "row")
		columns := strings.Join(differingColumns(r.Unmatched), ",")
		if report.sawAll {
			report.remark(KindUnmatched, true, "route %s: %s matching no record of the same key; "+
				"`oncesink replay --fill` mends NULLs, and --ignore %s leaves out what something else updates", r.Route, rows, columns)
		} else {
			report.remark(KindUnmatched, opts.Strict || n > r.Stored,
				"route %s: %s matching no record in the range, against %s that match; "+
					"they differ in %s, and were changed or made by records outside the range",
				r.Route, rows, ui.Plural(r.Stored, "record"), columns)
		}
	}
	if r.Untraced > 0 {
		report.remark(KindUnmatched, opts.Strict,
			"route %s: %s too many to trace to a matching one; verify fewer routes or partitions at once",
			r.Route, ui.Plural(r.Untraced, "different record"))
	}
	if n := r.Different.Count; n > r.Unmatched.Count {
		report.remark(KindDifferent, false,
			"route %s: %s of %s differ from their key's row; the first record wins, and many suggest a wrong key",
			r.Route, ui.Count(n), ui.Plural(r.Records, "record"))
	}
}

func (report *Report) judgeUnstored(r *Route, opts Options) {
	if n := r.DeadLetters.Count; n > 0 {
		most := 2*n > r.Records-r.Skipped
		report.remark(KindDeadLetters, most || opts.Strict, "route %s: %s of %s kept as dead letters, not as rows; "+
			"`oncesink dead-letters list` says why", r.Route, ui.Count(n), ui.Plural(r.Records, "record"))
	}
	if r.Skipped > 0 && r.Skipped == r.Records {
		report.remark(KindSkipped, false, "route %s: every record is skipped", r.Route)
	}
}

// judgeBacklogs lets a group lag, as every live one does, but not by most of a topic or for long.
func (report *Report) judgeBacklogs(opts Options) {
	for _, b := range report.Backlogs {
		unread := ui.Plural(b.Unread, "offset")
		switch age := time.Since(b.Oldest); {
		case b.Passed:
			report.remark(KindUnread, false, "topic %s: %s loaded meanwhile, and not checked", b.Topic, unread)
		case b.Unread > b.Loaded:
			report.remark(KindUnread, true, "topic %s: most of it is not loaded, and was not checked: %s of %s; see `oncesink status`",
				b.Topic, unread, ui.Count(b.Unread+b.Loaded))
		case !b.Oldest.IsZero() && age > opts.MaxLag:
			report.remark(KindUnread, true,
				"topic %s: %s not loaded, with a record that is %s old (--max-lag is %s); see `oncesink status`",
				b.Topic, unread, ui.Duration(age), ui.Duration(opts.MaxLag))
		default:
			report.remark(KindUnread, false, "topic %s: %s not loaded yet, and not checked", b.Topic, unread)
		}
	}
	if report.BeforeStart > 0 {
		report.remark(KindBeforeStart, false, "%s before the group's start not checked", ui.Plural(report.BeforeStart, "offset"))
	}
}

func (report *Report) judgeRetention() {
	for _, l := range report.Losses {
		report.remark(KindLoss, true, "topic %s, partition %d: offsets %d to %d left Kafka (%s) before they reached %s; "+
			"`oncesink losses ack` accepts the loss", l.Topic, l.Partition, l.From, l.To-1, l.Cause, l.Table)
	}
	for _, r := range report.RemovedUnread {
		report.remark(KindLoss, true, "topic %s, partition %d: retention removed offsets %d to %d before the group read them; "+
			"`oncesink run` records the loss and reads on", r.Topic, r.Partition, r.From, r.To-1)
	}
	if n := report.RemovedLen(); n > 0 {
		// Every topic loses its oldest records. That fails only a range that names them, or that has no others.
		sel := report.Selection
		named := sel.From.IsOffset() || sel.To.IsOffset() && report.Len() == 0
		report.remark(KindRemoved, named, "%s removed by retention, and not checked", ui.Plural(n, "offset"))
	}
}
