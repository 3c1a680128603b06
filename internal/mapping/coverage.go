package mapping

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/agnivade/levenshtein"

	"oncesink/internal/decode"
)

// OtherFields is reported in place of an unmapped field's name once a plan has
// seen too many names, and for a name that is too long.
const OtherFields = "(other fields)"

const maxUnmappedNames = 256

// Unmatched is a source under columns that no record has had.
type Unmatched struct {
	Column string `json:"column"`
	Source string `json:"source"`
	// Records is the number of records in which it was sought.
	Records int64 `json:"records"`
	// Nearest is the source with the most similar name that the records do have, or empty. It is users' text.
	Nearest string `json:"nearest,omitempty"`
}

// coverage is what all of a plan's encoders have learnt about its configured sources.
type coverage struct {
	sources []*watchedSource
	// records is counted only while some source is unmatched.
	records atomic.Int64
}

type watchedSource struct {
	column  *Planned
	matched atomic.Bool
}

// watchSources notes which configured sources the record has. Once all have matched, it does nothing.
func (e *Encoder) watchSources() {
	if len(e.unmatched) == 0 {
		return
	}
	e.unmatched = slices.DeleteFunc(e.unmatched, func(s *watchedSource) bool {
		// A record with no key gives a null, as a field that is null does.
		v, source := e.found[s.column.place].value, s.column.source
		if v != nil && (v.Kind != decode.Null || source.Root != RootKey || len(source.Path) > 0) {
			s.matched.Store(true)
		}
		return s.matched.Load()
	})
	e.plan.coverage.records.Add(1)
}

// Unmatched lists the configured sources that none of the plan's records has had. It is empty before the first record.
func (p *Plan) Unmatched() (list []Unmatched) {
	records := p.coverage.records.Load()
	for _, s := range p.coverage.sources {
		if c := s.column; records > 0 && !s.matched.Load() {
			list = append(list, Unmatched{Column: c.Name, Source: c.source.String(), Records: records, Nearest: p.layout.nearest(c.source)})
		}
	}
	return list
}

// nearest follows a source to the first name that no record has had, and puts the most similar one in its place.
func (l *layout) nearest(source Source) string {
	n := l.root(source)
	for i, step := range source.Path {
		if step.Index >= 0 {
			n = l.item(n, step.Index)
			continue
		}
		name, ok := n.fields.seen.nearest(step.Field)
		if !ok {
			break
		}
		if FoldName(name) != FoldName(step.Field) || i == len(source.Path)-1 {
			return Source{source.Root, append(slices.Clone(source.Path[:i]), FieldStep(name))}.String()
		}
		n = l.field(n, step.Field)
	}
	return ""
}

// reportUnmapped has the matchers at and beneath n report the fields that they drop.
// It stops where a column takes the whole value, since nothing in that is dropped.
func (p *Plan) reportUnmapped(n *node, source Source) {
	if slices.ContainsFunc(p.Columns, func(c Planned) bool { return c.place == n.place }) {
		return
	}
	if n.fields != nil {
		n.fields.reportAs(source)
	}
	for _, child := range n.named {
		if len(n.fields.looseColumns[FoldName(child.name)]) == 0 {
			p.reportUnmapped(child.node, source.then(FieldStep(child.name)))
		}
	}
	for _, child := range n.items {
		p.reportUnmapped(child.node, source.then(Step{Index: child.index}))
	}
}

// reportAs makes the matcher report its unmapped fields, by their paths from the value.
func (m *matcher) reportAs(source Source) {
	m.reportsUnmapped = true
	if len(source.Path) > 0 {
		m.prefix = strings.TrimPrefix(strings.TrimPrefix(source.String(), string(RootValue)), ".") + "."
	}
}

// TakeUnmapped returns how many fields have filled no column since it was last
// called. They are counted only where the plan reports their names.
func (e *Encoder) TakeUnmapped() (n int) {
	n, e.unmapped = e.unmapped, 0
	return n
}

// nameSet bounds the names that are kept from records, which end up in logs and on terminals.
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

// nearest returns the name most like wanted, and false if the set is empty.
func (s *nameSet) nearest(wanted string) (best string, ok bool) {
	s.mu.Lock()
	names := slices.Sorted(maps.Keys(s.names))
	s.mu.Unlock()
	wanted = FoldName(wanted)
	var least float64
	for _, name := range names {
		// Relative to the longer name, or a short one would always be near.
		folded := FoldName(name)
		distance := float64(levenshtein.ComputeDistance(wanted, folded)) / float64(max(len(wanted), len(folded), 1))
		if !ok || distance < least {
			best, least, ok = name, distance, true
		}
	}
	return best, ok
}
