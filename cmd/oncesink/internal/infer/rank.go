package infer

import (
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
)

// rank is how strongly a candidate's name or origin suggests that it is the key.
type rank int

const (
	rankNone rank = iota
	// rankActor is the id of someone who has many records, however few of them a sample shows.
	rankActor
	// rankTimedPair is the weakest pair: a retry may change its time.
	rankTimedPair
	rankPair
	rankCode
	rankUUID
	rankOtherID
	rankKafkaKey
	rankKafkaKeyFields
	// rankVersioned is the record's own id with its version.
	rankVersioned
	// rankTopicID is the id of what the topic is about, as order_id is in orders.
	rankTopicID
	rankID
	rankEventID
	rankDeclared
)

// The distinct values that a sample needs before it supports a key.
const (
	// fewestForName is for a column whose name says that it identifies the record.
	fewestForName = 10
	fewestForRest = 100
)

var (
	// idWords end the name of an id.
	idWords      = strings.Fields("id uuid guid ulid uid key")
	eventWords   = strings.Fields("event message msg idempotency dedup dedupe record")
	codeWords    = strings.Fields("number no ref reference code sku serial hash")
	versionWords = strings.Fields("version seq sequence revision")
	// relativeWords make an id that of another message, or of a group of them.
	relativeWords = strings.Fields("parent previous prev last original reply related causation correlation root group")
	actorWords    = strings.Fields("user sender actor author owner customer client account member player visitor tenant org organization " +
		"merchant device session trace repository installation email")

	versionSuffix = regexp.MustCompile(`_v?\d+$`)
)

// rankColumn judges a column by its name. That its values differ is not enough: so may a sample's prices.
func (s *study) rankColumn(c *Column) (rank, string) {
	name := c.Name
	if c.field.parent == s.headers {
		name = c.field.columnName()
	}
	last := lastWord(name)
	isID := slices.Contains(idWords, last)
	subject := lastWord(strings.TrimSuffix(snakeCase(name), last))
	isRelative := hasWord(name, relativeWords...)
	switch {
	case isID && !isRelative && slices.Contains(eventWords, subject):
		return rankEventID, "Its name says that it identifies the record."
	case isID && subject == "" && last != "key":
		return rankID, "Its name says that it identifies the record."
	case isID && !isRelative && (isAbout(s.Route.Topic, subject) || isAbout(s.Route.Table, subject)):
		return rankTopicID, "Its name says that it identifies what the topic is about."
	case (isID || last == "email") && (isRelative || hasWord(name, actorWords...)):
		return rankActor, "Its name says that it is an id, though of something that may have many records."
	case c.field == s.kafkaKey:
		return rankCode, "It is the Kafka key."
	case sameValues(c.field, s.kafkaKey):
		return rankKafkaKey, "It equals the Kafka key."
	case isID:
		return rankOtherID, "Its name says that it is an id, though perhaps that of something else than the record."
	case c.described.Type.OID == pgtype.UUIDOID:
		return rankUUID, "It is a UUID."
	case slices.Contains(codeWords, last):
		return rankCode, "Its name says that it may identify something."
	}
	return rankNone, ""
}

// isAbout reports whether a name ends in a noun: user-clicks.v2 is about a click, and not about a user.
func isAbout(name, noun string) bool {
	last := lastWord(versionSuffix.ReplaceAllString(snakeCase(name), ""))
	return noun != "" && slices.Contains([]string{noun, noun + "s", noun + "es", strings.TrimSuffix(noun, "y") + "ies"}, last)
}

// refuted reports whether the sample has records that the key would drop, and that are not retries.
// The id of an event may come again with a new time, since that is what retries look like.
func (c Candidate) refuted() bool {
	few := float64(c.Different) <= retryShare*float64(c.Distinct+c.Identical+c.Different)
	retried := c.rank == rankDeclared || c.rank == rankEventID && few
	return c.Different > 0 && !c.binding && (!retried || !c.onlyTimes)
}

// supported reports whether the sample is evidence enough. A wrong key drops records in silence,
// so the less that a name promises, the more the sample must show.
func (c Candidate) supported() bool {
	switch {
	case c.refuted() || c.rank <= rankActor:
		return false
	case c.rank == rankDeclared:
		return true
	case c.rank >= rankVersioned:
		return c.Distinct >= fewestForName
	case c.rank == rankKafkaKeyFields:
		return c.Distinct >= fewestForRest
	default:
		// Values do come again, and only ever in retries.
		return c.Distinct >= fewestForRest && c.Identical > 0
	}
}
