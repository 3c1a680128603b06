package config

import (
	"fmt"
	"strings"
)

// Problem is one mistake in the configuration. It never holds a secret.
type Problem struct {
	// Source is the file, flag or environment variable at fault, if there is one.
	Source string
	// Line is the line of the file, or 0.
	Line int
	// Setting is a path such as routes[0].table, or empty.
	Setting string
	Message string
}

// String gives the problem as "file:line: setting: message".
func (p Problem) String() string {
	var b strings.Builder
	switch {
	case p.Source != "" && p.Line > 0:
		fmt.Fprintf(&b, "%s:%d: ", p.Source, p.Line)
	case p.Line > 0:
		fmt.Fprintf(&b, "line %d: ", p.Line)
	case p.Source != "":
		b.WriteString(p.Source + ": ")
	}
	if p.Setting != "" {
		b.WriteString(p.Setting + ": ")
	}
	return b.String() + p.Message
}

// Error lists everything that is wrong with a configuration.
type Error struct{ Problems []Problem }

// Error gives one problem a line.
func (e *Error) Error() string {
	if len(e.Problems) == 1 {
		return e.Problems[0].String()
	}
	var b strings.Builder
	fmt.Fprintf(&b, "%d problems in the configuration:", len(e.Problems))
	for _, p := range e.Problems {
		b.WriteString("\n  " + p.String())
	}
	return b.String()
}

// origin is where a setting was written.
type origin struct {
	source string
	line   int
}

// report collects problems, and knows where each setting came from.
type report struct {
	problems []Problem
	origins  map[string]origin
	// unread holds the settings that could not be read. Nothing more is said
	// of them or their parts, so that one mistake gives one message.
	unread map[string]bool
	// optional holds the required settings that the caller can do without.
	optional []string
}

// add notes a problem at the setting's origin, or that of the nearest section around it.
func (r *report) add(setting, format string, args ...any) {
	var at origin
	for path := setting; path != ""; path = parent(path) {
		if r.unread[path] {
			return
		}
		if at == (origin{}) {
			at = r.origins[path]
		}
	}
	r.addAt(at, setting, fmt.Sprintf(format, args...))
}

func (r *report) addAt(at origin, setting, message string) {
	r.problems = append(r.problems, Problem{Source: at.source, Line: at.line, Setting: setting, Message: message})
}

// isWritten tells a setting that the user gave from one that has its default.
func (r *report) isWritten(setting string) bool {
	_, written := r.origins[setting]
	return written
}

func parent(path string) string { return path[:max(strings.LastIndexAny(path, ".["), 0)] }

func child(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}

func item(path string, i int) string { return fmt.Sprintf("%s[%d]", path, i) }

// Invalid makes an *Error of a failure that only other settings can mend. It returns nil for nil.
func Invalid(err error) error {
	if err == nil {
		return nil
	}
	return &Error{Problems: []Problem{{Message: err.Error()}}}
}
