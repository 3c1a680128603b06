package config

import (
	"regexp"
	"time"
)

// Config is the whole configuration file.
type Config struct {
	Kafka    Kafka    `yaml:"kafka"`
	Redis    Redis    `yaml:"redis"`
	Postgres Postgres `yaml:"postgres"`
	Registry Registry `yaml:"schema_registry"`
	Batch    Batch    `yaml:"batch"`
	Limits   Limits   `yaml:"limits"`
	HTTP     HTTP     `yaml:"http"`
	Log      Log      `yaml:"log"`
	Routes   []Route  `yaml:"routes"`
}

// Kafka says how to reach the brokers and how to take part in the group.
type Kafka struct {
	Brokers        []string      `yaml:"brokers" commas:"true"`
	Group          string        `yaml:"group"`
	Start          Start         `yaml:"start"`
	SessionTimeout time.Duration `yaml:"session_timeout" min:"100ms"`
	Protocol       Protocol      `yaml:"protocol" oneof:"classic consumer"`
	InstanceID     string        `yaml:"instance_id"`
	Rack           string        `yaml:"rack"`
	ClientID       string        `yaml:"client_id"`
	DialTimeout    time.Duration `yaml:"dial_timeout" min:"1ms"`
	TLS            *TLS          `yaml:"tls"`
	SASL           *SASL         `yaml:"sasl"`
}

// Start is where a new group begins. The zero value is the start of the log.
type Start struct {
	Latest bool
	Time   time.Time
}

// Protocol is a consumer group protocol.
type Protocol string

// The group protocols.
const (
	ProtocolClassic  Protocol = "classic"
	ProtocolConsumer Protocol = "consumer" // KIP-848
)

// TLS turns on TLS. Certificates are verified unless InsecureSkipVerify is set.
type TLS struct {
	CAFile             string `yaml:"ca_file" file:"true"`
	CertFile           string `yaml:"cert_file" file:"true"`
	KeyFile            string `yaml:"key_file" file:"true"`
	ServerName         string `yaml:"server_name"`
	InsecureSkipVerify bool   `yaml:"insecure_skip_verify"`
}

// SASL authenticates to Kafka.
type SASL struct {
	Mechanism string `yaml:"mechanism" oneof:"plain scram-sha-256 scram-sha-512 oauthbearer aws-msk-iam"`
	Username  string `yaml:"username"`
	Password  Secret `yaml:"password"`
	OAuth     OAuth  `yaml:"oauth"`
	AWS       AWS    `yaml:"aws"`
}

// The values of kafka.sasl.mechanism.
const (
	MechanismPlain       = "plain"
	MechanismScramSHA256 = "scram-sha-256"
	MechanismScramSHA512 = "scram-sha-512"
	MechanismOAuthBearer = "oauthbearer"
	MechanismAWSMSKIAM   = "aws-msk-iam"
)

// OAuth says where OAUTHBEARER's token comes from: Token, TokenFile or TokenURL.
type OAuth struct {
	Token Secret `yaml:"token"`
	// TokenFile is read again for every connection.
	TokenFile string `yaml:"token_file" file:"true"`
	// TokenURL grants tokens for client credentials.
	TokenURL     Secret   `yaml:"token_url"`
	ClientID     string   `yaml:"client_id"`
	ClientSecret Secret   `yaml:"client_secret"`
	Scopes       []string `yaml:"scopes"`
	Audience     string   `yaml:"audience"`
	// TLS applies to TokenURL.
	TLS        *TLS              `yaml:"tls"`
	Extensions map[string]string `yaml:"extensions"`
}

// AWS holds static credentials for MSK. Without them, the standard AWS environment variables serve.
type AWS struct {
	AccessKeyID     string `yaml:"access_key_id"`
	SecretAccessKey Secret `yaml:"secret_access_key"`
	SessionToken    Secret `yaml:"session_token"`
}

// Redis holds the marks. With no URL, oncesink runs without it.
type Redis struct {
	URL  Secret    `yaml:"url"`
	Mode RedisMode `yaml:"mode" oneof:"standalone sentinel cluster"`
	// Prefix begins the name of every key.
	Prefix string        `yaml:"prefix"`
	TTL    time.Duration `yaml:"ttl" min:"1s"`
	// MaxMemory bounds all the marks under Prefix. Past it, the oldest go first.
	MaxMemory Size          `yaml:"max_memory" min:"1MiB"`
	Timeout   time.Duration `yaml:"timeout" min:"1ms"`
	TLS       *TLS          `yaml:"tls"`
}

// RedisMode is the kind of deployment that redis.url points at.
type RedisMode string

// The values of redis.mode.
const (
	RedisStandalone RedisMode = "standalone"
	RedisSentinel   RedisMode = "sentinel"
	RedisCluster    RedisMode = "cluster"
)

// Postgres says where rows go and how.
type Postgres struct {
	URL   Secret `yaml:"url"`
	Write Write  `yaml:"write" oneof:"auto on_conflict"`
	// Writers is the number of batches written side by side.
	Writers int `yaml:"writers" min:"1" max:"256"`
	// Timeout bounds one batch's transaction.
	Timeout time.Duration `yaml:"timeout" min:"1ms"`
}

// Write chooses between the fast write and the plain write.
type Write string

// The values of postgres.write.
const (
	WriteAuto       Write = "auto"
	WriteOnConflict Write = "on_conflict"
)

// Registry is a schema registry with Confluent's API.
type Registry struct {
	URL      Secret `yaml:"url"`
	Username string `yaml:"username"`
	Password Secret `yaml:"password"`
	TLS      *TLS   `yaml:"tls"`
}

// Size is a number of bytes, written as 4MiB or 500kB.
type Size int

// Batch bounds one transaction.
type Batch struct {
	MaxRecords int  `yaml:"max_records" min:"1" max:"1000000"`
	MaxBytes   Size `yaml:"max_bytes" min:"1B" max:"512MiB"`
	// Linger is how long a batch that is not full waits for more records. In code, 0 is the default; see NoLinger.
	Linger time.Duration `yaml:"linger" min:"0s"`
}

// NoLinger is the Linger that YAML writes as 0s. It is too short to wait for, and is not taken for a field that was left out.
const NoLinger = time.Nanosecond

// Limits bounds what one record, or one Kafka batch, may cost.
type Limits struct {
	RecordBytes       Size `yaml:"record_bytes" min:"1B" max:"512MiB"`
	DecompressedBytes Size `yaml:"decompressed_batch_bytes" min:"1B" max:"1GiB"`
}

// HTTP serves /metrics, /healthz and /readyz.
type HTTP struct {
	Listen string `yaml:"listen"`
	Pprof  bool   `yaml:"pprof"`
}

// Log shapes the log on standard error.
type Log struct {
	Level  string `yaml:"level" oneof:"debug info warn error"`
	Format string `yaml:"format" oneof:"auto json text"`
	// Interval is the time between progress lines.
	Interval time.Duration `yaml:"interval" min:"1ms"`
}

// Route loads one topic, or every topic that matches a pattern, into one table.
type Route struct {
	// Name identifies the route in logs, metrics, flags and dead letters.
	Name         string         `yaml:"name"`
	Topic        string         `yaml:"topic"`
	TopicPattern *regexp.Regexp `yaml:"topic_pattern"`
	Table        string         `yaml:"table"`
	Key          []string       `yaml:"key"`
	UniqueBy     UniqueBy       `yaml:"unique_by" oneof:"index ledger"`
	KeySpace     string         `yaml:"key_space"`
	Format       Format         `yaml:"format" oneof:"json avro protobuf text"`
	Schema       Schema         `yaml:"schema"`
	KeyFormat    Format         `yaml:"key_format" oneof:"json avro protobuf text"`
	KeySchema    Schema         `yaml:"key_schema"`
	Envelope     Envelope       `yaml:"envelope" oneof:"none connect debezium"`
	Skip         []Change       `yaml:"skip" oneof:"update delete truncate tombstone"`
	Decimals     Decimals       `yaml:"decimals" oneof:"base64 string"`
	Keep         Keep           `yaml:"keep" oneof:"first last"`
	// Version, DeleteWhen, SoftDelete and Absent apply to keep: last.
	Version    []string          `yaml:"version"`
	DeleteWhen string            `yaml:"delete_when"`
	SoftDelete string            `yaml:"soft_delete"`
	Absent     Absent            `yaml:"absent" oneof:"keep reset"`
	TimeZone   *time.Location    `yaml:"time_zone"`
	Columns    map[string]Column `yaml:"columns"`
	// DeadLetterTopic also receives the route's dead letters.
	DeadLetterTopic string    `yaml:"dead_letter_topic"`
	Outcomes        *Outcomes `yaml:"outcomes"`
}

// Publishes reports whether the route writes to Kafka too.
func (r Route) Publishes() bool { return r.Outcomes != nil || r.DeadLetterTopic != "" }

// Matches reports whether the route reads the topic.
func (r Route) Matches(topic string) bool {
	if r.TopicPattern != nil {
		return r.TopicPattern.MatchString(topic)
	}
	return r.Topic == topic
}

// Keep says which of a key's records its row shows.
type Keep string

// The values of keep.
const (
	KeepFirst Keep = "first"
	KeepLast  Keep = "last"
)

// Absent says what a field that a record lacks does to a stored row.
type Absent string

// The values of absent.
const (
	AbsentKeep  Absent = "keep"
	AbsentReset Absent = "reset"
)

// UniqueBy names what keeps a key from being stored twice.
type UniqueBy string

// The values of unique_by.
const (
	UniqueByIndex  UniqueBy = "index"
	UniqueByLedger UniqueBy = "ledger"
)

// Format is the encoding of a record's value or key.
type Format string

// The formats.
const (
	FormatJSON     Format = "json"
	FormatAvro     Format = "avro"
	FormatProtobuf Format = "protobuf"
	FormatText     Format = "text"
)

// Schema is a local schema, for records that are not in the Confluent wire format.
type Schema struct {
	File    string `yaml:"file" file:"true"`
	Message string `yaml:"message"`
}

// Envelope is a wrapper around the fields of a record.
type Envelope string

// The envelopes.
const (
	EnvelopeNone     Envelope = "none"
	EnvelopeConnect  Envelope = "connect"
	EnvelopeDebezium Envelope = "debezium"
)

// Change is a kind of record that a route may skip.
type Change string

// The values of skip.
const (
	ChangeUpdate    Change = "update"
	ChangeDelete    Change = "delete"
	ChangeTruncate  Change = "truncate"
	ChangeTombstone Change = "tombstone"
)

// Decimals is the way in which Debezium's JSON spells a decimal, where no schema says so.
type Decimals string

// The values of decimals.
const (
	DecimalsBase64 Decimals = "base64"
	DecimalsString Decimals = "string"
)

// Column overrides how one column is filled.
type Column struct {
	From  string `yaml:"from"`
	Epoch Epoch  `yaml:"epoch" oneof:"days s ms us ns"`
	Round bool   `yaml:"round"`
	// DateOrder says how to read a date such as 03/01/2026.
	DateOrder DateOrder `yaml:"date_order" oneof:"dmy mdy"`
	// Encoding says how a string holds the bytes of a bytea column.
	Encoding Encoding `yaml:"encoding" oneof:"base64 hex"`
}

// DateOrder is the order of day and month in a date that ends with its year.
type DateOrder string

// The values of date_order.
const (
	DateOrderDMY DateOrder = "dmy"
	DateOrderMDY DateOrder = "mdy"
)

// Encoding is a way to write bytes as text.
type Encoding string

// The values of encoding.
const (
	EncodingBase64 Encoding = "base64"
	EncodingHex    Encoding = "hex"
)

// Epoch is the unit of a number that stands for a time.
type Epoch string

// The epoch units.
const (
	EpochDays    Epoch = "days"
	EpochSeconds Epoch = "s"
	EpochMillis  Epoch = "ms"
	EpochMicros  Epoch = "us"
	EpochNanos   Epoch = "ns"
)

// Outcomes publishes what became of each record.
type Outcomes struct {
	Topic   string   `yaml:"topic"`
	Publish Publish  `yaml:"publish" oneof:"all not_inserted"`
	Headers []string `yaml:"headers"`
}

// Publish chooses which records get an outcome.
type Publish string

// The values of outcomes.publish.
const (
	PublishAll         Publish = "all"
	PublishNotInserted Publish = "not_inserted"
)
