package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"oncesink/cmd/oncesink/internal/status"
	"oncesink/internal/logging"
	"oncesink/internal/ui"
)

func init() { commands = append(commands, statusCommand) }

type statusFlags struct {
	routeFlags
	watch, asJSON bool
	interval      time.Duration
}

func statusCommand(s *settings) *cobra.Command {
	var f statusFlags
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each partition's owner, lag and checkpoint, the dead letters and Redis",
		Long: `Show how far the group has come, from outside it. LAG counts the offsets past the
checkpoint, and BEHIND is the age of the oldest record among them.

With a server down it shows what the others know. It then exits 1, unless that
server is Redis, which changes only the speed.`,
		Example: `  oncesink status -c oncesink.yaml
  oncesink status -c oncesink.yaml --watch
  oncesink status -c oncesink.yaml --json | jq '[.partitions[].lag_records] | add'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.register(cmd, s)
	cmd.Flags().BoolVarP(&f.watch, "watch", "w", false, "keep it live until interrupted; with --json, print a line for each reading")
	cmd.Flags().DurationVar(&f.interval, "interval", 2*time.Second, "`time` between the readings of --watch")
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print JSON")
	suggest(cmd, "interval", "1s", "5s", "1m")
	return cmd
}

func (f *statusFlags) run(cmd *cobra.Command) error {
	if f.interval < 100*time.Millisecond {
		return usageError{errors.New("--interval must be at least 100ms")}
	}
	cfg, err := f.load(cmd)
	if err != nil {
		return err
	}
	f.narrowPatterns(cfg)
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	observer, err := status.NewObserver(ctx, cfg, logging.To(cmd.ErrOrStderr(), cfg.Log))
	if err != nil {
		return err
	}
	defer observer.Close()
	for s := observer.Read(ctx); ctx.Err() == nil; s = observer.Read(ctx) {
		if err := f.print(out, s); err != nil || !f.watch {
			return errors.Join(err, serverFailure("kafka", s.Errors.Kafka), serverFailure("postgres", s.Errors.Postgres))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(f.interval):
		}
	}
	if f.watch {
		return nil
	}
	return errors.New("interrupted")
}

func serverFailure(server, problem string) error {
	if problem == "" {
		return nil
	}
	return errors.New(server + ": " + problem)
}

func (f *statusFlags) print(out io.Writer, s *status.Status) error {
	switch {
	case f.asJSON && f.watch:
		return json.NewEncoder(out).Encode(s)
	case f.asJSON:
		return ui.JSON(out, s)
	}
	text := describeStatus(s)
	if f.watch {
		text = onScreen(out, ui.Time(s.Time)+"\n"+text)
	}
	_, err := io.WriteString(out, text)
	return err
}

// onScreen makes text replace what a terminal shows, cut to its size. Elsewhere, readings follow one another.
func onScreen(out io.Writer, text string) string {
	const home, eraseLine, eraseRest = "\x1b[H", "\x1b[K", "\x1b[J"
	file, ok := out.(*os.File)
	if !ok || os.Getenv("TERM") == "dumb" {
		return text + "\n"
	}
	width, height, err := term.GetSize(int(file.Fd()))
	if err != nil || width < 2 || height < 3 {
		return text + "\n"
	}
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	if len(lines) >= height {
		lines = append(lines[:height-2], "… and "+ui.Plural(len(lines)-height+2, "more line"))
	}
	screen := home
	for _, line := range lines {
		screen += ui.Shorten(line, width-1) + eraseLine + "\n"
	}
	return screen + eraseRest
}

// describeStatus puts the partitions last, since a screen may not hold them all.
func describeStatus(s *status.Status) string {
	group := fmt.Sprintf("%s: %s, %s, %s protocol", s.Group.Name, strings.ToLower(s.Group.State), ui.Plural(s.Group.Members, "member"), s.Group.Protocol)
	if s.Group.State == "" {
		group = s.Group.Name
	} else if s.Group.Members == 0 {
		group = s.Group.Name + ": no member is running"
	}
	summary := ui.NewTable()
	summary.Row("Group", group)

	partitions := ui.NewTable("TOPIC", "PARTITION", "OWNER", "CHECKPOINT", "END", "LAG", "BEHIND").AlignRight(1, 3, 4, 5, 6)
	var lag *int64
	for _, p := range s.Partitions {
		behind := "-"
		if p.LagSeconds != nil {
			behind = "0s"
		}
		if p.LagSeconds != nil && *p.LagSeconds > 0 {
			behind = ui.Duration(time.Duration(*p.LagSeconds * float64(time.Second)))
		}
		if p.Lag != nil {
			lag = new(*cmp.Or(lag, new(int64)) + *p.Lag)
		}
		partitions.Row(p.Topic, fmt.Sprint(p.Partition), ownerText(p.Owner), countText(p.Checkpoint), countText(p.End), countText(p.Lag), behind)
	}
	summary.Row("Lag", countText(lag))

	letters := ui.NewTable("ROUTE", "DEAD LETTERS", "LAST", "REASON").AlignRight(1)
	var total int64
	for _, r := range s.DeadLetters {
		total += r.Count
		letters.Row(r.Route, ui.Count(r.Count), ui.Duration(s.Time.Sub(r.Last))+" ago", ui.Shorten(r.Reason, reasonWidth))
	}
	if s.Errors.Postgres == "" || total > 0 {
		summary.Row("Dead letters", ui.Count(total))
	}
	if len(s.Losses) > 0 {
		summary.Row("Lost", ui.Plural(len(s.Losses), "range")+" that left Kafka unread; `oncesink losses ack` accepts that")
	}
	for _, horizon := range s.Horizons {
		summary.Row("Partitions", horizon.String())
	}
	summary.Row("Redis", redisText(s))
	for _, problem := range [][2]string{{"Kafka", s.Errors.Kafka}, {"Postgres", s.Errors.Postgres}} {
		if problem[1] != "" {
			summary.Row(problem[0], "FAILED: "+strings.Join(strings.Fields(problem[1]), " "))
		}
	}
	text := summary.String()
	if len(s.Losses) > 0 {
		text += "\n" + describeLosses(s.Losses)
	}
	if total > 0 {
		text += "\n" + letters.String()
	}
	text += describeFields(s.Fields)
	if len(s.Partitions) > 0 {
		text += "\n" + partitions.String()
	}
	return text
}

func countText(n *int64) string {
	if n == nil {
		return "-"
	}
	return ui.Count(*n)
}

// ownerText tells members on one host apart by their instance id, or else by the end of their member id.
func ownerText(m *status.Member) string {
	if m == nil {
		return "-"
	}
	return *cmp.Or(m.InstanceID, new(m.ID[max(len(m.ID)-6, 0):])) + "@" + strings.TrimPrefix(m.Host, "/")
}

func redisText(s *status.Status) string {
	switch {
	case s.Errors.Redis != "":
		return "down, so loading is slower: " + s.Errors.Redis
	case s.Redis == nil:
		return "not configured"
	}
	limit := "no limit"
	if s.Redis.MemoryLimit > 0 {
		limit = "limit " + humanize.IBytes(uint64(s.Redis.MemoryLimit))
	}
	return fmt.Sprintf("up: %s %s, %s, %s in use, %s", s.Redis.Server, s.Redis.Version, s.Redis.Mode, humanize.IBytes(uint64(s.Redis.MemoryUsed)), limit)
}
