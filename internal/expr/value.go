package expr

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"time"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"

	"oncesink/internal/decode"
)

const (
	// maxWork bounds the bytes that one evaluation copies out of its record, and the fields that it searches.
	maxWork = 1 << 27
	// valueWork is charged for each value, however small.
	valueWork = 64
)

var (
	errWork        = errors.New("too much work")
	errHugeInteger = &decode.RejectError{Reason: "an integer has more than 64 bits, so it cannot be used exactly"}
	errHugeNumber  = &decode.RejectError{Reason: "a number is too large for a double"}
)

func (e *evaluation) spend(work int) bool {
	e.work += work
	return e.work <= maxWork
}

// adapt gives a value to CEL. What is inside an object or an array is adapted only once it is used.
func (e *evaluation) adapt(v *decode.Value) ref.Val {
	if !e.spend(valueWork) {
		return types.WrapErr(errWork)
	}
	if v == nil {
		return types.NullValue
	}
	switch v.Kind {
	case decode.Null:
		return types.NullValue
	case decode.Bool:
		return types.Bool(v.Bool())
	case decode.Int:
		return types.Int(v.Int())
	case decode.Float32: // By its shortest digits, so that it equals the literal that its producer wrote.
		f, _ := strconv.ParseFloat(strconv.FormatFloat(v.Float(), 'g', -1, 32), 64)
		return types.Double(f)
	case decode.Float64:
		return types.Double(v.Float())
	case decode.Date, decode.Timestamp, decode.LocalTimestamp:
		return types.Timestamp{Time: v.Time()}
	case decode.Time:
		return types.Duration{Duration: time.Duration(v.Int())}
	case decode.Object, decode.Array:
		return e.container(v)
	case decode.Invalid:
		return types.WrapErr(v.Err())
	case decode.Number, decode.Decimal:
		e.spend(len(v.Data()))
		return number(v.Data())
	case decode.Bytes:
		e.spend(len(v.Data()))
		return types.Bytes(v.Data())
	default:
		e.spend(len(v.Data()))
		return types.String(v.Data())
	}
}

// number keeps an integer exact, or refuses it.
func number(text []byte) ref.Val {
	if bytes.ContainsAny(text, ".eE") {
		f, err := strconv.ParseFloat(string(text), 64)
		if err != nil {
			return types.WrapErr(errHugeNumber)
		}
		// A decimal's scale may pad an integer that a double would round.
		whole, fraction, _ := bytes.Cut(text, []byte("."))
		const exactInDouble = 1 << 53
		if -exactInDouble < f && f < exactInDouble || len(fraction) == 0 || len(bytes.Trim(fraction, "0")) > 0 {
			return types.Double(f)
		}
		text = whole
	}
	if n, err := strconv.ParseInt(string(text), 10, 64); err == nil {
		return types.Int(n)
	}
	if n, err := strconv.ParseUint(string(text), 10, 64); err == nil {
		return types.Uint(n)
	}
	return types.WrapErr(errHugeInteger)
}

func (e *evaluation) container(v *decode.Value) ref.Val {
	members, err := e.Reader.Members(v)
	switch {
	case err != nil:
		return types.WrapErr(err)
	case v.Kind == decode.Object:
		return &object{run: e, members: members}
	}
	return types.NewDynamicList(e, members)
}

// NativeToValue adapts an array's item when CEL's list reaches it.
func (e *evaluation) NativeToValue(value any) ref.Val {
	switch item := value.(type) {
	case decode.Value:
		return e.adapt(&item)
	case *decode.Value:
		return e.adapt(item)
	}
	return types.DefaultTypeAdapter.NativeToValue(value)
}

// object is a CEL map whose fields keep the record's order. Of a repeated name the last wins.
type object struct {
	run     *evaluation
	members []decode.Value
}

var _ traits.Mapper = (*object)(nil)

func (o *object) add(name string, v decode.Value) {
	v.Name = []byte(name)
	o.members = append(o.members, v)
}

// member returns the field of a name, or nil.
func (o *object) member(key ref.Val) *decode.Value {
	name, ok := key.(types.String)
	if !ok || !o.run.spend(len(o.members)) {
		return nil
	}
	for i := range slices.Backward(o.members) {
		if string(o.members[i].Name) == string(name) {
			return &o.members[i]
		}
	}
	return nil
}

func (o *object) names() []string {
	if !o.run.spend(valueWork * len(o.members)) {
		return nil
	}
	var names []string
	seen := map[string]bool{}
	for i := range o.members {
		o.run.spend(len(o.members[i].Name))
		if name := string(o.members[i].Name); !seen[name] {
			seen[name], names = true, append(names, name)
		}
	}
	return names
}

func (o *object) Find(key ref.Val) (ref.Val, bool) {
	if member := o.member(key); member != nil {
		return o.run.adapt(member), true
	}
	return nil, false
}

func (o *object) Get(key ref.Val) ref.Val {
	if v, found := o.Find(key); found {
		return v
	}
	return types.NewErr("no such key: %v", key)
}

func (o *object) Contains(key ref.Val) ref.Val { return types.Bool(o.member(key) != nil) }

func (o *object) Size() ref.Val { return types.Int(len(o.names())) }

func (o *object) Iterator() traits.Iterator {
	return types.NewStringList(types.DefaultTypeAdapter, o.names()).Iterator()
}

func (o *object) Equal(other ref.Val) ref.Val {
	theirs, ok := other.(traits.Mapper)
	if !ok || theirs.Size() != o.Size() {
		return types.False
	}
	for _, name := range o.names() {
		mine := o.Get(types.String(name))
		v, found := theirs.Find(types.String(name))
		switch {
		case !found:
			return types.False
		case types.IsError(mine):
			return mine
		case types.IsError(v):
			return v
		}
		if equal := types.Equal(mine, v); equal != types.True {
			return equal
		}
	}
	return types.True
}

func (o *object) Type() ref.Type { return types.MapType }

func (o *object) Value() any { return o }

func (o *object) ConvertToType(t ref.Type) ref.Val {
	switch t {
	case types.MapType:
		return o
	case types.TypeType:
		return types.MapType
	}
	return types.NewErr("no such overload")
}

func (o *object) ConvertToNative(reflect.Type) (any, error) { return nil, errors.ErrUnsupported }
