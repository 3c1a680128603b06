// Package check tests a configuration against its servers, and writes to none of
// them. It goes on after a failure, so that one run shows every problem.
package check

import (
	"context"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"go.uber.org/zap"

	"oncesink/config"
	"oncesink/consumer/fetch"
	"oncesink/dedupe"
	"oncesink/internal/decode"
	"oncesink/sink"
	"oncesink/sink/admin"
)

// Level is how much a finding matters.
type Level string

// The levels. A failure keeps run from loading or, if it is Redis's, from using Redis.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Failure Level = "failure"
)

// Finding is the result of one test.
type Finding struct {
	// Subject is a server, or "route NAME".
	Subject string `json:"subject"`
	Level   Level  `json:"level"`
	Text    string `json:"text"`
	// Fix is SQL or a command, where Text does not say what to do.
	Fix string `json:"fix,omitempty"`
}

// Report is all that was found.
type Report struct {
	OK       bool      `json:"ok"`
	Failures int       `json:"failures"`
	Warnings int       `json:"warnings"`
	Findings []Finding `json:"findings"`
	Samples  []Sample  `json:"samples"`
}

// Options adds to the configuration what the command line chose.
type Options struct {
	// Configured is every route, checked or not: the tables of all count in their key spaces.
	Configured []config.Route
	// Sample is the number of records that are tried, and Show that of the rows, and of the dead letters, in the report.
	Sample, Show int
}

// checker has nil in place of a server that does not answer.
type checker struct {
	Report
	cfg      *config.Config
	opts     Options
	log      *zap.Logger
	db       *sink.DB
	session  admin.Session
	reader   *fetch.Reader
	topics   []string
	registry *decode.Registry
}

// Run makes every test that the servers allow.
func Run(ctx context.Context, cfg *config.Config, opts Options, log *zap.Logger) *Report {
	c := &checker{cfg: cfg, opts: opts, log: log, Report: Report{Samples: []Sample{}}}
	if reader, err := fetch.NewReader(cfg, log); c.on("kafka").passes(err) {
		defer reader.Close()
		c.checkKafka(ctx, reader)
	}
	if db, err := sink.Open(ctx, cfg.Postgres); c.on("postgres").passes(err) {
		defer db.Close()
		c.checkPostgres(ctx, db)
	}
	c.checkRedis(ctx)
	c.checkRegistry(ctx)
	for _, route := range cfg.Routes {
		c.checkRoute(ctx, route)
	}
	c.OK = c.Failures == 0
	return &c.Report
}

// subject records findings about one thing.
type subject struct {
	report *Report
	name   string
}

func (r *Report) on(name string) subject { return subject{r, name} }

func (s subject) add(level Level, fix, format string, args ...any) {
	s.report.Findings = append(s.report.Findings, Finding{s.name, level, fmt.Sprintf(format, args...), strings.TrimSpace(fix)})
	switch level {
	case Failure:
		s.report.Failures++
	case Warning:
		s.report.Warnings++
	}
}

func (s subject) ok(format string, args ...any) { s.add(OK, "", format, args...) }

// passes records an error as a failure. The errors of the other packages name their own fixes.
func (s subject) passes(err error) bool {
	if err != nil {
		text, fix, _ := strings.Cut(err.Error(), "; run: ")
		s.add(Failure, fix, "%s", text)
	}
	return err == nil
}

func (c *checker) checkRedis(ctx context.Context) {
	on := c.on("redis")
	if c.cfg.Redis.URL == "" {
		on.ok("not configured, which changes only the speed")
		return
	}
	cache, err := dedupe.Open(c.cfg.Redis, zap.NewNop())
	if !on.passes(err) {
		return
	}
	defer cache.Close()
	if !on.passes(cache.Ping(ctx)) || !on.passes(cache.Permitted(ctx)) {
		return
	}
	info, err := cache.Info(ctx)
	if err != nil {
		on.add(Warning, "", "it answers, but its memory limit is unknown: %v", err)
		return
	}
	on.ok("%s %s, %s, %s in use", info.Server, info.Version, info.Mode, humanize.IBytes(uint64(info.MemoryUsed)))
	bound, limit := humanize.IBytes(uint64(c.cfg.Redis.MaxMemory)), humanize.IBytes(uint64(info.MemoryLimit))
	switch {
	case info.MemoryLimit == 0:
		on.ok("it has no memory limit, and needs none for marks: redis.max_memory keeps them within %s", bound)
	case info.MemoryLimit < int64(c.cfg.Redis.MaxMemory):
		on.add(Warning, "lower redis.max_memory, or raise Redis's maxmemory",
			"marks may take %s and its memory limit is %s, so they could crowd out other keys", bound, limit)
	default:
		on.ok("redis.max_memory keeps marks within %s of its %s", bound, limit)
	}
}

func (c *checker) checkRegistry(ctx context.Context) {
	on := c.on("schema_registry")
	var err error
	if c.registry, err = decode.NewRegistry(c.cfg.Registry); on.passes(err) && c.registry != nil && on.passes(c.registry.Ping(ctx)) {
		on.ok("it answers, and accepts the credentials")
	}
}
