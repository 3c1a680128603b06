package config

import (
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Marshal writes the settings that differ from their defaults as YAML. In place
// of each secret stands a reference to its environment variable, and those are returned.
func Marshal(c *Config) (text string, variables []string) {
	var w writer
	lines := w.section(reflect.ValueOf(c).Elem(), "")
	return strings.Join(lines, "\n") + "\n", w.variables
}

type writer struct{ variables []string }

func (w *writer) section(v reflect.Value, path string) []string {
	return w.changed(v, newValue(v.Type()), path)
}

// changed returns the lines of a section's settings that are not as in defaults.
func (w *writer) changed(v, defaults reflect.Value, path string) (lines []string) {
	for field := range v.Type().Fields() {
		value, usual, name := v.FieldByIndex(field.Index), defaults.FieldByIndex(field.Index), field.Tag.Get("yaml")
		setting := child(path, name)
		if reflect.DeepEqual(value.Interface(), usual.Interface()) {
			continue
		}
		switch t := field.Type; {
		case isScalar(t):
			lines = append(lines, name+": "+w.scalar(value, field.Tag, setting))
		case t.Kind() == reflect.Struct:
			lines = append(lines, nest(name, w.changed(value, usual, setting))...)
		case t.Kind() == reflect.Pointer:
			if inner := w.section(value.Elem(), setting); len(inner) > 0 {
				lines = append(lines, nest(name, inner)...)
			} else {
				lines = append(lines, name+": true") // a tls switch
			}
		case t.Kind() == reflect.Map:
			lines = append(lines, nest(name, w.entries(value, setting))...)
		default:
			lines = append(lines, w.list(name, value, setting)...)
		}
	}
	return lines
}

func nest(name string, inner []string) []string {
	if len(inner) == 0 {
		return nil
	}
	lines := []string{name + ":"}
	for _, line := range inner {
		lines = append(lines, "  "+line)
	}
	return lines
}

func (w *writer) list(name string, v reflect.Value, setting string) []string {
	var items []string
	if isScalar(v.Type().Elem()) {
		for _, item := range v.Seq2() {
			items = append(items, quoteText(item.String()))
		}
		return []string{name + ": [" + strings.Join(items, ", ") + "]"}
	}
	for _, item := range v.Seq2() {
		marker := "- "
		for _, line := range w.section(item, setting) {
			items, marker = append(items, marker+line), "  "
		}
	}
	return nest(name, items)
}

func (w *writer) entries(v reflect.Value, setting string) (lines []string) {
	values := map[string]string{}
	for key, value := range v.Seq2() {
		switch column, isColumn := value.Interface().(Column); {
		case !isColumn:
			values[key.String()] = quoteText(value.String())
		case column == Column{From: column.From}:
			values[key.String()] = quoteText(column.From)
		default:
			values[key.String()] = "{" + strings.Join(w.section(value, setting), ", ") + "}"
		}
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		lines = append(lines, quoteText(key)+": "+values[key])
	}
	return lines
}

func (w *writer) scalar(v reflect.Value, tag reflect.StructTag, setting string) string {
	switch value := v.Interface().(type) {
	case Secret:
		if isPublicURL(setting, string(value)) {
			return quoteText(string(value))
		}
		w.variables = append(w.variables, Variable(setting))
		return "${" + Variable(setting) + "}"
	case *regexp.Regexp: // parsePattern anchors it again
		return quoteText(unanchored(value))
	case time.Duration:
		if value == NoLinger {
			return "0s"
		}
	case Start:
		if value.Latest {
			return "latest"
		}
		return value.Time.Format(time.RFC3339Nano)
	}
	text := fmt.Sprint(v.Interface())
	if tag.Get("file") != "" {
		// The file that is written may be in another folder than the one that was read.
		if absolute, err := filepath.Abs(text); err == nil {
			text = absolute
		}
	}
	return quoteText(text)
}

// isPublicURL reports whether a URL setting has nothing in it that could be a
// credential. Outside Postgres, a user with no password may be a token.
func isPublicURL(setting, text string) bool {
	u, err := url.Parse(text)
	if err != nil || !strings.HasSuffix(setting, ".url") || u.Host == "" || u.Fragment != "" {
		return false
	}
	_, hasPassword := u.User.Password()
	return !hasPassword && (u.User == nil || setting == "postgres.url") && harmlessQuery.MatchString(u.RawQuery)
}

var (
	harmlessQuery = regexp.MustCompile(`^(sslmode=[\w-]+)?$`)
	plainText     = regexp.MustCompile(`^[\w/]([\w./:@-]*\w)?$`)
)

// quoteText writes text so that it is read back as it is, and has nothing that a terminal obeys.
func quoteText(text string) string {
	if plainText.MatchString(text) && !strings.EqualFold(text, "null") {
		return text
	}
	// YAML has all of Go's escapes. markStart stays bare, where mask can see it.
	parts := strings.Split(strings.ReplaceAll(text, "$", "$$"), markStart)
	for i, part := range parts {
		quoted := strconv.Quote(part)
		parts[i] = quoted[1 : len(quoted)-1]
	}
	return `"` + strings.Join(parts, markStart) + `"`
}
