package mapping

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Root is the part of a Kafka record that a Source starts from.
type Root string

// The roots, as they are written in a columns entry.
const (
	RootValue     Root = "value"
	RootKey       Root = "key"
	RootHeader    Root = "header"
	RootOp        Root = "change.op"
	RootBefore    Root = "change.before"
	RootSource    Root = "change.source"
	RootTopic     Root = "kafka.topic"
	RootTopicID   Root = "kafka.topic_id"
	RootPartition Root = "kafka.partition"
	RootOffset    Root = "kafka.offset"
	RootTimestamp Root = "kafka.timestamp"
)

// Source says where in a record a column's value is.
type Source struct {
	Root Root
	// Path leads into the value, the key or a part of a change. For a header it is the name alone.
	Path []Step
}

// Step is one move into an object or an array.
type Step struct {
	Field string
	// Index is the position in an array, from 0, or -1 in a step to a field.
	Index int
}

// FieldStep is the step to an object's field.
func FieldStep(name string) Step { return Step{Field: name, Index: -1} }

func (s Source) then(step Step) Source { return Source{s.Root, append(slices.Clone(s.Path), step)} }

func (s Source) isField(root Root, name string) bool {
	return s.Root == root && len(s.Path) == 1 && s.Path[0] == FieldStep(name)
}

// isRowField reports whether the source is a field of a row or of its key, or an item of one.
// Debezium encodes those. What lies deeper is the application's own JSON.
func (s Source) isRowField() bool {
	return (s.Root == RootValue || s.Root == RootKey || s.Root == RootBefore) && len(s.Path) > 0 &&
		!slices.ContainsFunc(s.Path[1:], func(step Step) bool { return step.Index < 0 })
}

var errUnknownRoot = errors.New("a source is value, value.a.b[0], key, key.a, header.name, change.op, change.before.a, change.source.a, " +
	"kafka.topic, kafka.topic_id, kafka.partition, kafka.offset or kafka.timestamp")

// ParseSource reads the source of a columns entry. A field name that holds
// dots or brackets is quoted, as value."a.b" or value["a.b"], with any quote
// inside it doubled.
func ParseSource(text string) (Source, error) {
	source, err := parseSource(strings.TrimSpace(text))
	if err != nil {
		return Source{}, fmt.Errorf("source %q: %w", text, err)
	}
	return source, nil
}

func parseSource(text string) (Source, error) {
	switch root := Root(text); root {
	case RootOp, RootTopic, RootTopicID, RootPartition, RootOffset, RootTimestamp:
		return Source{Root: root}, nil
	}
	end := nameEnd(text)
	if part, ok := strings.CutPrefix(text, "change."); ok {
		end = len(text) - len(part) + nameEnd(part)
	}
	root, rest := Root(text[:end]), text[end:]
	if !slices.Contains([]Root{RootValue, RootKey, RootHeader, RootBefore, RootSource}, root) {
		return Source{}, errUnknownRoot
	}
	// Headers are flat and often have dots in their names.
	if name, ok := strings.CutPrefix(rest, "."); ok && root == RootHeader && name != "" && !startsQuoted(name) {
		return Source{Root: root, Path: []Step{FieldStep(name)}}, nil
	}
	source := Source{Root: root}
	for rest != "" {
		step, after, err := parseStep(rest)
		if err != nil {
			return Source{}, err
		}
		source.Path, rest = append(source.Path, step), after
	}
	if root == RootHeader && (len(source.Path) != 1 || source.Path[0].Index >= 0) {
		return Source{}, errors.New("name one header, as in header.trace-id")
	}
	return source, nil
}

func parseStep(text string) (step Step, rest string, err error) {
	opener, rest := text[0], text[1:]
	switch {
	case opener != '.' && opener != '[':
		return Step{}, "", fmt.Errorf("expected . or [ before %q", text)
	case startsQuoted(rest):
		step, rest, err = parseQuotedStep(rest)
	case opener == '.':
		end := nameEnd(rest)
		if end == 0 {
			return Step{}, "", errors.New("a field name must follow each dot")
		}
		step, rest = FieldStep(rest[:end]), rest[end:]
	default:
		digits, _, _ := strings.Cut(rest, "]")
		index, err := strconv.ParseUint(digits, 10, 31)
		if err != nil {
			return Step{}, "", errors.New("brackets hold a position from 0, or a quoted field name")
		}
		step, rest = Step{Index: int(index)}, rest[len(digits):]
	}
	if err != nil || opener == '.' {
		return step, rest, err
	}
	rest, closed := strings.CutPrefix(rest, "]")
	if !closed {
		return Step{}, "", errors.New("a bracket is not closed")
	}
	return step, rest, nil
}

func parseQuotedStep(text string) (Step, string, error) {
	quote, rest := text[:1], text[1:]
	var name strings.Builder
	for {
		part, after, closed := strings.Cut(rest, quote)
		if !closed {
			return Step{}, "", errors.New("a quote is not closed")
		}
		name.WriteString(part)
		var doubled bool
		if rest, doubled = strings.CutPrefix(after, quote); !doubled {
			return FieldStep(name.String()), rest, nil
		}
		name.WriteString(quote)
	}
}

func startsQuoted(text string) bool { return text != "" && (text[0] == '"' || text[0] == '\'') }

func nameEnd(text string) int {
	if end := strings.IndexAny(text, ".["); end >= 0 {
		return end
	}
	return len(text)
}

// String writes the source so that ParseSource reads it back.
func (s Source) String() string {
	var b strings.Builder
	b.WriteString(string(s.Root))
	for _, step := range s.Path {
		switch name := step.Field; {
		case step.Index >= 0:
			b.WriteString("[" + strconv.Itoa(step.Index) + "]")
		case name == "" || strings.ContainsAny(name, `.[]"'`) || name != strings.TrimSpace(name):
			b.WriteString(`."` + strings.ReplaceAll(name, `"`, `""`) + `"`)
		default:
			b.WriteString("." + name)
		}
	}
	return b.String()
}

// FoldName drops what a match between a field and a column ignores: letter
// case, underscores and hyphens.
func FoldName(name string) string { return string(appendFolded(nil, []byte(name))) }

func appendFolded(dst, name []byte) []byte {
	for _, r := range string(name) {
		if r != '_' && r != '-' {
			dst = utf8.AppendRune(dst, unicode.ToLower(r))
		}
	}
	return dst
}
