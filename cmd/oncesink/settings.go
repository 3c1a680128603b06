package main

import (
	"cmp"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"oncesink/config"
	"oncesink/internal/logging"
)

// settingFlags are the settings that have a flag of their own; --set reaches the rest.
var settingFlags = []struct {
	name, setting, usage string
	list                 bool
}{
	{"brokers", "kafka.brokers", "Kafka brokers, as `host:port,...`", true},
	{"group", "kafka.group", "consumer group `name`", false},
	{"postgres-url", "postgres.url", "Postgres `URL`", false},
	{"redis-url", "redis.url", "Redis `URL` (optional)", false},
	{"registry-url", "schema_registry.url", "schema registry `URL`", false},
	{"topic", "routes.topic", "`name` of the topic to read", false},
	{"table", "routes.table", "`name` of the table to fill", false},
	{"key", "routes.key", "the business key's `column,...` (default: the table's unique index)", true},
	{"format", "routes.format", "`format` of the records: json (default), avro, protobuf or text", false},
	{"listen", "http.listen", "serve metrics and health on `host:port`", false},
	{"log-level", "log.level", "`level` of the log: debug, info (default), warn or error", false},
}

// settingWords complete the flags that take one of a few words.
var settingWords = map[string][]string{
	"format":    {"json", "avro", "protobuf", "text"},
	"log-level": {"debug", "info", "warn", "error"},
}

var errNoConfiguration = errors.New("no configuration: give -c FILE, or --brokers, --group, --postgres-url, --topic and --table")

// settings holds the flags that every command shares.
type settings struct {
	file   string
	values [][]string // by position in settingFlags
	sets   []string
}

func newSettings(root *cobra.Command) *settings {
	s := &settings{values: make([][]string, len(settingFlags))}
	flags := root.PersistentFlags()
	flags.StringVarP(&s.file, "config", "c", "", "configuration `file` (or ONCESINK_CONFIG)")
	for i, f := range settingFlags {
		flags.StringArrayVar(&s.values[i], f.name, nil, f.usage)
	}
	flags.StringArrayVar(&s.sets, "set", nil, "any `setting=value`, such as kafka.start=latest; may be repeated")
	cobra.CheckErr(root.MarkPersistentFlagFilename("config", "yaml", "yml"))
	for _, f := range settingFlags {
		suggest(root, f.name, settingWords[f.name]...)
	}
	suggest(root, "set")
	return s
}

// load reads the configuration and makes the logger. optional lists the
// required settings that the command can do without, such as kafka.group.
func (s *settings) load(cmd *cobra.Command, optional ...string) (*config.Config, *zap.Logger, error) {
	sources := config.Sources{
		File:      cmp.Or(s.file, os.Getenv(config.FileVariable)),
		Overrides: config.Environment(),
		Optional:  optional,
	}
	for _, set := range s.sets {
		setting, value, ok := strings.Cut(set, "=")
		if !ok {
			return nil, nil, usageError{errors.New("--set takes setting=value, such as kafka.start=latest")}
		}
		sources.Overrides = append(sources.Overrides, config.Override{Setting: setting, Value: value, Source: "--set"})
	}
	for i, f := range settingFlags {
		if len(s.values[i]) > 1 && !f.list {
			return nil, nil, usageError{errors.New("--" + f.name + " is given more than once")}
		}
		if len(s.values[i]) > 0 {
			sources.Overrides = append(sources.Overrides, config.Override{Setting: f.setting, Value: strings.Join(s.values[i], ","), Source: "--" + f.name})
		}
	}
	cfg, err := config.Read(sources)
	if err != nil && sources.File == "" && len(sources.Overrides) == 0 {
		err = usageError{errNoConfiguration}
	}
	if err != nil {
		return nil, nil, err
	}
	limitMemory(cfg)
	return cfg, logging.To(cmd.ErrOrStderr(), cfg.Log), nil
}
