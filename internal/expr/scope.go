package expr

import (
	"context"
	"errors"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"

	"oncesink/internal/decode"
)

// fixedFields names the fields of the variables that have the same ones in every record.
var fixedFields = map[string][]string{
	"kafka":  {"topic", "topic_id", "partition", "offset", "timestamp"},
	"change": {"op", "before", "source"},
}

// Scope is the record that an expression is about.
type Scope struct {
	Reader *decode.Reader
	// Change is the Reader's.
	Change  *decode.Change
	TopicID *decode.Value
}

// evaluation is one run of an expression. It reads a part of the record only when the expression asks for it.
type evaluation struct {
	Scope
	ctx context.Context
	// key, header, kafka and change are nil until they are first used.
	key, header, kafka, change ref.Val
	// work counts what CEL's cost leaves out; see maxWork.
	work int
	// outage is a failure that says nothing about the record.
	outage error
}

func (*evaluation) Parent() interpreter.Activation { return nil }

func (e *evaluation) ResolveName(name string) (any, bool) {
	switch name {
	case "value":
		return e.adapt(e.Change.Row), true
	case "key":
		return once(&e.key, e.readKey), true
	case "header":
		return once(&e.header, e.readHeaders), true
	case "kafka":
		return once(&e.kafka, e.readKafka), true
	case "change":
		return once(&e.change, e.readChange), true
	}
	return nil, false
}

func once(kept *ref.Val, read func() ref.Val) ref.Val {
	if *kept == nil {
		*kept = read()
	}
	return *kept
}

// readKey gives a key that has fields or items as those, and any other as the source key does.
func (e *evaluation) readKey() ref.Val {
	key, err := e.Reader.KeyFields(e.ctx)
	if isRejection(err) || err == nil && key.Kind != decode.Object && key.Kind != decode.Array {
		key, err = e.Reader.Key(e.ctx)
	}
	if err != nil {
		if !isRejection(err) {
			e.outage = err
		}
		return types.WrapErr(err)
	}
	return e.adapt(key)
}

func isRejection(err error) bool {
	_, rejected := errors.AsType[*decode.RejectError](err)
	return rejected
}

func (e *evaluation) readHeaders() ref.Val {
	headers := &object{run: e}
	for _, header := range e.Reader.Record().Headers {
		var v decode.Value
		if header.Value != nil {
			v = decode.Text(header.Value)
		}
		headers.add(header.Key, v)
	}
	return headers
}

func (e *evaluation) readKafka() ref.Val {
	record, kafka := e.Reader.Record(), &object{run: e}
	kafka.add("topic", decode.Text([]byte(record.Topic)))
	kafka.add("topic_id", *e.TopicID)
	kafka.add("partition", decode.Integer(int64(record.Partition)))
	kafka.add("offset", decode.Integer(record.Offset))
	if record.Timestamp.UnixMilli() >= 0 { // Less is Kafka's mark for a record with no timestamp.
		kafka.add("timestamp", decode.Instant(record.Timestamp))
	}
	return kafka
}

func (e *evaluation) readChange() ref.Val {
	before, err := e.Reader.Before(e.Change)
	if err != nil {
		return types.WrapErr(err)
	}
	change := &object{run: e}
	add := func(name string, v *decode.Value) {
		if v != nil && v.Kind != decode.Null { // So has(change.before) is false of a create.
			change.add(name, *v)
		}
	}
	add("op", e.Change.Code)
	add("before", before)
	add("source", e.Change.Source)
	return change
}
