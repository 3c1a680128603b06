package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"go.uber.org/zap"

	"oncesink/cmd/oncesink/internal/infer"
	"oncesink/config"
	"oncesink/consumer/fetch"
	"oncesink/internal/decode"
	"oncesink/internal/kafka"
	"oncesink/internal/ui"
	"oncesink/sink"
	"oncesink/sink/admin"
)

func init() { commands = append(commands, initCommand) }

type initFlags struct {
	settings               *settings
	sample                 uint32
	output                 string
	apply, onlySQL, asJSON bool
}

// initReport is what init found and did.
type initReport struct {
	Topic    string          `json:"topic"`
	Sampled  int             `json:"sampled"`
	Format   config.Format   `json:"format"`
	Envelope config.Envelope `json:"envelope"`
	Table    string          `json:"table"`
	Exists   bool            `json:"table_exists"`
	*infer.Proposal
	Config string `json:"config"`
	// Variables must be set for Config to be read.
	Variables []string `json:"variables"`
	Applied   bool     `json:"applied"`
	Written   string   `json:"written_to,omitempty"`
}

func initCommand(s *settings) *cobra.Command {
	f := initFlags{settings: s}
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Propose a table and a configuration for a topic",
		Long: `Sample a topic, or read its schema, and propose a table, a key and a
configuration. It needs only --brokers and --topic, and changes nothing unless
you give --apply or --output.

The key is one that the records declare or that the sample supports, or else
each record's place in Kafka, under which no record is dropped. For Debezium's
topics and compacted ones it is the Kafka key, with keep: last.

With --postgres-url and a table that exists, it proposes only the configuration
and any index or column that oncesink needs. --table, --key, --format, --group
and --set routes.keep=first overrule its guesses. Secrets are written as
references to environment variables.`,
		Example: `  oncesink init --brokers localhost:9092 --topic orders
  oncesink init --brokers localhost:9092 --topic orders --key order_id \
      --postgres-url postgres://localhost/shop --apply -o oncesink.yaml
  oncesink init --brokers localhost:9092 --topic orders --sql > orders.sql`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	registerSample(cmd, &f.sample)
	flags.StringVarP(&f.output, "output", "o", "", "write the configuration to this new `file`")
	flags.BoolVar(&f.apply, "apply", false, "run the proposed SQL")
	flags.BoolVar(&f.onlySQL, "sql", false, "print only the SQL")
	flags.BoolVar(&f.asJSON, "json", false, "print JSON")
	cmd.MarkFlagsMutuallyExclusive("sql", "json")
	cobra.CheckErr(cmd.MarkFlagFilename("output", "yaml", "yml"))
	return cmd
}

const maxSample = 100_000

func registerSample(cmd *cobra.Command, size *uint32) {
	cmd.Flags().Uint32Var(size, "sample", 1000, "study this `number` of records, from both ends of every partition")
	suggest(cmd, "sample")
}

func checkSample(size uint32) error {
	if size < 1 || size > maxSample {
		return usageError{fmt.Errorf("--sample must be from 1 to %s", ui.Count(maxSample))}
	}
	return nil
}

func (f *initFlags) load(cmd *cobra.Command) (*config.Config, *zap.Logger, error) {
	if err := checkSample(f.sample); err != nil {
		return nil, nil, err
	}
	cfg, log, err := f.settings.load(cmd, "kafka.group", "postgres.url", "routes.table", "routes.keep")
	switch {
	case errors.Is(err, errNoConfiguration):
		return nil, nil, usageError{errors.New("give --brokers and --topic")}
	case err != nil:
		return nil, nil, err
	case len(cfg.Routes) > 1 || cfg.Routes[0].Topic == "":
		return nil, nil, usageError{errors.New("init studies one topic: give --topic, with a file that has at most one route")}
	case f.apply && cfg.Postgres.URL == "":
		return nil, nil, usageError{errors.New("--apply needs --postgres-url")}
	}
	if _, err := os.Lstat(f.output); err == nil {
		return nil, nil, usageError{fmt.Errorf("%s exists, and init never overwrites a file: remove it, or choose another with --output", f.output)}
	}
	route := &cfg.Routes[0]
	if route.Name == route.Table {
		route.Name = ""
	}
	route.Table = cmp.Or(route.Table, infer.TableName(route.Topic))
	if err := infer.CheckTableName(route.Table); err != nil {
		return nil, nil, usageError{err}
	}
	cfg.Kafka.Group = cmp.Or(cfg.Kafka.Group, route.Topic+"-sink")
	return cfg, log, nil
}

func (f *initFlags) run(cmd *cobra.Command) error {
	cfg, log, err := f.load(cmd)
	if err != nil {
		return err
	}
	ctx := cmd.Context()
	var db *sink.DB
	if cfg.Postgres.URL != "" {
		if db, err = sink.Open(ctx, cfg.Postgres); err != nil {
			return err
		}
		defer db.Close()
		if err := db.Ping(ctx); err != nil {
			return fmt.Errorf("postgres: %w", err)
		}
	}
	report, err := propose(ctx, cfg, db, int(f.sample), log)
	if err != nil {
		return err
	}

	// The file comes first: it is the step that is easy to undo.
	if f.output != "" {
		if err := writeNew(f.output, report.Config); err != nil {
			return err
		}
		report.Written = f.output
	}
	if f.apply && report.SQL != "" {
		if err := db.Apply(ctx, report.SQL); err != nil {
			if f.output != "" {
				err = errors.Join(err, os.Remove(f.output))
			}
			return fmt.Errorf("apply the SQL: %w\n--sql prints it for an administrator", err)
		}
		report.Applied = true
	}
	if f.asJSON {
		return ui.JSON(cmd.OutOrStdout(), report)
	}
	text := report.SQL
	if !f.onlySQL {
		text = describeProposal(report)
	}
	_, err = io.WriteString(cmd.OutOrStdout(), text)
	return err
}

// propose studies the only route's topic, and its table if db has one.
func propose(ctx context.Context, cfg *config.Config, db *sink.DB, size int, log *zap.Logger) (_ *initReport, err error) {
	in := infer.Input{Route: cfg.Routes[0], Limits: cfg.Limits}
	if in.Registry, err = decode.NewRegistry(cfg.Registry); err != nil {
		return nil, err
	}
	if db != nil {
		if in.Table, err = admin.ReadOutline(ctx, db, in.Route.Table); err != nil {
			return nil, err
		}
	}
	reader, err := fetch.NewReader(cfg, log)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	if err := reader.Ping(ctx); err != nil {
		return nil, err
	}
	if in.Records, err = reader.Sample(ctx, []string{in.Route.Topic}, size); err != nil {
		return nil, err
	}
	in.Compacted = isCompacted(ctx, reader, in.Route.Topic)
	proposal, err := infer.Propose(ctx, in)
	if err != nil {
		return nil, err
	}
	route := proposal.Route
	if in.Table != nil && route.UniqueBy == config.UniqueByLedger {
		if proposal.SQL, err = lookupIndexes(ctx, db, route); err != nil {
			return nil, err
		}
	}

	proposed := *cfg
	proposed.Routes = []config.Route{route}
	proposed.Postgres.URL = cmp.Or(cfg.Postgres.URL, "unknown") // not a URL, so it is written as a reference
	report := &initReport{
		Topic: route.Topic, Sampled: len(in.Records), Format: route.Format, Envelope: route.Envelope,
		Table: route.Table, Exists: in.Table != nil, Proposal: proposal,
	}
	text, variables := config.Marshal(&proposed)
	report.Config, report.Variables = text, append([]string{}, variables...)
	return report, nil
}

// isCompacted is true only if the brokers say so. Reading a topic needs no right to see its settings.
func isCompacted(ctx context.Context, reader *fetch.Reader, topic string) bool {
	ctx, cancel := context.WithTimeout(ctx, kafka.Timeout)
	defer cancel()
	described, err := kadm.NewClient(reader.Client()).DescribeTopicConfigs(ctx, topic)
	return err == nil && len(described) == 1 && slices.ContainsFunc(described[0].Configs, func(setting kadm.Config) bool {
		return setting.Key == "cleanup.policy" && strings.Contains(setting.MaybeValue(), "compact")
	})
}

// lookupIndexes returns the plain indexes that a ledger route's table lacks.
func lookupIndexes(ctx context.Context, db *sink.DB, route config.Route) (string, error) {
	table, err := db.Describe(ctx, route)
	if err != nil {
		return "", err
	}
	return strings.Join(append(table.MissingIndexes(), ""), "\n"), nil
}

func writeNew(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}
