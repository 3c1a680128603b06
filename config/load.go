package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 1 << 20

// Load reads a configuration file. Its error is an *Error.
func Load(path string) (*Config, error) { return Read(Sources{File: path}) }

// Parse reads a configuration from YAML. Unlike Load, it does not check the
// files that settings name. Its error is an *Error.
func Parse(yaml []byte) (*Config, error) {
	d, c := newDecoder("")
	text, err := decodeUnicode(bytes.NewReader(yaml))
	if d.decodeFile(text, err, c) {
		d.validate(c)
	}
	return d.result(c)
}

// Sources says where a configuration comes from.
type Sources struct {
	// File may be empty.
	File string
	// Overrides win over the file, and later ones over earlier ones.
	Overrides []Override
	// Optional lists the required settings that the caller can do without,
	// such as kafka.group, routes.table or routes. With routes.keep among them,
	// a route that does not set keep has none, for the caller to choose.
	Optional []string
}

// Read gives a defaulted, valid configuration. Its error is an *Error.
func Read(s Sources) (*Config, error) {
	d, c := newDecoder(s.File)
	if s.File != "" {
		if text, err := readText(s.File); !d.decodeFile(text, err, c) {
			return d.result(c)
		}
	}
	for _, o := range s.Overrides {
		d.override(c, o)
	}
	d.optional = s.Optional
	d.validate(c)
	d.checkFiles(c)
	return d.result(c)
}

func newDecoder(file string) (*decoder, *Config) {
	return &decoder{
		report: report{origins: map[string]origin{}, unread: map[string]bool{}},
		source: file,
		dir:    filepath.Dir(file),
	}, Default()
}

func (d *decoder) result(c *Config) (*Config, error) {
	if len(d.problems) == 0 {
		c.Batch.Linger = max(c.Batch.Linger, NoLinger)
		return c, nil
	}
	slices.SortStableFunc(d.problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return nil, &Error{Problems: d.problems}
}

// decodeFile reports whether the file could be read far enough to judge its settings.
func (d *decoder) decodeFile(text string, readErr error, c *Config) bool {
	if readErr != nil {
		d.addAt(origin{}, "", readErr.Error())
		return false
	}
	documents := yaml.NewDecoder(strings.NewReader(d.mask(text)))
	for found := false; ; {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			d.syntaxError(err)
			return false
		}
		switch root := document.Content[0]; {
		case root.ShortTag() == "!!null":
		case found:
			d.addAt(d.at(root), "", "a second YAML document starts here; remove the --- before it")
		default:
			found = true
			d.decode(root, reflect.ValueOf(c).Elem(), "", "")
		}
	}
	if d.values > maxValues {
		d.addAt(origin{source: d.source}, "", fmt.Sprintf("more than %d values, aliases included", maxValues))
		return false
	}
	return !d.unread[""]
}

var yamlError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)

func (d *decoder) syntaxError(err error) {
	m := yamlError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(m[1])
	message := m[2]
	switch {
	case strings.Contains(message, "unknown anchor"): // the parser quotes the name, which may be a password
		message = "an alias has no anchor; a value that starts with * must be in quotes"
	case strings.Contains(message, "cannot start any token"), strings.Contains(message, "tab character"):
		message += "; indent with spaces, and put quotes around a value that starts with a symbol"
	case strings.Contains(message, "expected ':'"):
		message += "; a colon needs an ordinary space after it, and pasted text may have a non-breaking one"
	}
	d.addAt(origin{d.source, line}, "", "not valid YAML: "+message)
}

func readText(path string) (string, error) {
	f, err := os.Open(path) //nolint:gosec // the user names the file
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	return decodeUnicode(f)
}

// decodeUnicode reads UTF-8, or UTF-16 with a byte order mark.
func decodeUnicode(r io.Reader) (string, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if len(text) > maxFileBytes {
		return "", errors.New("the file is larger than 1 MiB")
	}
	return string(text), err
}
