package config

import (
	"fmt"
	"reflect"
	"regexp"
	"strings"

	"github.com/agnivade/levenshtein"
)

var nameSyntax = regexp.MustCompile(`^[A-Za-z][\w.-]{0,63}$`)

// unknown refuses an entry that is no setting of its section.
func (d *decoder) unknown(e entry, section reflect.Type, path string) {
	// In {password: a,b} and {password:a}, part of a value is parsed as a name
	// with nothing after it. Such a name is not repeated.
	if !nameSyntax.MatchString(e.name) || e.value.ShortTag() == "!!null" {
		d.addAt(d.at(e.key), path, "unknown setting; put a space after each colon, and quotes around a value that has a comma")
		return
	}
	var names []string
	for field := range section.Fields() {
		names = append(names, field.Tag.Get("yaml"))
	}
	hint := "the settings here are " + strings.Join(names, ", ")
	if name := nearest(e.name, names); name != "" {
		hint = fmt.Sprintf("did you mean %s?", name)
		if _, written := d.origins[child(path, name)]; !written {
			d.unread[child(path, name)] = true
		}
	}
	d.addAt(d.at(e.key), child(path, e.name), "unknown setting; "+hint)
}

// nearest returns the name that typed most likely stands for, or "".
func nearest(typed string, names []string) string {
	best, bound := "", 1+max(1, (len(typed)+1)/3)
	for _, name := range names {
		if distance := levenshtein.ComputeDistance(fold(typed), fold(name)); distance < bound {
			best, bound = name, distance
		}
	}
	return best
}
