package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/spf13/cobra"

	"oncesink/cmd/oncesink/internal/check"
	"oncesink/cmd/oncesink/internal/infer"
	"oncesink/config"
	"oncesink/internal/logging"
	"oncesink/internal/mapping"
	"oncesink/internal/ui"
)

func init() { commands = append(commands, checkCommand) }

type checkFlags struct {
	routeFlags
	sample, show      uint32
	role              string
	schemaSQL, asJSON bool
}

func checkCommand(s *settings) *cobra.Command {
	var f checkFlags
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Test the connections, the grants and the mapping, and write nothing",
		Long: `Test every connection, right and index that run needs, and show sample records as
the rows or dead letters that they would become. It writes nothing and joins no
group. Each problem comes with its fix, and any failure makes the exit status 1.

Foreign keys, triggers and unique indexes other than the key's act only on a
real write, so they are not tried.`,
		Example: `  oncesink check -c oncesink.yaml
  oncesink check -c oncesink.yaml --route orders --sample 10000 --show 5
  oncesink check --schema-sql --role sink | psql shop`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.schemaSQL {
				return f.printSchema(cmd)
			}
			return f.run(cmd)
		},
	}
	f.register(cmd, s)
	registerSample(cmd, &f.sample)
	flags := cmd.Flags()
	flags.Uint32Var(&f.show, "show", 3, "show this `number` of rows, and of dead letters, for each route")
	flags.BoolVar(&f.schemaSQL, "schema-sql", false, "print the oncesink schema and its grants for an administrator; connects to nothing")
	flags.StringVar(&f.role, "role", "", "the `role` that --schema-sql grants to (default: the user in postgres.url, or oncesink)")
	flags.BoolVar(&f.asJSON, "json", false, "print JSON")
	cmd.MarkFlagsMutuallyExclusive("schema-sql", "json")
	suggest(cmd, "show")
	suggest(cmd, "role")
	return cmd
}

func (f *checkFlags) printSchema(cmd *cobra.Command) error {
	cfg, err := f.load(cmd, "kafka.brokers", "kafka.group", "postgres.url", "routes")
	if errors.Is(err, errNoConfiguration) {
		cfg = new(config.Config)
	} else if err != nil {
		return err
	}
	role := f.role
	if conn, err := pgconn.ParseConfig(string(cfg.Postgres.URL)); err == nil && cfg.Postgres.URL != "" {
		role = cmp.Or(role, conn.User)
	}
	for _, route := range cfg.Routes {
		if err := infer.CheckTableName(route.Table); err != nil {
			return usageError{err}
		}
	}
	_, err = io.WriteString(cmd.OutOrStdout(), check.SchemaSQL(cmp.Or(role, "oncesink"), cfg))
	return err
}

func (f *checkFlags) run(cmd *cobra.Command) error {
	if f.role != "" {
		return usageError{errors.New("--role goes with --schema-sql; check tests the role in postgres.url")}
	}
	if err := checkSample(f.sample); err != nil {
		return err
	}
	cfg, err := f.load(cmd)
	if err != nil {
		return err
	}
	for _, route := range cfg.Routes {
		if err := mapping.CheckExpressions(route); err != nil {
			return config.Invalid(fmt.Errorf("route %s: %w", route.Name, err))
		}
	}
	f.narrowPatterns(cfg)
	opts := check.Options{Configured: f.configured, Sample: int(f.sample), Show: int(f.show)}
	report := check.Run(cmd.Context(), cfg, opts, logging.To(cmd.ErrOrStderr(), cfg.Log))
	if cmd.Context().Err() != nil {
		return errors.New("interrupted")
	}
	if f.asJSON {
		err = ui.JSON(cmd.OutOrStdout(), report)
	} else {
		_, err = io.WriteString(cmd.OutOrStdout(), describeCheck(report))
	}
	if err == nil && !report.OK {
		first := report.Findings[slices.IndexFunc(report.Findings, func(f check.Finding) bool { return f.Level == check.Failure })]
		err = fmt.Errorf("%s, starting with %s: %s", ui.Plural(report.Failures, "failure"), first.Subject, first.Text)
	}
	return err
}

var levelLabels = map[check.Level]string{check.OK: "ok  ", check.Warning: "warn", check.Failure: "FAIL"}

func describeCheck(report *check.Report) string {
	const margin = "        "
	var text strings.Builder
	subject := ""
	for _, f := range report.Findings {
		if f.Subject != subject {
			subject = f.Subject
			text.WriteString(logging.Escape(subject) + "\n")
		}
		fmt.Fprintf(&text, "  %s  %s%s", levelLabels[f.Level], strings.TrimLeft(indented(margin, f.Text), " "), indented(margin+"  ", f.Fix))
	}
	for _, s := range report.Samples {
		text.WriteString(describeSample(s))
	}
	if report.OK {
		fmt.Fprintf(&text, "\nReady to run, with %s.\n", ui.Plural(report.Warnings, "warning"))
	}
	return text.String()
}

// describeSample gives each row a column of the display, since tables are wider than terminals.
func describeSample(s check.Sample) string {
	var text strings.Builder
	if len(s.Shown) > 0 {
		headings := []string{"PARTITION:OFFSET"}
		for _, r := range s.Shown {
			headings = append(headings, fmt.Sprintf("%d:%d", r.Partition, r.Offset))
		}
		rows := ui.NewTable(headings...)
		for _, column := range s.Columns {
			cells := []string{column}
			for _, r := range s.Shown {
				switch value, given := r.Row[column]; {
				case !given:
					cells = append(cells, "(default)")
				case value == nil:
					cells = append(cells, "NULL")
				default:
					cells = append(cells, ui.Shorten(*value, max(26, 72/len(s.Shown))))
				}
			}
			rows.Row(cells...)
		}
		fmt.Fprintf(&text, "\nRows of %s:\n%s", logging.Escape(s.Route), indented("  ", rows.String()))
	}
	if len(s.Rejected) > 0 {
		letters := ui.NewTable("TOPIC", "PARTITION", "OFFSET", "REASON").AlignRight(1, 2)
		for _, r := range s.Rejected {
			letters.Row(r.Topic, fmt.Sprint(r.Partition), fmt.Sprint(r.Offset), ui.Shorten(r.Reason, reasonWidth))
		}
		fmt.Fprintf(&text, "\nDead letters of %s, one for each reason:\n%s", logging.Escape(s.Route), indented("  ", letters.String()))
	}
	return text.String()
}
