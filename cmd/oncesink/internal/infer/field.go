package infer

import (
	"slices"
	"unicode"
	"unicode/utf8"

	"oncesink/internal/decode"
	"oncesink/internal/mapping"
)

const (
	// maxDepth is the most levels of objects whose fields become columns.
	maxDepth = 4
	// maxFields bounds the names that are kept for one object.
	maxFields = 2000
	// maxFlattened is the most fields of a nested object that become columns.
	maxFlattened = 30
)

// kinds is a set of decode.Kind.
type kinds uint32

func kindsOf(list ...decode.Kind) (set kinds) {
	for _, kind := range list {
		set |= 1 << kind
	}
	return set
}

// within reports whether there are kinds, and only those listed.
func (k kinds) within(list ...decode.Kind) bool { return k != 0 && k&^kindsOf(list...) == 0 }

// field is one place in the records, with all that was seen there.
type field struct {
	name   string
	source mapping.Source
	parent *field
	// kinds leaves out null, and the text of infinity and NaN. items are the kinds inside arrays.
	kinds, items kinds
	// declared is the kind that the schema gives, or Null.
	declared decode.Kind
	// shapes are those of the values, and declaredShape is the schema's.
	shapes        []decode.Shape
	declaredShape decode.Shape
	// values holds the JSON of each value other than null, by the position of its record.
	values map[int][]byte
	// lastSeen is the latest record with this field, counted from 1.
	lastSeen int

	fields []*field
	byFold map[string][]*field
	// open is set where the names are data, as in a map.
	open bool
}

func newRoot(root mapping.Root, records int) *field {
	return &field{name: string(root), source: mapping.Source{Root: root}, values: make(map[int][]byte, records)}
}

// child returns the field of a name, or nil once there are too many. At the top,
// spellings such as orderId and order_id are one field unless a record has both.
func (f *field) child(name string, record int, siblings []decode.Value) *field {
	folded := mapping.FoldName(name)
	alike := f.byFold[folded]
	if i := slices.IndexFunc(alike, func(c *field) bool { return c.name == name }); i >= 0 {
		return alike[i]
	}
	if len(alike) == 1 && f.parent == nil && record > 0 && alike[0].lastSeen != record && snakeCase(name) != "" &&
		!slices.ContainsFunc(siblings, func(v decode.Value) bool { return string(v.Name) == alike[0].name }) {
		return alike[0]
	}
	if len(f.fields) == maxFields || !utf8.ValidString(name) {
		f.open = true
		return nil
	}
	path := append(slices.Clone(f.source.Path), mapping.FieldStep(name))
	c := &field{name: name, parent: f, source: mapping.Source{Root: f.source.Root, Path: path}, values: map[int][]byte{}}
	if f.byFold == nil {
		f.byFold = map[string][]*field{}
	}
	f.fields, f.byFold[folded] = append(f.fields, c), append(alike, c)
	return c
}

// alike returns the first field that has the name in any spelling, or nil.
func (f *field) alike(name string) *field {
	if alike := f.byFold[mapping.FoldName(name)]; len(alike) > 0 {
		return alike[0]
	}
	return nil
}

// keep notes a value, and not what is inside it.
func (f *field) keep(r *decode.Reader, v *decode.Value, at int) {
	f.lastSeen = at + 1
	if v.Kind == decode.Null || v.Kind == decode.Invalid {
		delete(f.values, at)
		return
	}
	if v.Kind != decode.String || !specialSyntax.Match(v.Data()) {
		f.kinds |= kindsOf(v.Kind)
	}
	f.noteShape(shapeOf(r, v))
	// A value that has no JSON fits no column; the rehearsal reports its record.
	if text, err := r.AppendJSON(nil, v); err == nil {
		f.values[at] = text
	}
}

func (f *field) observe(r *decode.Reader, v *decode.Value, at int) {
	v = unwrapped(r, v)
	f.keep(r, v, at)
	f.descend(r, v, at+1, func(c *field, member *decode.Value) { c.observe(r, member, at) })
}

// unwrapped returns what a column would take from a value that may be in MongoDB's extended JSON.
func unwrapped(r *decode.Reader, v *decode.Value) *decode.Value {
	if inner, ok := r.Unwrapped(v); ok {
		return &inner
	}
	return v
}

// declare notes an example of the schema.
func (f *field) declare(r *decode.Reader, v *decode.Value) {
	f.declared, f.declaredShape = v.Kind, shapeOf(r, v)
	f.descend(r, v, 0, func(c *field, member *decode.Value) { c.declare(r, member) })
	f.open = f.open || v.Kind == decode.Object && len(f.fields) == 0
}

func (f *field) descend(r *decode.Reader, v *decode.Value, record int, visit func(*field, *decode.Value)) {
	members, _ := r.Members(v) // past a limit, the value can still be stored whole
	for i := range members {
		if member := &members[i]; v.Kind == decode.Array {
			f.items |= kindsOf(unwrapped(r, member).Kind) &^ kindsOf(decode.Null)
		} else if len(f.source.Path) < maxDepth {
			if c := f.child(string(member.Name), record, members); c != nil {
				visit(c, member)
			}
		}
	}
}

// isObject reports whether every value has fields.
func (f *field) isObject() bool {
	return (f.kinds | kindsOf(f.declared)&^kindsOf(decode.Null)).within(decode.Object) && len(f.fields) > 0
}

// flattens reports whether a nested object has a small, steady set of fields.
// Otherwise its names are probably data, and the next record would bring new ones.
func (f *field) flattens() bool {
	if _, shaped := f.shapedType(); shaped || !f.isObject() || f.open || len(f.fields) > maxFlattened {
		return false
	}
	if f.declared == decode.Object {
		return true
	}
	filled := 0
	for _, c := range f.fields {
		if first, _ := utf8.DecodeRuneInString(c.name); unicode.IsDigit(first) || uuidSyntax.MatchString(c.name) {
			return false
		}
		filled += len(c.values)
	}
	return len(f.fields) <= 3 || 3*filled >= len(f.fields)*len(f.values)
}

// leaves returns the fields beneath f that become columns.
func (f *field) leaves(flatten bool) (leaves []*field) {
	for _, c := range f.fields {
		if flatten && c.flattens() {
			leaves = append(leaves, c.leaves(true)...)
		} else {
			leaves = append(leaves, c)
		}
	}
	return leaves
}

// all returns every field beneath f, the shallowest first.
func (f *field) all() []*field {
	all := slices.Clone(f.fields)
	for i := 0; i < len(all); i++ {
		all = append(all, all[i].fields...)
	}
	return all
}

// example returns the value of the earliest record that has one.
func (f *field) example() string {
	first := -1
	for at := range f.values {
		if first < 0 || at < first {
			first = at
		}
	}
	return string(f.values[first])
}
