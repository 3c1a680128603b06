package config

import (
	"fmt"
	"io"
)

// Secret is text that must not reach a log or an error. It prints and
// marshals redacted; string(s) gives the text.
type Secret string

// String tells only whether the secret is set.
func (s Secret) String() string {
	if s == "" {
		return ""
	}
	return "[redacted]"
}

// Format redacts the secret under the verbs that bypass String, such as %#v.
func (s Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, s.String()) }

// MarshalText redacts the secret in JSON and YAML.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }
