package mapping

import "slices"

// layout numbers the places in a record that a plan reads, so that an Encoder
// keeps what it finds in a slice and walks each object once.
type layout struct {
	roots    []*root
	places   int
	matchers int
}

// root is a part of the Kafka record.
type root struct {
	node
	kind Root
	// structured is set on the key as read for paths into it, not as a whole.
	structured bool
}

// node is a place, with the ways onward from it.
type node struct {
	place  int
	fields *matcher
	named  []namedNode
	items  []indexedNode
}

type namedNode struct {
	name string
	*node
}

type indexedNode struct {
	index int
	*node
}

func (n *node) isLeaf() bool { return n.fields == nil && len(n.items) == 0 }

// leadsInto reports whether text starts as the JSON object or array that the ways onward expect.
func (n *node) leadsInto(text []byte) bool {
	text = trimSpace(text)
	return len(text) > 0 && (text[0] == '{' && len(n.named) > 0 || text[0] == '[' && len(n.items) > 0)
}

func (l *layout) newPlace() int {
	l.places++
	return l.places - 1
}

func (l *layout) newMatcher() *matcher {
	l.matchers++
	return &matcher{id: l.matchers - 1, exact: map[string]target{}, looseColumns: map[string][]int{}, looseSteps: map[string][]int{}}
}

func (l *layout) matcherOf(n *node) *matcher {
	if n.fields == nil {
		n.fields = l.newMatcher()
	}
	return n.fields
}

// root returns the node at which a source starts. The value comes first among
// the roots, so its faults are the first to be reported.
func (l *layout) root(source Source) *node {
	if len(l.roots) == 0 {
		l.roots = []*root{{node: node{place: l.newPlace()}, kind: RootValue}}
	}
	want := &root{kind: source.Root, structured: source.Root == RootKey && len(source.Path) > 0}
	for _, r := range l.roots {
		if r.kind == want.kind && r.structured == want.structured {
			return &r.node
		}
	}
	want.place = l.newPlace()
	l.roots = append(l.roots, want)
	return &want.node
}

// placeOf returns the place of a source.
func (l *layout) placeOf(source Source) int { return l.placeBeneath(l.root(source), source.Path) }

func (l *layout) placeBeneath(n *node, path []Step) int {
	for _, step := range path {
		if step.Index < 0 {
			n = l.field(n, step.Field)
		} else {
			n = l.item(n, step.Index)
		}
	}
	return n.place
}

// placeByName returns a place for n's field of that name, matched as columns are.
func (l *layout) placeByName(n *node, name string) int {
	place := l.newPlace()
	l.matcherOf(n).addByName(name, place)
	return place
}

func (l *layout) field(n *node, name string) *node {
	if i := slices.IndexFunc(n.named, func(c namedNode) bool { return c.name == name }); i >= 0 {
		return n.named[i].node
	}
	child := &node{place: l.newPlace()}
	l.matcherOf(n).addStep(name, child.place)
	n.named = append(n.named, namedNode{name, child})
	return child
}

func (l *layout) item(n *node, index int) *node {
	if i := slices.IndexFunc(n.items, func(c indexedNode) bool { return c.index == index }); i >= 0 {
		return n.items[i].node
	}
	child := &node{place: l.newPlace()}
	n.items = append(n.items, indexedNode{index, child})
	return child
}
