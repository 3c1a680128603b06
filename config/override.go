package config

import (
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Override sets one setting from outside the file.
type Override struct {
	// Setting is a path such as kafka.brokers, or routes.topic for the only route.
	// It is empty for a variable that names no setting.
	Setting string
	// Value is taken as it is, with no ${} expansion. A list has commas between
	// its items; a mapping is YAML, such as {city: value.address.city}.
	Value string
	// Source names the flag or variable in messages.
	Source string
}

// Environment returns the overrides that ONCESINK_* variables give. With them,
// Read refuses an unknown variable that is close to a known one. They must come
// before other overrides: the first that sets anything drops the file's references.
func Environment() []Override {
	var overrides []Override
	for _, name := range unknownVariables() {
		overrides = append(overrides, Override{Source: name})
	}
	for _, setting := range allSettings() {
		if name := Variable(setting); os.Getenv(name) != "" {
			overrides = append(overrides, Override{Setting: setting, Value: os.Getenv(name), Source: name})
		}
	}
	return overrides
}

// Variable names the environment variable of a setting.
func Variable(setting string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(variablePath(setting), ".", "_"))
}

// variablePath is a setting as its variable spells it.
func variablePath(setting string) string {
	if setting == "routes.version" {
		return "version_columns" // Deployments set ONCESINK_VERSION to the release that they run.
	}
	return strings.TrimPrefix(setting, "routes.")
}

func allSettings() []string { return settings(reflect.TypeFor[Config](), "") }

// settings lists the paths under a section that take a value. A tls switch
// comes after its parts, so that turning it off wins over them.
func settings(section reflect.Type, path string) []string {
	var paths []string
	for field := range section.Fields() {
		t, name := field.Type, child(path, field.Tag.Get("yaml"))
		if !isScalar(t) && (t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice) {
			t = t.Elem()
		}
		isSection := t.Kind() == reflect.Struct && !isScalar(t)
		if isSection {
			paths = append(paths, settings(t, name)...)
		}
		if !isSection || t == reflect.TypeFor[TLS]() {
			paths = append(paths, name)
		}
	}
	return paths
}

func (d *decoder) override(c *Config, o Override) {
	if o.Value == "" {
		if o.Setting == "" {
			d.checkUnknownVariable(o.Source)
		}
		return
	}
	d.source, d.dir, d.references = o.Source, ".", nil
	v, field, path := reflect.ValueOf(c).Elem(), reflect.StructField{}, ""
	for name := range strings.SplitSeq(o.Setting, ".") {
		if path == "routes" {
			if len(c.Routes) > 1 {
				d.addAt(origin{source: o.Source}, "", "sets the only route, but the file has several")
				return
			}
			if len(c.Routes) == 0 {
				v.Set(reflect.Append(v, newValue(v.Type().Elem())))
			}
			v, path = v.Index(0), item(path, 0)
		}
		v = enter(v)
		var known bool
		if field, known = fieldNamed(v.Type(), name); !known {
			d.addAt(origin{source: o.Source}, o.Setting, "unknown setting")
			return
		}
		v, path = v.FieldByIndex(field.Index), child(path, name)
	}

	// What the override replaces no longer matters, be it an unset ${VAR}.
	d.problems = slices.DeleteFunc(d.problems, func(p Problem) bool {
		return p.Setting == path || parent(p.Setting) == path && v.Kind() == reflect.Slice
	})
	delete(d.unread, path)
	delete(d.unread, item(path, 0))
	d.origins[path] = origin{source: o.Source}
	switch o.Setting {
	case "routes.topic":
		c.Routes[0].TopicPattern = nil
	case "routes.topic_pattern":
		c.Routes[0].Topic = ""
	}

	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: o.Value}
	if v.Kind() == reflect.Map {
		var document yaml.Node
		if yaml.Unmarshal([]byte(o.Value), &document) != nil || len(document.Content) == 0 {
			d.fail(n, path, errors.New("must be a YAML mapping, such as {name: value}"))
			return
		}
		n = document.Content[0]
	}
	if v.Kind() == reflect.Map || v.Kind() == reflect.Slice {
		v.SetZero()
	}
	d.decode(n, v, field.Tag, path)
}
