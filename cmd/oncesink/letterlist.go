package main

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"oncesink/internal/ui"
	"oncesink/sink"
	"oncesink/sink/admin"
)

type listFlags struct {
	letterFlags
	limit    uint32
	payloads bool
}

func listLettersCommand(s *settings) *cobra.Command {
	var f listFlags
	cmd := &cobra.Command{
		Use:   "list",
		Short: "Show the newest dead letters, and count all by reason",
		Long: `Show the newest dead letters, and count all that match by reason. Keys, values
and headers are shown only with --payloads, though a reason that Postgres gave
may quote the value that it refused.

` + letterTimesHelp,
		Example: `  oncesink dead-letters list -c oncesink.yaml
  oncesink dead-letters list -c oncesink.yaml --since 2h --reason "foreign key"
  oncesink dead-letters list -c oncesink.yaml --id 41 --payloads`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return f.withLetters(cmd, func(db *sink.DB, filter admin.LetterFilter, reasons []admin.ReasonCount) error {
				list, err := f.list(cmd.Context(), db, filter, reasons)
				if err != nil {
					return err
				}
				if f.asJSON {
					return ui.JSON(cmd.OutOrStdout(), list)
				}
				_, err = io.WriteString(cmd.OutOrStdout(), list.text(f.payloads, ui.Width(cmd.OutOrStdout())))
				return err
			})
		},
	}
	f.register(cmd, s)
	f.registerAll(cmd)
	cmd.Flags().Uint32Var(&f.limit, "limit", 20, "list at most this `number` of letters, or 0 for all; counts stay exact")
	cmd.Flags().BoolVar(&f.payloads, "payloads", false, "show each letter's key, value and headers")
	suggest(cmd, "limit")
	return cmd
}

type letterList struct {
	Total   int64               `json:"total"`
	Reasons []admin.ReasonCount `json:"reasons"`
	Letters []listedLetter      `json:"letters"`
	// OtherRoutes counts the letters that only --all would show.
	OtherRoutes int64 `json:"of_other_routes"`
}

type listedLetter struct {
	ID         int64          `json:"id"`
	Route      string         `json:"route"`
	Table      string         `json:"table"`
	Topic      string         `json:"topic"`
	Partition  int32          `json:"partition"`
	Offset     int64          `json:"offset"`
	Timestamp  time.Time      `json:"timestamp"`
	RejectedAt time.Time      `json:"rejected_at"`
	Code       string         `json:"code"`
	Column     string         `json:"column"`
	Reason     string         `json:"reason"`
	Key        *payload       `json:"key,omitempty"`
	Value      *payload       `json:"value,omitempty"`
	Headers    []listedHeader `json:"headers,omitempty"`
}

type listedHeader struct {
	Name  string   `json:"name"`
	Value *payload `json:"value"`
}

// payload is a record's bytes: as text if they are UTF-8, and otherwise in base64. Null is nil.
type payload struct {
	Text   *string `json:"text,omitempty"`
	Base64 []byte  `json:"base64,omitempty"`
}

func newPayload(b []byte) *payload {
	switch {
	case b == nil:
		return nil
	case utf8.Valid(b):
		return &payload{Text: new(string(b))}
	}
	return &payload{Base64: b}
}

func (p *payload) String() string {
	switch {
	case p == nil:
		return "(null)"
	case p.Text != nil:
		return *p.Text
	}
	return `\x` + hex.EncodeToString(p.Base64)
}

func (f *listFlags) list(ctx context.Context, db *sink.DB, filter admin.LetterFilter, reasons []admin.ReasonCount) (letterList, error) {
	list := letterList{Total: countLetters(reasons), Reasons: reasons, Letters: []listedLetter{}}
	letters, err := admin.NewestLetters(ctx, db, filter, int(f.limit), f.payloads)
	for _, l := range letters {
		r := l.Record
		listed := listedLetter{
			ID: l.ID, Route: l.Route, Table: l.Table, Topic: r.Topic, Partition: r.Partition, Offset: r.Offset,
			Timestamp: r.Timestamp.UTC(), RejectedAt: l.RejectedAt.UTC(), Code: l.Code, Column: l.Column, Reason: l.Reason,
			Key: newPayload(r.Key), Value: newPayload(r.Value),
		}
		for _, h := range r.Headers {
			listed.Headers = append(listed.Headers, listedHeader{h.Key, newPayload(h.Value)})
		}
		list.Letters = append(list.Letters, listed)
	}
	if err == nil && !f.all && len(f.routes) == 0 {
		list.OtherRoutes, err = admin.CountOtherLetters(ctx, db, filter)
	}
	return list, err
}

func (list letterList) text(payloads bool, width int) string {
	var text strings.Builder
	table := ui.NewTable("ID", "TOPIC", "PARTITION", "OFFSET", "REJECTED", "REASON").AlignRight(0, 2, 3).Wrap(width)
	for i, l := range list.Letters {
		if !payloads {
			table.Row(fmt.Sprint(l.ID), l.Topic, fmt.Sprint(l.Partition), fmt.Sprint(l.Offset), ui.Time(l.RejectedAt), ui.Shorten(l.Reason, reasonWidth))
			continue
		}
		if i > 0 {
			text.WriteString("\n")
		}
		text.WriteString(l.details())
	}
	switch {
	case list.Total == 0:
		text.WriteString(noLetters)
	case !payloads:
		text.WriteString(table.String())
		fallthrough
	default:
		fmt.Fprintf(&text, "%s\n%s, by reason:\n%s", andMore(list.Total, len(list.Letters)), ui.Plural(list.Total, "dead letter"), reasonsTable(list.Reasons, width))
	}
	if list.OtherRoutes > 0 {
		fmt.Fprintf(&text, "\n--all adds %s of routes that are not in this configuration.\n", ui.Plural(list.OtherRoutes, "letter"))
	}
	return text.String()
}

func (l listedLetter) details() string {
	table := ui.NewTable("id", fmt.Sprint(l.ID))
	table.Row("route", l.Route+", to "+l.Table)
	table.Row("record", fmt.Sprintf("%s, partition %d, offset %d, of %s", l.Topic, l.Partition, l.Offset, ui.Time(l.Timestamp)))
	table.Row("rejected", ui.Time(l.RejectedAt)+", code "+l.Code)
	table.Row("reason", l.Reason)
	for _, h := range l.Headers {
		table.Row("header", h.Name+": "+h.Value.String())
	}
	table.Row("key", l.Key.String())
	table.Row("value", l.Value.String())
	return table.String()
}
