package decode

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// denseNumbers bounds the field numbers that are found by position.
const denseNumbers = 1024

// protoMessage is the plan for reading one message type.
type protoMessage struct {
	fields []protoField
	// blank holds the fields of a message of no bytes: zero values, empty lists, and unset ones.
	blank  []Value
	dense  []*protoField
	sparse map[protowire.Number]*protoField
	// hasPresence is set where a field may stay unset, or is a message.
	hasLists, hasPresence bool
	convert               conversion
	// nested are the message types declared inside this one, as a Confluent frame counts them.
	nested []*protoMessage
}

type protoField struct {
	slot            int
	kind            protoreflect.Kind
	wire            protowire.Type
	repeated, isMap bool
	message         *protoMessage
	symbols         map[int32][]byte
	// rivals are the slots of the other fields of a oneof.
	rivals  []int
	convert conversion
}

func (m *protoMessage) field(number protowire.Number) *protoField {
	if int(number) < len(m.dense) {
		return m.dense[number]
	}
	return m.sparse[number]
}

// protoPlans compiles each message type once, which lets types refer to themselves.
type protoPlans struct {
	compiled map[protoreflect.FullName]*protoMessage
	// spelledEntries are the map entries that the schema's text declares as messages.
	spelledEntries map[protoreflect.FullName]bool
}

func newProtoPlans(spelledEntries map[protoreflect.FullName]bool) protoPlans {
	return protoPlans{map[protoreflect.FullName]*protoMessage{}, spelledEntries}
}

// isEntry reports whether d is a map's entry, which always has a key and then a value.
func (plans protoPlans) isEntry(d protoreflect.MessageDescriptor) bool {
	return (d.IsMapEntry() || plans.spelledEntries[d.FullName()]) &&
		d.Fields().Len() == 2 && d.Fields().Get(0).Number() == 1 && d.Oneofs().Len() == 0
}

func (plans protoPlans) list(descriptors protoreflect.MessageDescriptors) []*protoMessage {
	var messages []*protoMessage
	for i := range descriptors.Len() {
		// Confluent's serializers count messages as the source text has them, without those implied by map fields.
		if d := descriptors.Get(i); !d.IsMapEntry() {
			messages = append(messages, plans.message(d))
		}
	}
	return messages
}

func (plans protoPlans) message(d protoreflect.MessageDescriptor) *protoMessage {
	if m := plans.compiled[d.FullName()]; m != nil {
		return m
	}
	count := d.Fields().Len()
	m := &protoMessage{
		fields:  make([]protoField, count),
		blank:   make([]Value, count),
		sparse:  map[protowire.Number]*protoField{},
		convert: messageConversion(d),
	}
	plans.compiled[d.FullName()] = m
	for i := range count {
		descriptor, f := d.Fields().Get(i), &m.fields[i]
		*f = plans.field(descriptor)
		m.blank[i] = plans.blank(descriptor, f)
		m.hasLists = m.hasLists || f.repeated
		m.hasPresence = m.hasPresence || descriptor.HasPresence()
		if number := int(descriptor.Number()); number < denseNumbers {
			m.dense = append(m.dense, make([]*protoField, max(number+1-len(m.dense), 0))...)
			m.dense[number] = f
		} else {
			m.sparse[descriptor.Number()] = f
		}
	}
	m.nested = plans.list(d.Messages())
	return m
}

func (plans protoPlans) field(d protoreflect.FieldDescriptor) protoField {
	f := protoField{
		slot:     d.Index(),
		kind:     d.Kind(),
		wire:     wireType(d.Kind()),
		repeated: d.Cardinality() == protoreflect.Repeated,
		convert:  fieldConversion(d),
	}
	if d.Message() != nil {
		f.message = plans.message(d.Message())
		f.isMap = f.repeated && plans.isEntry(d.Message())
	}
	if d.Enum() != nil {
		f.symbols = map[int32][]byte{}
		// Backwards, so that the first of several aliases wins.
		for values, i := d.Enum().Values(), d.Enum().Values().Len()-1; i >= 0; i-- {
			f.symbols[int32(values.Get(i).Number())] = []byte(values.Get(i).Name())
		}
	}
	if oneof := d.ContainingOneof(); oneof != nil {
		for i := range oneof.Fields().Len() {
			if slot := oneof.Fields().Get(i).Index(); slot != f.slot {
				f.rivals = append(f.rivals, slot)
			}
		}
	}
	return f
}

func (plans protoPlans) blank(d protoreflect.FieldDescriptor, f *protoField) Value {
	v := Value{Name: []byte(d.Name())}
	switch {
	case f.isMap:
		v.Kind = Object
	case f.repeated:
		v.Kind = Array
	case d.HasPresence() && !plans.isEntry(d.ContainingMessage()):
		v.shape = unset
	case f.message == nil:
		// This Reader is never reset, so text made for a zero value lasts.
		r := Reader{arena: arena{values: []Value{v}, budget: baseValues}}
		r.protoScalar(0, f, &protoItem{data: []byte{}})
		v = r.values[0]
	}
	return v
}

func wireType(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		return protowire.Fixed32Type
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		return protowire.Fixed64Type
	case protoreflect.GroupKind:
		return protowire.StartGroupType
	default:
		return protowire.VarintType
	}
}
