package config

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// References are expanded in two steps. Before YAML is parsed, each one is
// swapped for a numbered mark that is plain text anywhere, even in a flow list,
// where a brace is not. Their values go into the parsed scalars, so no value
// can change the document's structure, and comments are never expanded.
const markStart, markEnd = "\uE000", "\uE001"

var (
	referenceSyntax = regexp.MustCompile(`\$\$\{\w*\}|\$\$|\$\{[^}\r\n]*\}|\$\{|` + markStart)
	markSyntax      = regexp.MustCompile(markStart + `\d+` + markEnd)
	variableSyntax  = regexp.MustCompile(`^\$\{([A-Za-z_]\w*)(:-[^{]*)?\}$`)
)

// mask replaces the references in a file's text with marks.
func (d *decoder) mask(text string) string {
	return referenceSyntax.ReplaceAllStringFunc(text, func(ref string) string {
		d.references = append(d.references, ref)
		return markStart + strconv.Itoa(len(d.references)-1) + markEnd
	})
}

// expand replaces the marks in a scalar with the values of their references.
func (d *decoder) expand(scalar string) (string, error) {
	var errs []error
	expanded := markSyntax.ReplaceAllStringFunc(scalar, func(mark string) string {
		i, err := strconv.Atoi(strings.Trim(mark, markStart+markEnd))
		if err != nil || i >= len(d.references) {
			return mark
		}
		value, err := d.resolve(d.references[i])
		errs = append(errs, err)
		return value
	})
	return expanded, errors.Join(errs...)
}

func (d *decoder) resolve(ref string) (string, error) {
	switch {
	case strings.HasPrefix(ref, "$$"):
		return ref[1:], nil
	case ref == markStart:
		return ref, nil
	case strings.HasPrefix(ref, "${file:"):
		text, err := readText(d.locate(ref[len("${file:") : len(ref)-1]))
		return strings.TrimRight(text, "\r\n"), err
	}
	m := variableSyntax.FindStringSubmatch(ref)
	if m == nil {
		return "", errors.New("a reference must be ${NAME}, ${NAME:-default} or ${file:PATH}; write $$ for a dollar sign")
	}
	value, set := os.LookupEnv(m[1])
	if fallback, ok := strings.CutPrefix(m[2], ":-"); ok && value == "" {
		return fallback, nil
	}
	if !set {
		return "", fmt.Errorf("the environment variable %s is not set", m[1])
	}
	return value, nil
}
