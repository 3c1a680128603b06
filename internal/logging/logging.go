// Package logging builds the process's logger.
package logging

import (
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"

	"go.uber.org/zap"
	"go.uber.org/zap/buffer"
	"go.uber.org/zap/zapcore"
	"golang.org/x/term"

	"oncesink/config"
)

// To returns a logger to w. Unless cfg names a format, it writes text to a
// terminal and JSON to anything else.
func To(w io.Writer, cfg config.Log) *zap.Logger {
	level, err := zapcore.ParseLevel(cfg.Level)
	if err != nil {
		level = zap.InfoLevel
	}
	layout := zapcore.EncoderConfig{
		TimeKey:        "time",
		LevelKey:       "level",
		NameKey:        "logger",
		MessageKey:     "msg",
		EncodeTime:     zapcore.TimeEncoderOfLayout("2006-01-02T15:04:05.000Z07:00"),
		EncodeLevel:    zapcore.LowercaseLevelEncoder,
		EncodeDuration: zapcore.StringDurationEncoder,
	}
	encoder := zapcore.NewJSONEncoder(layout)
	if cfg.Format == "text" || cfg.Format != "json" && IsTerminal(w) {
		layout.ConsoleSeparator = "  "
		layout.SkipLineEnding = true
		layout.EncodeLevel = zapcore.CapitalLevelEncoder
		if IsTerminal(w) {
			layout.EncodeTime = zapcore.TimeEncoderOfLayout("15:04:05.000")
		}
		encoder = escaping{zapcore.NewConsoleEncoder(layout)}
	}
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(w)), level))
}

// IsTerminal reports whether w is a terminal.
func IsTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// Escape spells out the characters that a terminal would obey instead of
// showing: controls, line breaks and changes of direction.
func Escape(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// escaping keeps each entry to one line of plain text.
type escaping struct{ zapcore.Encoder }

func (e escaping) Clone() zapcore.Encoder { return escaping{e.Encoder.Clone()} }

func (e escaping) EncodeEntry(entry zapcore.Entry, fields []zapcore.Field) (*buffer.Buffer, error) {
	line, err := e.Encoder.EncodeEntry(entry, fields)
	if err != nil {
		return nil, err
	}
	text := Escape(line.String())
	line.Reset()
	line.AppendString(text + "\n")
	return line, nil
}
