package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"oncesink/config"
	"oncesink/consumer/repair"
	"oncesink/internal/logging"
	"oncesink/internal/ui"
)

// routeFlags narrow a command to some of the configured routes and topics.
type routeFlags struct {
	settings       *settings
	routes, topics []string
	// configured is every route, chosen or not, once load has run.
	configured []config.Route
}

func (f *routeFlags) register(cmd *cobra.Command, s *settings) {
	f.settings = s
	cmd.Flags().StringSliceVar(&f.routes, "route", nil, "only the routes with these `names`")
	cmd.Flags().StringSliceVar(&f.topics, "topic", nil, "only the topics with these `names`")
	f.complete(cmd, "route", func(r config.Route) string { return cobra.CompletionWithDesc(r.Name, r.Table) })
	f.complete(cmd, "topic", func(r config.Route) string { return r.Topic })
	cmd.ValidArgsFunction = cobra.NoFileCompletions
}

func (f *routeFlags) complete(cmd *cobra.Command, flag string, of func(config.Route) string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, func(cmd *cobra.Command, _ []string, _ string) (words []cobra.Completion, _ cobra.ShellCompDirective) {
		if cfg, _, err := f.settings.load(cmd, "kafka.brokers", "kafka.group", "postgres.url"); err == nil {
			for _, r := range cfg.Routes {
				if word := of(r); word != "" && !slices.Contains(words, word) {
					words = append(words, word)
				}
			}
		}
		return words, cobra.ShellCompDirectiveNoFileComp
	}))
}

// suggest completes a flag with fixed words, and never with file names.
func suggest(cmd *cobra.Command, flag string, words ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}

// read loads the configuration. Where it names no topic, --topic does, as it does for run.
func (f *routeFlags) read(cmd *cobra.Command, optional ...string) (*config.Config, error) {
	cfg, _, err := f.settings.load(cmd, optional...)
	if err != nil && len(f.topics) == 1 {
		named := *f.settings
		named.sets = append(slices.Clip(named.sets), "routes.topic="+f.topics[0])
		if withTopic, _, failure := named.load(cmd, optional...); failure == nil || named.file == "" {
			return withTopic, failure
		}
	}
	return cfg, err
}

// load returns the configuration with only the chosen routes.
func (f *routeFlags) load(cmd *cobra.Command, optional ...string) (*config.Config, error) {
	cfg, err := f.read(cmd, optional...)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, r := range cfg.Routes {
		names = append(names, r.Name)
	}
	for _, name := range f.routes {
		if !slices.Contains(names, name) {
			return nil, usageError{fmt.Errorf("--route: there is no route %q; the routes are %s", name, strings.Join(names, ", "))}
		}
	}
	f.configured = slices.Clone(cfg.Routes)
	cfg.Routes = slices.DeleteFunc(cfg.Routes, func(r config.Route) bool {
		return len(f.routes) > 0 && !slices.Contains(f.routes, r.Name) || len(f.topics) > 0 && !slices.ContainsFunc(f.topics, r.Matches)
	})
	for _, topic := range f.topics {
		if !slices.ContainsFunc(cfg.Routes, func(r config.Route) bool { return r.Matches(topic) }) {
			return nil, usageError{fmt.Errorf("--topic: no chosen route reads %q", topic)}
		}
	}
	return cfg, nil
}

// narrowPatterns has each topic_pattern match only those of its topics that --topic names.
func (f *routeFlags) narrowPatterns(cfg *config.Config) {
	for i, route := range cfg.Routes {
		var names []string
		for _, topic := range f.topics {
			if route.TopicPattern != nil && route.Matches(topic) {
				names = append(names, regexp.QuoteMeta(topic))
			}
		}
		if len(names) > 0 {
			cfg.Routes[i].TopicPattern = regexp.MustCompile("^(?:" + strings.Join(names, "|") + ")$")
		}
	}
}

// rangeFlags choose a range of the routes' topics.
type rangeFlags struct {
	routeFlags
	from, to   string
	partitions []int32
	rate       uint32
}

const boundsHelp = `--from and --to take earliest, latest, an offset (the same in every partition),
a time (2026-03-01, "2026-03-01 09:30+01:00"; UTC unless it has an offset), or
how long ago (90m, 2h, 7d). The range includes --from and leaves out --to. Times
choose records by their timestamps, wherever in a partition they lie.`

func (f *rangeFlags) register(cmd *cobra.Command, s *settings, fromDefault string) {
	flags := cmd.Flags()
	flags.StringVar(&f.from, "from", "", "`start` of the range: earliest, a time or an offset "+fromDefault)
	flags.StringVar(&f.to, "to", "", "`end` of the range (default: the live group's checkpoint)")
	flags.Int32SliceVar(&f.partitions, "partition", nil, "only the partitions with these `numbers`")
	flags.Lookup("partition").DefValue = ""
	flags.Uint32Var(&f.rate, "rate", 0, "read at most this many `records` a second")
	f.routeFlags.register(cmd, s)
	suggest(cmd, "from", "earliest", "1h", "1d")
	suggest(cmd, "to", "latest", "1h", "1d")
	suggest(cmd, "partition")
	suggest(cmd, "rate")
}

func (f *rangeFlags) selection(cmd *cobra.Command) (sel repair.Selection, err error) {
	if err := refuseEmpty(cmd, "route", "topic", "ignore", "fill"); err != nil {
		return sel, err
	}
	sel.Topics, sel.Partitions, sel.Now = f.topics, f.partitions, time.Now().Truncate(time.Millisecond)
	parse := func(text string, _ time.Time) (repair.Bound, error) { return repair.ParseBound(text, sel.Now) }
	if sel.From, err = parseFlag(cmd, "from", parse); err == nil {
		sel.To, err = parseFlag(cmd, "to", parse)
	}
	return sel, err
}

// refuseEmpty keeps an unset shell variable from widening a command to everything.
func refuseEmpty(cmd *cobra.Command, flags ...string) error {
	for _, name := range flags {
		flag := cmd.Flags().Lookup(name)
		if flag != nil && flag.Changed && slices.Contains([]string{"", "[]"}, flag.Value.String()) {
			return usageError{fmt.Errorf("--%s is empty", name)}
		}
	}
	return nil
}

// ignoredColumns returns the columns that --ignore names, as the tables spell them.
func ignoredColumns(c *repair.Repairer, names []string) (columns []string, err error) {
	for _, name := range names {
		before := len(columns)
		for _, table := range c.Tables() {
			if column, ok := table.ColumnName(name); ok {
				columns = append(columns, column)
			}
		}
		if len(columns) == before {
			return nil, usageError{fmt.Errorf("--ignore: no chosen route fills a column %q", name)}
		}
	}
	return columns, nil
}

// sharesKeys reports whether a route that was not chosen can have stored the keys of one that was.
func (f *routeFlags) sharesKeys(chosen []config.Route) bool {
	for _, other := range f.configured {
		same := func(r config.Route) bool { return r.Name == other.Name }
		shares := func(r config.Route) bool {
			return r.Table == other.Table || r.KeySpace != "" && r.KeySpace == other.KeySpace
		}
		if !slices.ContainsFunc(chosen, same) && slices.ContainsFunc(chosen, shares) {
			return true
		}
	}
	return false
}

// parseFlag reads a flag that may hold a time. One that is given empty, as by an
// unset shell variable, is an error and not the default.
func parseFlag[T any](cmd *cobra.Command, name string, parse func(string, time.Time) (T, error)) (value T, err error) {
	if flag := cmd.Flags().Lookup(name); flag.Changed {
		if value, err = parse(flag.Value.String(), time.Now()); err != nil {
			err = usageError{fmt.Errorf("--%s %q: %w", name, flag.Value, err)}
		}
	}
	return value, err
}

// withConsumer does work that has an end, with a progress display in place of the log's info lines.
func (f *routeFlags) withConsumer(cmd *cobra.Command, cfg *config.Config, work func(*repair.Repairer, *ui.Progress) error) error {
	return withRepairer(cmd, cfg, f.configured, work)
}

// withRepairer is withConsumer for a configuration whose routes are some of all.
func withRepairer(cmd *cobra.Command, cfg *config.Config, all []config.Route, work func(*repair.Repairer, *ui.Progress) error) error {
	progress := ui.NewProgress(cmd.ErrOrStderr())
	defer progress.Stop()
	logCfg := cfg.Log
	if logCfg.Format != "json" && logging.IsTerminal(cmd.ErrOrStderr()) {
		logCfg.Format = "text"
	}
	log := logging.To(progress, logCfg)
	if log.Level() == zap.InfoLevel {
		log = log.WithOptions(zap.IncreaseLevel(zap.WarnLevel))
	}
	c, err := repair.New(cmd.Context(), cfg, all, log)
	if err == nil {
		defer c.Close()
		err = work(c, progress)
	}
	if _, ok := errors.AsType[*repair.SelectionError](err); ok {
		return usageError{err}
	}
	if err != nil && cmd.Context().Err() != nil {
		return errors.New("interrupted")
	}
	return err
}

// describeScope says what was read, and what was left out.
func describeScope(scope *repair.Scope) string {
	sel := scope.Selection
	var text strings.Builder
	fmt.Fprintf(&text, "Range: %s in %s", ui.Plural(scope.Len(), "offset"), ui.Plural(len(scope.Ranges), "partition"))
	if from := sel.From.String(); from != "" {
		text.WriteString(", from " + from)
	}
	if to := sel.To.String(); to != "" {
		text.WriteString(", up to " + to)
	}
	text.WriteString(".\n")
	if scope.OutsideTimes > 0 {
		fmt.Fprintf(&text, "Left out: %s among them, with timestamps outside those times.\n", ui.Plural(scope.OutsideTimes, "record"))
	}
	if scope.BeforeStart > 0 {
		fmt.Fprintf(&text, "Left out: %s before the group's start (kafka.start); --from earliest includes them.\n", ui.Plural(scope.BeforeStart, "offset"))
	}
	if scope.PastCheckpoint > 0 {
		fmt.Fprintf(&text, "Left out: %s past the live group's checkpoint, for `oncesink run` to load.\n", ui.Plural(scope.PastCheckpoint, "offset"))
	}
	for _, topic := range scope.NoCheckpoint {
		fmt.Fprintf(&text, "The group has no checkpoint for %s, so only the end of the log limits the range.\n", topic)
	}
	if len(scope.Removed) > 0 {
		text.WriteString("Retention has removed these offsets, so they could not be read:\n")
		removed := ui.NewTable().AlignRight(3)
		for _, r := range scope.Removed {
			removed.Row("", r.Topic, "partition", fmt.Sprint(r.Partition), fmt.Sprintf("%d to %d", r.From, r.To-1))
		}
		text.WriteString(removed.String())
	}
	return text.String()
}
