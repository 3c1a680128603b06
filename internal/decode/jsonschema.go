package decode

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"oncesink/config"
)

const (
	// maxJSONSchemaNodes bounds the expansion of $ref, which can double at each level.
	maxJSONSchemaNodes = 200_000
	// maxJSONSchemaRecursion is how often a $ref is followed within itself.
	maxJSONSchemaRecursion = 3
)

// jsonSchema is what JSON Schema says about a value's kind. Connect's
// JsonSchemaConverter adds its own type, and puts the type's name in the title.
type jsonSchema struct {
	Type        jsontext.Value            `json:"type"`
	Format      string                    `json:"format"`
	Ref         string                    `json:"$ref"`
	Properties  jsontext.Value            `json:"properties"`
	Additional  jsontext.Value            `json:"additionalProperties"`
	Items       jsontext.Value            `json:"items"`
	OneOf       []jsontext.Value          `json:"oneOf"`
	AnyOf       []jsontext.Value          `json:"anyOf"`
	Definitions map[string]jsontext.Value `json:"definitions"`
	Defs        map[string]jsontext.Value `json:"$defs"`
	Title       string                    `json:"title"`
	ConnectType string                    `json:"connect.type"`
	Parameters  map[string]jsontext.Value `json:"connect.parameters"`
}

// parseJSONSchema returns a schema that allows anything where text is not an object, as true is.
func parseJSONSchema(text []byte) *jsonSchema {
	var s jsonSchema
	if json.Unmarshal(text, &s, anyNames) != nil {
		return &jsonSchema{}
	}
	return &s
}

// types returns the schema's types other than null.
func (s *jsonSchema) types() []string {
	var types []string
	if json.Unmarshal(s.Type, &types) != nil {
		types = []string{strings.Trim(string(s.Type), `"`)}
	}
	return slices.DeleteFunc(types, func(t string) bool { return t == "null" })
}

// branches returns the members of a union other than null.
func (s *jsonSchema) branches() []*jsonSchema {
	var branches []*jsonSchema
	for _, text := range slices.Concat(s.OneOf, s.AnyOf) {
		if branch := parseJSONSchema(text); len(branch.types()) > 0 {
			branches = append(branches, branch)
		}
	}
	return branches
}

// at returns the schema that a fragment such as /$defs/Money points to within s, or nil.
func (s *jsonSchema) at(fragment string) *jsonSchema {
	if s == nil || fragment == "" {
		return s
	}
	if name, ok := strings.CutPrefix(fragment, "/definitions/"); ok {
		return parseJSONSchema(s.Definitions[name])
	}
	if name, ok := strings.CutPrefix(fragment, "/$defs/"); ok {
		return parseJSONSchema(s.Defs[name])
	}
	return nil
}

func (s *jsonSchema) parameter(key string) string {
	return strings.Trim(string(s.Parameters[key]), `"`)
}

// compileJSONSchema plans the Connect types of the last source, which may refer to those before it.
func compileJSONSchema(sources []source) (*schema, error) {
	compiled := &schema{format: config.FormatJSON}
	if !slices.ContainsFunc(sources, func(s source) bool { return strings.Contains(s.text, `"connect.`) }) {
		return compiled, nil
	}
	t := jsonSchemaTranslator{documents: map[string]*jsonSchema{}, following: map[string]int{}}
	for _, s := range sources {
		t.documents[s.name] = parseJSONSchema([]byte(s.text))
	}
	root := sources[len(sources)-1].name
	node := t.node(t.documents[root], root)
	switch {
	case t.nodes > maxJSONSchemaNodes:
		return nil, errors.New("its JSON Schema has too many parts once $ref is expanded")
	case node.deeperThan(maxConnectDepth):
		return nil, fmt.Errorf("its JSON Schema is nested deeper than the limit of %d levels", maxConnectDepth)
	}
	compiled.connect = node.compile(false)
	return compiled, nil
}

// jsonSchemaTranslator recovers the Connect schema that a JSON Schema was made from.
type jsonSchemaTranslator struct {
	documents map[string]*jsonSchema
	// following counts the uses of each $ref on the way to the current node.
	following map[string]int
	nodes     int
}

// node translates a part of the named document. A node with no type leaves its value as JSON has it.
func (t *jsonSchemaTranslator) node(s *jsonSchema, document string) *connectNode {
	if t.nodes++; s == nil || t.nodes > maxJSONSchemaNodes {
		return &connectNode{}
	}
	if s.Ref != "" {
		return t.follow(s.Ref, document)
	}
	types, branches := s.types(), s.branches()
	if len(branches) > 0 && len(s.Properties) == 0 {
		return t.union(branches, document)
	}
	n := &connectNode{Type: s.ConnectType, Name: s.Title, Parameters: map[string]string{}}
	for key := range s.Parameters {
		n.Parameters[key] = s.parameter(key)
	}
	switch {
	case len(s.Properties) > 0:
		n.Type = "struct"
		var properties map[string]jsontext.Value
		_ = json.Unmarshal(s.Properties, &properties, anyNames) // what is not an object declares no fields
		for name, text := range properties {
			field := t.node(parseJSONSchema(text), document)
			field.Field = name
			n.Fields = append(n.Fields, *field)
		}
	case len(s.Items) > 0: // also a map whose keys are not strings: its items are objects with a key and a value
		n.Type, n.Items = "array", t.node(parseJSONSchema(s.Items), document)
	case len(s.Additional) > 0:
		n.Type, n.Values = "map", t.node(parseJSONSchema(s.Additional), document)
	case n.Type == "" && slices.Equal(types, []string{"integer"}):
		n.Type = "int64"
	case n.Type == "" && len(types) == 1:
		n.Type = types[0]
	}
	return n
}

func (t *jsonSchemaTranslator) follow(ref, document string) *connectNode {
	name, fragment, _ := strings.Cut(ref, "#")
	if name != "" {
		document = name
	}
	target := document + "#" + fragment
	if t.following[target] == maxJSONSchemaRecursion {
		return &connectNode{}
	}
	t.following[target]++
	defer func() { t.following[target]-- }()
	return t.node(t.documents[document].at(fragment), document)
}

// union takes the one branch that has a Connect type, provided that JSON tells its values from those of the others.
func (t *jsonSchemaTranslator) union(branches []*jsonSchema, document string) *connectNode {
	if len(branches) == 1 {
		return t.node(branches[0], document)
	}
	var typed []*connectNode
	for _, branch := range branches {
		alike := func(other *jsonSchema) bool { return other != branch && !branch.distinctFrom(other) }
		if n := t.node(branch, document); n.compile(false) != nil && !slices.ContainsFunc(branches, alike) {
			typed = append(typed, n)
		}
	}
	if len(typed) != 1 {
		return &connectNode{}
	}
	return typed[0]
}

// jsonFamilies groups the types that a Connect type's plan treats alike.
var jsonFamilies = map[string]Kind{
	"boolean": Bool, "integer": Number, "number": Number, "string": String, "array": Object, "object": Object,
}

func (s *jsonSchema) distinctFrom(other *jsonSchema) bool {
	a, b := s.types(), other.types()
	if len(a) != 1 || len(b) != 1 {
		return false
	}
	first, second := jsonFamilies[a[0]], jsonFamilies[b[0]]
	return first != Null && second != Null && first != second
}
