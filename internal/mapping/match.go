package mapping

import (
	"bytes"
	"unicode"

	"oncesink/internal/decode"
)

const (
	maxCachedFields = 4096
	maxNameBytes    = 256
)

// matcher says which places an object's fields, or a record's headers, fill.
type matcher struct {
	// id finds the matcher's fieldCache in an Encoder.
	id    int
	exact map[string]target
	// looseColumns and looseSteps are keyed by folded name: that of a column, or of a step in a path.
	looseColumns, looseSteps map[string][]int
	// seen holds the names that records have had here, where a path leads through.
	seen            nameSet
	reportsUnmapped bool
	// prefix comes before the name of an unmapped field.
	prefix string
}

type target struct {
	places []int
	// claimed keeps a field that has a column of its very name out of other
	// columns: in a table with id and _id, neither field fills both.
	claimed bool
}

func (m *matcher) addStep(name string, place int) {
	t := m.exact[name]
	t.places = append(t.places, place)
	m.exact[name] = t
	folded := FoldName(name)
	m.looseSteps[folded] = append(m.looseSteps[folded], place)
}

func (m *matcher) addByName(name string, place int) {
	m.exact[name] = target{places: append(m.exact[name].places, place), claimed: true}
	folded := FoldName(name)
	m.looseColumns[folded] = append(m.looseColumns[folded], place)
}

// found is what a record holds at a place.
type found struct {
	value *decode.Value
	exact bool
	// ambiguous is set where fields of different names match, and none exactly.
	ambiguous bool
}

// field is what a matcher makes of one name.
type field struct {
	name         string
	exact, loose []int
	// unmapped is set where the field fills no place, and that is reported.
	unmapped bool
	// next is the field that last followed this one. Producers keep their order
	// of fields, so one comparison usually takes the place of a map lookup.
	next *field
}

func (f *field) fills() bool { return len(f.exact)+len(f.loose) > 0 }

type fieldCache struct {
	byName map[string]*field
	// start comes before an object's first field; spare serves names that are not cached.
	start, spare field
}

// match files an object's members under their places. Of a repeated name the last wins.
func (e *Encoder) match(m *matcher, members []decode.Value) {
	cache := &e.caches[m.id]
	previous := &cache.start
	for i := range members {
		member := &members[i]
		f := previous.next
		if f == nil || f.name != string(member.Name) {
			if f = e.lookUp(m, cache, member.Name); f != &cache.spare {
				previous.next = f
			}
		}
		previous = f
		if member.MayBePlaceholder() && f.fills() {
			member = e.reader.Available(member)
		}
		for _, place := range f.exact {
			e.found[place] = found{value: member, exact: true}
		}
		for _, place := range f.loose {
			if at := &e.found[place]; !at.exact {
				at.ambiguous = at.ambiguous || at.value != nil && !bytes.Equal(at.value.Name, member.Name)
				at.value = member
			}
		}
		if f.unmapped {
			e.unmapped++
		}
	}
}

func (e *Encoder) lookUp(m *matcher, cache *fieldCache, name []byte) *field {
	if f := cache.byName[string(name)]; f != nil {
		return f
	}
	f := &cache.spare
	if len(cache.byName) < maxCachedFields && len(name) <= maxNameBytes {
		f = &field{name: string(name)}
		cache.byName[f.name] = f
	}
	t := m.exact[string(name)]
	e.scratch = appendFolded(e.scratch[:0], name)
	f.exact, f.loose = t.places, f.loose[:0]
	if !t.claimed {
		f.loose = append(f.loose, m.looseColumns[string(e.scratch)]...)
	}
	if len(t.places) == 0 { // A field that something names exactly is no other path's.
		f.loose = append(f.loose, m.looseSteps[string(e.scratch)]...)
	}
	if len(m.looseSteps) > 0 && (f.fills() || isIdentifier(name)) {
		m.seen.intern(name)
	}
	isMark := m.prefix == "" && (string(name) == decode.OpField || string(name) == decode.DeletedField)
	if f.unmapped = m.reportsUnmapped && !f.fills() && !isMark; f.unmapped {
		e.scratch = m.appendReported(e.scratch[:0], name)
		e.plan.unmapped(e.plan.names.intern(e.scratch))
	}
	return f
}

// appendReported appends the name under which an unmapped field is reported.
func (m *matcher) appendReported(dst, name []byte) []byte {
	dst = append(dst, m.prefix...)
	switch {
	case isIdentifier(name):
		return append(dst, name...)
	case m.prefix == "":
		return append(dst, OtherFields...)
	}
	return append(dst, '*')
}

// isIdentifier reports whether a name looks like one that a programmer chose. Any other may be
// the key of a map, such as an e-mail address, a card number or a UUID: payload, which no log may show.
func isIdentifier(name []byte) bool {
	const maxBytes, maxDigits = 64, 4
	if len(name) == 0 || len(name) > maxBytes {
		return false
	}
	digits := 0
	for i, r := range string(name) {
		switch {
		case unicode.IsLetter(r), r == '_':
		case i == 0 && (r == '@' || r == '$'):
		case i > 0 && (r == '-' || unicode.IsMark(r)):
		case i > 0 && unicode.IsDigit(r):
			digits++
		default:
			return false
		}
	}
	return digits <= maxDigits
}
