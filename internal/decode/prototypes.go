package decode

import (
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// wellKnownTypes holds the messages that stand for one value.
var wellKnownTypes = map[protoreflect.FullName]conversion{
	"google.protobuf.Timestamp": func(r *Reader, v Value) Value {
		return timestamp(Timestamp, r.member(&v, "seconds").n, r.member(&v, "nanos").n)
	},
	"google.protobuf.Duration": func(r *Reader, v Value) Value {
		return r.duration(r.member(&v, "seconds").n, r.member(&v, "nanos").n)
	},
	"google.protobuf.DoubleValue": soleField,
	"google.protobuf.FloatValue":  soleField,
	"google.protobuf.Int64Value":  soleField,
	"google.protobuf.UInt64Value": soleField,
	"google.protobuf.Int32Value":  soleField,
	"google.protobuf.UInt32Value": soleField,
	"google.protobuf.BoolValue":   soleField,
	"google.protobuf.StringValue": soleField,
	"google.protobuf.BytesValue":  soleField,
	"google.protobuf.Struct":      soleField,
	"google.protobuf.Value":       soleField,
	"google.protobuf.ListValue":   soleField,
	"google.type.Decimal":         soleField,
	"google.type.Date":            googleDate,
	"google.type.TimeOfDay":       googleTimeOfDay,
	"google.type.DateTime":        googleDateTime,
	"confluent.type.Decimal":      scaledDecimal,
}

func messageConversion(d protoreflect.MessageDescriptor) conversion {
	// Connect's ProtobufConverter keeps only the last part of Debezium's name.
	if d.Name() == "VariableScaleDecimal" {
		return scaledDecimal
	}
	return wellKnownTypes[d.FullName()]
}

func fieldConversion(d protoreflect.FieldDescriptor) conversion {
	if d.Enum() != nil && d.Enum().FullName() == "google.protobuf.NullValue" {
		return func(*Reader, Value) Value { return Value{} }
	}
	parameters := confluentParameters(d)
	return connectConversion(parameters["connect.name"], func(key string) string { return parameters[key] })
}

// confluentParameters reads the params of a field's confluent.field_meta option, by their numbers in confluent/meta.proto.
func confluentParameters(d protoreflect.FieldDescriptor) map[string]string {
	const fieldMeta, params, key, value = 1088, 2, 1, 2
	options, _ := proto.Marshal(d.Options()) // options that cannot be written declare nothing
	parameters := map[string]string{}
	for _, meta := range occurrences(options, fieldMeta) {
		for _, entry := range occurrences(meta, params) {
			if keys, values := occurrences(entry, key), occurrences(entry, value); len(keys) > 0 && len(values) > 0 {
				parameters[string(keys[0])] = string(values[0])
			}
		}
	}
	return parameters
}

func occurrences(message []byte, number protowire.Number) [][]byte {
	var found [][]byte
	var item protoItem
	for len(message) > 0 {
		var ok bool
		if message, ok = item.next(message); ok && item.number == number && item.wire == protowire.BytesType {
			found = append(found, item.data)
		}
	}
	return found
}

// soleField unwraps a message that has one field set, and is null where it has none.
func soleField(r *Reader, v Value) Value {
	if v.m == 0 {
		return Value{}
	}
	field := r.expanded(&v)[0]
	field.Name = nil
	return field
}

func googleDate(r *Reader, v Value) Value {
	year, month, day := int(r.member(&v, "year").n), time.Month(r.member(&v, "month").n), int(r.member(&v, "day").n)
	date := time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
	if y, m, d := date.Date(); y != year || m != month || d != day || year < 1 || year > 9999 {
		return invalid("the date is partial or does not exist")
	}
	return Value{Kind: Date, n: date.Unix() / secondsPerDay}
}

func googleTimeOfDay(r *Reader, v Value) Value {
	hours, minutes := r.member(&v, "hours").n, r.member(&v, "minutes").n
	seconds, nanos := r.member(&v, "seconds").n, r.member(&v, "nanos").n
	total := (hours*3600+minutes*60+seconds)*int64(time.Second) + nanos
	if min(hours, minutes, seconds, nanos) < 0 || hours > 24 || minutes > 59 || seconds > 60 || !isFraction(nanos) || total > int64(24*time.Hour) {
		return invalid(reasonRange)
	}
	return Value{Kind: Time, n: total}
}

func googleDateTime(r *Reader, v Value) Value {
	date, clock := googleDate(r, v), googleTimeOfDay(r, v)
	if date.Kind == Invalid || clock.Kind == Invalid {
		return invalid("the date or time is partial or does not exist")
	}
	wall := date.Time().Add(time.Duration(clock.n))
	switch offset, zone := r.member(&v, "utc_offset"), r.member(&v, "time_zone"); {
	case offset.Kind == Invalid:
		return invalid(reasonRange)
	case offset.Kind == Interval:
		return timestamp(Timestamp, wall.Unix()-offset.n, int64(wall.Nanosecond()))
	case zone.Kind == Object:
		location := namedZone(string(r.member(&zone, "id").data))
		if location == nil {
			return invalid("the time zone is unknown")
		}
		return Instant(time.Date(wall.Year(), wall.Month(), wall.Day(), wall.Hour(), wall.Minute(), wall.Second(), wall.Nanosecond(), location))
	default:
		return timestamp(LocalTimestamp, wall.Unix(), int64(wall.Nanosecond()))
	}
}

var zones = newCache[string, *time.Location](1024)

// namedZone returns nil for a name that is not in the time zone database.
func namedZone(name string) *time.Location {
	if location, ok := zones.Get(name); ok {
		return location
	}
	location, err := time.LoadLocation(name)
	if err != nil || name == "" || name == "Local" {
		return nil
	}
	zones.Add(name, location)
	return location
}
