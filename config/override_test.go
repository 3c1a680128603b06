package config

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func readWithEnvironment(t *testing.T, text string) error {
	_, err := Read(Sources{File: write(t, t.TempDir(), "c.yaml", text), Overrides: Environment()})
	return err
}

func TestAVariableCloseToAKnownOneIsRefused(t *testing.T) {
	for typed, meant := range map[string]string{
		"ONCESINK_TIMEZONE":            "ONCESINK_TIME_ZONE",
		"ONCESINK_TIME__ZONE":          "ONCESINK_TIME_ZONE",
		"ONCE_SINK_TIME_ZONE":          "ONCESINK_TIME_ZONE",
		"oncesink_time_zone":           "ONCESINK_TIME_ZONE",
		"ONCESINK_ROUTES_TIME_ZONE":    "ONCESINK_TIME_ZONE",
		"ONCESINK_ROUTES_0_TIMEZONE":   "ONCESINK_TIME_ZONE",
		"ONCESINK_TOPCI":               "ONCESINK_TOPIC",
		"ONCESINK_KAFKA_TOPIC":         "ONCESINK_TOPIC",
		"ONCESINK_TABLE_NAME":          "ONCESINK_TABLE",
		"ONCESINK_KEYS":                "ONCESINK_KEY",
		"ONCESINK_CONFG":               "ONCESINK_CONFIG",
		"ONCESINK_GROUP":               "ONCESINK_KAFKA_GROUP",
		"ONCESINK_KAFKA_GROUP_ID":      "ONCESINK_KAFKA_GROUP",
		"ONCESINK_BROKER":              "ONCESINK_KAFKA_BROKERS",
		"ONCESINK_KAFKA_PASSWORD":      "ONCESINK_KAFKA_SASL_PASSWORD",
		"ONCESINK_REGISTRY_URL":        "ONCESINK_SCHEMA_REGISTRY_URL",
		"ONCESINK_POSTGRESQL_URL":      "ONCESINK_POSTGRES_URL",
		"ONCESINK_REDIS_URI":           "ONCESINK_REDIS_URL",
		"ONCESINK_URL":                 "ONCESINK_REDIS_URL or ONCESINK_POSTGRES_URL or ONCESINK_SCHEMA_REGISTRY_URL",
		"ONCESINK_KAFKA_SASL_PASSWROD": "ONCESINK_KAFKA_SASL_PASSWORD",

		"ONCESINK_TZ":                      "ONCESINK_TIME_ZONE",
		"ONCESINK_GROUP_ID":                "ONCESINK_KAFKA_GROUP",
		"ONCESINK_CONSUMER_GROUP_ID":       "ONCESINK_KAFKA_GROUP",
		"ONCESINK_KAFKA_BOOTSTRAP_SERVERS": "ONCESINK_KAFKA_BROKERS",
		"ONCESINK_AUTO_OFFSET_RESET":       "ONCESINK_KAFKA_START",
		"ONCESINK_KAFKA_SECURITY_PROTOCOL": "ONCESINK_KAFKA_TLS",
		"ONCESINK_DATABASE_URL":            "ONCESINK_POSTGRES_URL",
		"ONCESINK_POSTGRES_DSN":            "ONCESINK_POSTGRES_URL",
		"ONCESINK_PRIMARY_KEY":             "ONCESINK_KEY",
		"ONCESINK_DLQ_TOPIC":               "ONCESINK_DEAD_LETTER_TOPIC",
	} {
		t.Run(typed, func(t *testing.T) {
			t.Setenv(typed, secret)
			equal(t, fmt.Sprint(readWithEnvironment(t, minimal)), typed+": unknown variable; did you mean "+meant+"?")
		})
	}
}

func TestEveryOtherNameLeadsToItsSetting(t *testing.T) {
	for setting, names := range otherNames {
		for name := range strings.FieldsSeq(names) {
			if meant := nearestVariables(variablePrefix + name); !slices.Contains(meant, Variable(setting)) {
				t.Errorf("%s leads to %q, not to %s", name, meant, setting)
			}
		}
	}
}

func TestOtherProgramsVariablesAreLeftAlone(t *testing.T) {
	for _, service := range []string{"", "REDIS_", "KAFKA_", "POSTGRES_", "SCHEMA_REGISTRY_", "HTTP_", "KAFKA_BROKERS_"} {
		for _, name := range strings.Fields(`SERVICE_HOST SERVICE_PORT SERVICE_PORT_TLS SERVICE_PORT_HTTP_METRICS PORT
			PORT_9464_TCP PORT_9464_TCP_PROTO PORT_9464_TCP_PORT PORT_53_UDP_ADDR`) {
			t.Setenv("ONCESINK_"+service+name, "x")
		}
	}
	for _, name := range strings.Fields("TEST_KAFKA TEST_POSTGRES TEST_PROTOCOL CONFIG IMAGE HOME NODE POD_NAME KAFKA_VERSION") {
		t.Setenv("ONCESINK_"+name, "x")
	}
	t.Setenv("ONCESINK_TIMEZONE", "")
	if err := readWithEnvironment(t, minimal); err != nil {
		t.Error(err)
	}
}

func TestAVariableThatTheFileRefersToIsKnown(t *testing.T) {
	t.Setenv("ONCESINK_KAFKA_GROUP", "g")
	t.Setenv("ONCESINK_BROKERS", "b:1")
	for _, reference := range []string{"${ONCESINK_BROKERS}", "${ONCESINK_BROKERS:-a:1}"} {
		if err := readWithEnvironment(t, strings.Replace(minimal, "a:9092", reference, 1)); err != nil {
			t.Error(err)
		}
	}
}
