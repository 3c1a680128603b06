package mapping

import (
	"bytes"
	"sync"

	"oncesink/internal/decode"
)

// OtherFields is reported in place of an unmapped field's name once a plan has
// seen too many names, and for a name that is too long.
const OtherFields = "(other fields)"

const (
	maxUnmappedNames = 256
	maxCachedFields  = 4096
	maxNameBytes     = 256
)

// matcher says which places an object's fields fill.
type matcher struct {
	// id finds the matcher's fieldCache in an Encoder.
	id    int
	exact map[string]target
	// loose is keyed by folded name.
	loose           map[string][]int
	reportsUnmapped bool
}

type target struct {
	places []int
	// claimed keeps a field that has a column of its very name out of other
	// columns: in a table with id and _id, neither field fills both.
	claimed bool
}

func (m *matcher) addExact(name string, place int) {
	t := m.exact[name]
	t.places = append(t.places, place)
	m.exact[name] = t
}

func (m *matcher) addByName(name string, place int) {
	m.exact[name] = target{places: append(m.exact[name].places, place), claimed: true}
	folded := FoldName(name)
	m.loose[folded] = append(m.loose[folded], place)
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
	f.exact, f.loose = t.places, nil
	if !t.claimed {
		e.scratch = appendFolded(e.scratch[:0], name)
		f.loose = m.loose[string(e.scratch)]
	}
	if f.unmapped = m.reportsUnmapped && len(f.exact)+len(f.loose) == 0; f.unmapped {
		e.plan.unmapped(e.plan.names.intern(name))
	}
	return f
}

// TakeUnmapped returns how many top-level fields have filled no column since it
// was last called. They are counted only where the plan reports their names.
func (e *Encoder) TakeUnmapped() (n int) {
	n, e.unmapped = e.unmapped, 0
	return n
}

// nameSet bounds the names of unmapped fields, which end up in logs and metrics.
type nameSet struct {
	mu    sync.Mutex
	names map[string]string
}

func (s *nameSet) intern(name []byte) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if known, ok := s.names[string(name)]; ok {
		return known
	}
	if len(s.names) == maxUnmappedNames || len(name) == 0 || len(name) > maxNameBytes {
		return OtherFields
	}
	if s.names == nil {
		s.names = map[string]string{}
	}
	added := string(name)
	s.names[added] = added
	return added
}
