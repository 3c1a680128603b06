package decode

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/twmb/avro"

	"oncesink/config"
)

// avroWire is the way a type is written.
type avroWire uint8

const (
	avroNull avroWire = iota
	avroBoolean
	avroInt
	avroLong
	avroFloat
	avroDouble
	avroBytes
	avroString
	avroFixed
	avroEnum
	avroRecord
	avroArray
	avroMap
	avroUnion
)

var avroWires = map[string]avroWire{
	"null": avroNull, "boolean": avroBoolean, "int": avroInt, "long": avroLong,
	"float": avroFloat, "double": avroDouble, "bytes": avroBytes, "string": avroString,
	"fixed": avroFixed, "enum": avroEnum, "record": avroRecord, "error": avroRecord,
	"array": avroArray, "map": avroMap, "union": avroUnion,
}

// avroType is the plan for reading one type.
type avroType struct {
	wire avroWire
	size int64
	// names are a record's field names or an enum's symbols.
	names    [][]byte
	fields   []*avroType
	branches []*avroType
	item     *avroType
	convert  conversion
}

func loadAvro(path string) (*schema, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return compileAvro([]source{{path, string(bytes.TrimPrefix(text, byteOrderMark))}})
}

// compileAvro compiles the last source, which may use the types named in those before it.
func compileAvro(sources []source) (*schema, error) {
	var cache avro.SchemaCache
	var root *avroType
	compiler := avroCompiler{named: map[string]*avroType{}}
	compiled := map[string]*avroType{}
	for _, s := range sources {
		if root = compiled[s.text]; root != nil {
			continue
		}
		text, err := withoutDefaults(s.text)
		if err != nil {
			return nil, fmt.Errorf("not an Avro schema in JSON: %w", err)
		}
		parsed, err := cache.Parse(text, avro.WithLaxNames(nil))
		if err != nil {
			return nil, fmt.Errorf("not a valid Avro schema: %w", err)
		}
		root = compiler.compile(parsed.Root(), "")
		compiled[s.text] = root
	}
	if err := compiler.link(); err != nil {
		return nil, err
	}
	return &schema{format: config.FormatAvro, avro: root}, nil
}

// withoutDefaults drops fields' defaults. Reading by the writer's schema uses
// none, and registries hold schemas whose defaults a strict parser refuses.
func withoutDefaults(text string) (string, error) {
	var tree any
	if err := json.Unmarshal([]byte(text), &tree); err != nil {
		return "", err
	}
	var strip func(node any)
	strip = func(node any) {
		switch node := node.(type) {
		case map[string]any:
			delete(node, "default")
			for _, child := range node {
				strip(child)
			}
		case []any:
			for _, child := range node {
				strip(child)
			}
		}
	}
	strip(tree)
	stripped, err := json.Marshal(tree)
	return string(stripped), err
}

type avroCompiler struct {
	named      map[string]*avroType
	references []avroReference
}

// avroReference is a use of a named type, filled in once every definition is known.
type avroReference struct {
	into            *avroType
	name, namespace string
}

func (c *avroCompiler) compile(node *avro.SchemaNode, namespace string) *avroType {
	wire, builtin := avroWires[node.Type]
	t := &avroType{wire: wire, size: int64(node.Size)}
	named := wire == avroRecord || wire == avroEnum || wire == avroFixed
	if !builtin || named && node.Name == "" || wire == avroUnion && node.Branches == nil ||
		wire == avroArray && node.Items == nil || wire == avroMap && node.Values == nil {
		c.references = append(c.references, avroReference{t, node.Type, namespace})
		return t
	}
	if named {
		name := fullName(node.Name, node.Namespace)
		c.named[name] = t
		namespace = name[:max(strings.LastIndexByte(name, '.'), 0)]
	}
	t.convert = avroConversion(node)
	switch wire {
	case avroEnum:
		for _, symbol := range node.Symbols {
			t.names = append(t.names, []byte(symbol))
		}
	case avroRecord:
		for i := range node.Fields {
			t.names = append(t.names, []byte(node.Fields[i].Name))
			t.fields = append(t.fields, c.compile(&node.Fields[i].Type, namespace))
		}
	case avroUnion:
		for i := range node.Branches {
			t.branches = append(t.branches, c.compile(&node.Branches[i], namespace))
		}
	case avroArray:
		t.item = c.compile(node.Items, namespace)
	case avroMap:
		t.item = c.compile(node.Values, namespace)
	default:
	}
	return t
}

func (c *avroCompiler) link() error {
	for _, reference := range c.references {
		target := c.named[fullName(reference.name, reference.namespace)]
		if target == nil {
			target = c.named[reference.name]
		}
		if target == nil {
			return fmt.Errorf("not a valid Avro schema: unknown type %q", reference.name)
		}
		*reference.into = *target
	}
	return nil
}

func fullName(name, namespace string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return strings.TrimPrefix(name, ".")
	}
	return namespace + "." + name
}

func avroConversion(node *avro.SchemaNode) conversion {
	name, _ := node.Props["connect.name"].(string)
	// Connect's types are these two logical ones, but for Debezium's infinities.
	sameAsConnect := node.LogicalType == "date" && name == "org.apache.kafka.connect.data.Date" ||
		node.LogicalType == "timestamp-millis" && name == "org.apache.kafka.connect.data.Timestamp"
	if node.OkLogicalType() && !sameAsConnect {
		if node.LogicalType == "decimal" {
			return toDecimal(int64(node.Scale))
		}
		return avroLogicalTypes[node.LogicalType]
	}
	parameters, _ := node.Props["connect.parameters"].(map[string]any)
	return connectConversion(name, func(key string) string { return fmt.Sprint(parameters[key]) })
}
