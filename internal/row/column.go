package row

// Column is a table's column as the catalog describes it.
type Column struct {
	Name    string
	Type    *Type
	NotNull bool
	// HasDefault is set where leaving the column out gives something other than NULL.
	HasDefault bool
	// Generated columns, stored or identity ALWAYS, are left to Postgres.
	Generated bool
	// Key marks a part of the business key.
	Key bool
	// Version marks a column of the route's version, and SoftDelete its soft_delete column.
	Version, SoftDelete bool
}

// Kind is the way a type is built.
type Kind uint8

// The kinds of type. A domain is described as the type beneath it.
const (
	Base Kind = iota
	Enum
	Array
	Range
	Multirange
	Composite
)

// Type is a Postgres type, with domains resolved to their base type.
type Type struct {
	OID uint32
	// Name is pg_type.typname, by which extension types such as citext are known.
	Name string
	Kind Kind
	// Modifier is the typmod, or -1. That of an array column is on its Elem.
	Modifier int32
	// Delimiter separates values of this type in an array literal.
	Delimiter byte
	// Elem is an array's element, a range's subtype, or a multirange's range.
	Elem *Type
	// Attributes are a composite's fields, in order.
	Attributes []Attribute
}

// Attribute is a field of a composite type.
type Attribute struct {
	Name string
	Type *Type
}
