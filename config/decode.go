package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxValues bounds the work that aliases can multiply.
const maxValues = 200_000

// decoder fills the structs from YAML nodes. Unlike yaml.Unmarshal it goes on
// after every mistake, remembers each setting's line, and quotes no value.
type decoder struct {
	report
	source     string   // the file, flag or variable being read
	dir        string   // what relative paths start from
	references []string // by the number of their marks
	values     int
}

func (d *decoder) at(n *yaml.Node) origin { return origin{d.source, n.Line} }

// fail notes that a setting could not be read.
func (d *decoder) fail(n *yaml.Node, path string, err error) {
	for line := range strings.SplitSeq(err.Error(), "\n") {
		d.addAt(d.at(n), path, line)
	}
	d.unread[path] = true
}

func (d *decoder) locate(file string) string {
	if filepath.IsAbs(file) {
		return file
	}
	return filepath.Join(d.dir, file)
}

// decode reads n into v. An empty or null value leaves the default in place.
func (d *decoder) decode(n *yaml.Node, v reflect.Value, tag reflect.StructTag, path string) {
	if d.values++; d.values > maxValues {
		return
	}
	if _, ok := d.origins[path]; !ok {
		d.origins[path] = d.at(n)
	}
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	var err error
	switch t := v.Type(); {
	case !strings.HasPrefix(n.ShortTag(), "!!"):
		err = errors.New("a value that starts with ! must be in quotes")
	case n.ShortTag() == "!!null":
		if t == reflect.TypeFor[*TLS]() {
			err = errors.New("is empty: write true or false")
		}
	case n.Kind == yaml.ScalarNode:
		var text string
		if text, err = d.expand(n.Value); err == nil {
			err = d.decodeText(text, v, tag)
		}
	case isScalar(t):
		err = errors.New("must be one value; put it in quotes if it has brackets, braces or a colon before a space")
	case t.Kind() == reflect.Slice:
		d.decodeList(n, v, tag, path)
	case n.Kind != yaml.MappingNode:
		err = errors.New("must hold settings (name: value), not a list")
	case t.Kind() == reflect.Map:
		d.decodeMap(n, v, path)
	default:
		d.decodeSection(n, enter(v), path)
	}
	if err != nil {
		d.fail(n, path, err)
	}
}

// decodeText reads one value, which may be short for a list or a section.
func (d *decoder) decodeText(text string, v reflect.Value, tag reflect.StructTag) error {
	t := v.Type()
	if t == reflect.TypeFor[Secret]() {
		text = strings.TrimRight(text, "\r\n") // a password may have spaces at its ends
	} else {
		text = strings.TrimSpace(text)
	}
	switch {
	case text == "":
	case scalars[t] != nil:
		parsed, err := scalars[t](text)
		if err == nil {
			err = checkBounds(parsed, tag)
		}
		if err != nil {
			return err
		}
		v.Set(parsed)
	case tag.Get("oneof") != "" && t.Kind() == reflect.String:
		word, err := parseWord(text, strings.Fields(tag.Get("oneof")))
		if err != nil {
			return err
		}
		v.SetString(word)
	case tag.Get("file") != "":
		if strings.Contains(text, "\n") || strings.Contains(text, "-----BEGIN") {
			return errors.New("must be the path of a file, not its contents")
		}
		v.SetString(d.locate(text))
	case t.Kind() == reflect.String:
		v.SetString(text)
	case t.Kind() == reflect.Slice && isScalar(t.Elem()):
		for part := range strings.SplitSeq(text, ",") {
			elem := reflect.New(t.Elem()).Elem()
			if err := d.decodeText(part, elem, tag); err != nil {
				return err
			}
			if !elem.IsZero() {
				v.Set(reflect.Append(v, elem))
			}
		}
	case t == reflect.TypeFor[Column]():
		v.Set(reflect.ValueOf(Column{From: text}))
	case t == reflect.TypeFor[*TLS]():
		on, err := parseBool(text)
		if err != nil {
			return errors.New("must be true, false or a section of TLS settings")
		}
		if on {
			enter(v)
		} else {
			v.SetZero()
		}
	default:
		return errors.New("must hold settings (name: value), not one value")
	}
	return nil
}

func (d *decoder) decodeList(n *yaml.Node, v reflect.Value, tag reflect.StructTag, path string) {
	items := n.Content
	if n.Kind == yaml.MappingNode {
		items = []*yaml.Node{n}
	}
	for i, it := range items {
		if tag.Get("commas") != "" && it.Kind == yaml.ScalarNode {
			d.decode(it, v, tag, item(path, i))
			d.unread[path] = d.unread[path] || d.unread[item(path, i)]
			continue
		}
		elem := newValue(v.Type().Elem())
		d.decode(it, elem, tag, item(path, v.Len()))
		if d.unread[item(path, v.Len())] && isScalar(elem.Type()) {
			d.unread[path] = true
		}
		if !elem.IsZero() {
			v.Set(reflect.Append(v, elem))
		}
	}
}

func (d *decoder) decodeMap(n *yaml.Node, v reflect.Value, path string) {
	if v.IsNil() {
		v.Set(reflect.MakeMap(v.Type()))
	}
	for _, e := range d.entries(n, path, map[*yaml.Node]bool{}) {
		key := reflect.ValueOf(e.name)
		if v.MapIndex(key).IsValid() {
			continue
		}
		elem := newValue(v.Type().Elem())
		d.origins[child(path, e.name)] = d.at(e.key)
		d.decode(e.value, elem, "", child(path, e.name))
		v.SetMapIndex(key, elem)
	}
}

func (d *decoder) decodeSection(n *yaml.Node, v reflect.Value, path string) {
	done := map[string]bool{}
	for _, e := range d.entries(n, path, map[*yaml.Node]bool{}) {
		field, known := fieldNamed(v.Type(), e.name)
		switch {
		case done[e.name], path == "" && strings.HasPrefix(e.name, "x-"):
		case known:
			d.origins[child(path, e.name)] = d.at(e.key)
			d.decode(e.value, v.FieldByIndex(field.Index), field.Tag, child(path, e.name))
		default:
			d.unknown(e, v.Type(), path)
		}
		done[e.name] = true
	}
}

// entry is one name and its value in a mapping.
type entry struct {
	name       string
	key, value *yaml.Node
}

// entries lists a mapping's own entries, then those that it merges with <<.
// The first of a name is the one that counts.
func (d *decoder) entries(n *yaml.Node, path string, visited map[*yaml.Node]bool) []entry {
	if d.values += len(n.Content); visited[n] || d.values > maxValues {
		return nil
	}
	visited[n] = true
	var own, merged []entry
	switch n.Kind {
	case yaml.AliasNode:
		return d.entries(n.Alias, path, visited)
	case yaml.SequenceNode:
		for _, it := range n.Content {
			merged = append(merged, d.entries(it, path, visited)...)
		}
	case yaml.MappingNode:
		lines := map[string]int{}
		for i := 0; i < len(n.Content); i += 2 {
			key, value := n.Content[i], n.Content[i+1]
			name, err := d.expand(key.Value)
			switch {
			case key.ShortTag() == "!!merge":
				merged = append(merged, d.entries(value, path, visited)...)
			case err != nil:
				d.fail(key, path, err)
			case lines[name] > 0:
				d.addAt(d.at(key), path, fmt.Sprintf("repeats the setting on line %d", lines[name]))
			default:
				lines[name] = key.Line
				own = append(own, entry{name, key, value})
			}
		}
	default:
		d.fail(n, path, errors.New("<< must merge a mapping"))
	}
	return append(own, merged...)
}

func fieldNamed(section reflect.Type, name string) (reflect.StructField, bool) {
	for field := range section.Fields() {
		if field.Tag.Get("yaml") == name {
			return field, true
		}
	}
	return reflect.StructField{}, false
}

// newValue returns a settable value of the type, with its defaults.
func newValue(t reflect.Type) reflect.Value {
	p := reflect.New(t)
	if section, ok := p.Interface().(defaulter); ok {
		section.setDefaults()
	}
	return p.Elem()
}

// enter returns the struct that v is or points to. It turns an optional section on.
func enter(v reflect.Value) reflect.Value {
	if v.Kind() == reflect.Pointer && v.IsNil() {
		v.Set(newValue(v.Type().Elem()).Addr())
	}
	return reflect.Indirect(v)
}
