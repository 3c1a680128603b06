package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"oncesink/config"
	"oncesink/consumer/repair"
	"oncesink/consumer/repair/audit"
	"oncesink/internal/logging"
	"oncesink/internal/ui"
)

func init() { commands = append(commands, verifyCommand) }

type verifyFlags struct {
	rangeFlags
	limit          uint32
	ignore         []string
	maxLag         string
	strict, asJSON bool
}

func verifyCommand(s *settings) *cobra.Command {
	var f verifyFlags
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Audit the topics against the tables, and name any missing rows",
		Long: `Read a range of the routes' topics, and look every record up in its table. It
writes nothing, and by default stops at the live group's checkpoint, so that
lag is not taken for loss.

It exits 1 if:
  - a record has neither a row nor a dead letter, or a key is stored twice;
  - a row matches none of its key's records;
  - most of a route's records are dead letters (with --strict, any);
  - the group has not loaded most of a topic, or is more than --max-lag behind;
  - retention removed records unread, until "oncesink losses ack".

` + boundsHelp,
		Example: `  oncesink verify -c oncesink.yaml
  oncesink verify -c oncesink.yaml --from 24h --route orders
  oncesink verify -c oncesink.yaml --json --limit 0 | jq '.routes[].missing.listed[].key'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.register(cmd, s, "(default: where the group started)")
	cmd.Flags().Uint32Var(&f.limit, "limit", 20, "list at most this `number` of each finding, or 0 for all; counts stay exact")
	cmd.Flags().StringSliceVar(&f.ignore, "ignore", nil, "do not compare these `columns`, which something else updates")
	cmd.Flags().StringVar(&f.maxLag, "max-lag", "15m", "fail if a record that the group has not loaded is older than this `duration`")
	cmd.Flags().BoolVar(&f.strict, "strict", false, "also fail on any dead letter, and on any row that the range does not explain")
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print JSON")
	suggest(cmd, "limit")
	suggest(cmd, "ignore")
	suggest(cmd, "max-lag", "5m", "1h", "1d")
	return cmd
}

func (f *verifyFlags) run(cmd *cobra.Command) error {
	sel, err := f.selection(cmd)
	if err != nil {
		return err
	}
	maxLag, err := config.ParseDuration(f.maxLag)
	if err != nil || maxLag < 0 {
		return usageError{fmt.Errorf("--max-lag %q: write a duration, such as 90s, 15m or 2d", f.maxLag)}
	}
	cfg, err := f.load(cmd)
	if err != nil {
		return err
	}
	cfg.Redis = config.Redis{}
	var report *audit.Report
	err = f.withConsumer(cmd, cfg, func(c *repair.Repairer, progress *ui.Progress) error {
		ignored, err := ignoredColumns(c, f.ignore)
		if err != nil {
			return err
		}
		report, err = audit.Verify(cmd.Context(), c, cfg.Routes, audit.Options{
			InspectOptions: repair.InspectOptions{Selection: sel, Ignored: ignored, Rate: int(f.rate), Progress: progress},
			Limit:          int(f.limit), MaxLag: maxLag, Strict: f.strict, SharedKeys: f.sharesKeys(cfg.Routes),
		})
		return err
	})
	if err != nil {
		return fmt.Errorf("not verified: %w", err)
	}
	if f.asJSON {
		err = ui.JSON(cmd.OutOrStdout(), report)
	} else {
		_, err = io.WriteString(cmd.OutOrStdout(), describeScope(report.Scope)+describeAudit(report, ui.Width(cmd.OutOrStdout())))
	}
	return errors.Join(err, report.Failure())
}

func describeAudit(report *audit.Report, width int) string {
	var text strings.Builder
	totals := ui.NewTable("ROUTE", "RECORDS", "STORED", "DIFFERENT", "DEAD LETTERS", "SKIPPED", "MISSING").AlignRight(1, 2, 3, 4, 5, 6)
	var records int64
	for _, r := range report.Routes {
		records += r.Records
		totals.Row(r.Route, ui.Count(r.Records), ui.Count(r.Stored+r.Superseded),
			ui.Count(r.Different.Count+r.Behind.Count+r.Undeleted.Count), ui.Count(r.DeadLetters.Count), ui.Count(r.Skipped), ui.Count(r.Missing.Count+r.Undecodable.Count))
		section := func(title string, count int64, listed int, table *ui.Table) {
			if count > 0 {
				fmt.Fprintf(&text, "\n%s: %s\n%s%s", ui.Shorten(r.Table, 200), title, table.Wrap(width), andMore(count, listed))
			}
		}
		list := func(title string, count int64, f audit.Findings, cells func(audit.Finding) []string, headings ...string) {
			table := ui.NewTable(append([]string{"TOPIC", "PARTITION", "OFFSET"}, headings...)...).AlignRight(1, 2)
			for _, one := range f.Listed {
				table.Row(append([]string{one.Topic, fmt.Sprint(one.Partition), fmt.Sprint(one.Offset)}, cells(one)...)...)
			}
			section(title, count, len(f.Listed), table)
		}
		differences := func(f audit.Finding) []string { return []string{keyText(f.Key), strings.Join(f.Columns, ", ")} }
		if r.Different.Count > r.Unmatched.Count { // or else the next list is the same
			list(ui.Plural(r.Different.Count, "record")+" whose key is stored with different values", r.Different.Count, r.Different,
				differences, "KEY", "DIFFERS IN")
		}
		list(ui.Plural(r.Unmatched.Count, "row")+" matching no record in the range", r.Unmatched.Count, r.Unmatched,
			differences, "KEY", "DIFFERS IN")
		keyAndTime := func(f audit.Finding) []string { return []string{ui.Time(f.Timestamp), keyText(f.Key)} }
		list(ui.Plural(r.Behind.Count, "record")+" newer than the stored row", r.Behind.Count, r.Behind, keyAndTime, "TIME", "KEY")
		list(ui.Plural(r.Undeleted.Count, "delete")+" whose row is still there", r.Undeleted.Count, r.Undeleted, keyAndTime, "TIME", "KEY")
		list(ui.Plural(r.DeadLetters.Count, "dead letter"), r.DeadLetters.Count, r.DeadLetters,
			func(f audit.Finding) []string { return []string{fmt.Sprint(f.ID), ui.Shorten(f.Reason, reasonWidth)} }, "ID", "REASON")
		list(ui.Plural(r.Undecodable.Count, "undecodable record")+" with no dead letter", r.Undecodable.Count, r.Undecodable,
			func(f audit.Finding) []string { return []string{ui.Shorten(f.Reason, reasonWidth)} }, "REASON")
		missing := r.MissingText()
		if r.Missing.Count != r.MissingRows {
			missing += ", of " + ui.Plural(r.Missing.Count, "record")
		}
		list(missing, r.MissingRows, r.Missing, keyAndTime, "TIME", "KEY")
		repeated := ui.NewTable("ROWS", "KEY").AlignRight(0)
		for _, k := range r.Repeated.Listed {
			repeated.Row(ui.Count(k.Rows), string(k.Key))
		}
		section(ui.Plural(r.Repeated.Count, "key")+" stored twice", r.Repeated.Count, len(r.Repeated.Listed), repeated)
	}
	text.WriteString("\n" + totals.String() + "\n")
	switch {
	case records == 0:
		text.WriteString("The range holds no record, so nothing was checked.\n")
	case len(report.Verdict) == 0:
		fmt.Fprintf(&text, "Nothing is missing: %s checked.\n", ui.Plural(records, "record"))
	case report.OK:
		fmt.Fprintf(&text, "%s checked and accounted for, but:\n", ui.Plural(records, "record"))
	default:
		fmt.Fprintf(&text, "Failed: %s checked.\n", ui.Plural(records, "record"))
	}
	for _, remark := range report.Verdict {
		if !remark.Fails { // those are the command's error
			text.WriteString("  " + logging.Escape(remark.Message) + "\n")
		}
	}
	return text.String()
}

// reasonWidth bounds a reason, which may quote a whole value, in a table. JSON has all of it.
const reasonWidth = 200

func andMore(count int64, listed int) string {
	if count <= int64(listed) {
		return ""
	}
	return fmt.Sprintf("… and %s more; --limit 0 lists all.\n", ui.Count(count-int64(listed)))
}

func keyText(key map[string]string) string {
	var parts []string
	for _, column := range slices.Sorted(maps.Keys(key)) {
		parts = append(parts, column+"="+key[column])
	}
	return strings.Join(parts, ", ")
}
