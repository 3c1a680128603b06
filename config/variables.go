package config

import (
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

const variablePrefix = "ONCESINK_"

// FileVariable names the configuration file.
const FileVariable = variablePrefix + "CONFIG"

var (
	// foreignVariable matches the test suite's variables, and those that Kubernetes sets for a Service named oncesink or oncesink-*.
	foreignVariable = regexp.MustCompile(`^ONCESINK_TEST_|_SERVICE_(HOST|PORT)(_|$)|_PORT(_\d+_(TCP|UDP|SCTP)(_[A-Z]+)?)?$`)
	// extraSection matches a section that people put before a folded name which is not in it.
	extraSection = regexp.MustCompile(`^(routes?\d*|kafka|postgres)`)
)

// otherNames holds what Kafka's clients, Kafka Connect and common practice call a setting, as folded words.
var otherNames = map[string]string{
	"config":                   "conf cfg configfile configpath",
	"kafka.brokers":            "bootstrap bootstrapserver bootstrapservers brokerlist kafkaservers kafkaurl kafkahost kafkahosts",
	"kafka.group":              "groupid consumergroup",
	"kafka.start":              "autooffsetreset offsetreset startoffset startfrom frombeginning",
	"kafka.session_timeout":    "sessiontimeoutms",
	"kafka.protocol":           "groupprotocol",
	"kafka.instance_id":        "groupinstanceid",
	"kafka.rack":               "clientrack rackid",
	"kafka.tls":                "ssl securityprotocol tlsenabled sslenabled",
	"kafka.tls.ca_file":        "sslcalocation sslcafile cacert",
	"kafka.tls.cert_file":      "sslcertificatelocation sslcertfile",
	"kafka.tls.key_file":       "sslkeylocation sslkeyfile",
	"kafka.sasl.username":      "sasluser kafkauser",
	"postgres.url":             "databaseurl databaseuri dburl dburi pgurl dsn connectionstring connectionurl",
	"redis.url":                "redisaddr redisaddress redishost",
	"schema_registry.url":      "schemaregistry",
	"schema_registry.username": "basicauthuserinfo schemaregistryuser",
	"batch.max_records":        "batchsize maxpollrecords",
	"batch.linger":             "lingerms",
	"http.listen":              "listenaddr listenaddress httpaddr metricsaddr",
	"routes.topic_pattern":     "topicregex topicsregex",
	"routes.key":               "primarykey pkfields keycolumns uniquekey",
	"routes.format":            "valueformat",
	"routes.time_zone":         "tz dbtimezone",
	"routes.dead_letter_topic": "dlq dlqtopic dlt deadletterqueue",
}

// unknownVariables lists the variables that are set, have oncesink's prefix in any spelling, and name no setting.
func unknownVariables() []string {
	known := []string{FileVariable}
	for _, setting := range allSettings() {
		known = append(known, Variable(setting))
	}
	var unknown []string
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		ours := strings.HasPrefix(fold(name), fold(variablePrefix)) && !foreignVariable.MatchString(name)
		if ours && value != "" && !slices.Contains(known, name) {
			unknown = append(unknown, name)
		}
	}
	slices.Sort(unknown)
	return unknown
}

// checkUnknownVariable refuses a variable that was probably meant as a setting. One that the file refers to is the user's own.
func (d *decoder) checkUnknownVariable(name string) {
	for _, reference := range d.references {
		if m := variableSyntax.FindStringSubmatch(reference); m != nil && m[1] == name {
			return
		}
	}
	if meant := nearestVariables(name); len(meant) > 0 {
		d.addAt(origin{source: name}, "", "unknown variable; did you mean "+strings.Join(meant, " or ")+"?")
	}
}

// nearestVariables returns the known variables that name is closest to, if it is close to any.
func nearestVariables(name string) []string {
	typed := strings.TrimPrefix(fold(name), fold(variablePrefix))
	var nearest []string
	least := 0
	for _, setting := range append(allSettings(), "config") {
		distance, isClose := settingDistance(typed, setting)
		switch {
		case !isClose:
		case nearest == nil || distance < least:
			nearest, least = []string{Variable(setting)}, distance
		case distance == least:
			nearest = append(nearest, Variable(setting))
		}
	}
	return nearest
}

// settingDistance measures how far a folded name is from a setting. A typo counts for two, and a missing or extra word for one.
func settingDistance(typed, setting string) (distance int, isClose bool) {
	// Shorter names are a typo away from ordinary words, as mode is from node.
	const shortestWithTypos = 5
	var distances []int
	forms := shortForms(variablePath(setting))
	for i, form := range forms {
		missing := min(i, 1)
		if n, ok := typos(typed, form); ok && (n == 0 || i == 0 || len(form) >= shortestWithTypos) {
			distances = append(distances, 2*n+missing)
		}
	}
	for _, name := range append(strings.Fields(otherNames[setting]), forms[0]) {
		spellings := []string{name, name + "id", name + "name"}
		if slices.Contains(spellings, typed) || slices.Contains(spellings, extraSection.ReplaceAllString(typed, "")) {
			distances = append(distances, 1)
		}
	}
	if len(distances) == 0 {
		return 0, false
	}
	return slices.Min(distances), true
}

// shortForms folds a setting's path, first whole and then with each choice of its sections left out.
func shortForms(setting string) []string {
	section, rest, nested := strings.Cut(setting, ".")
	if !nested {
		return []string{fold(setting)}
	}
	var forms []string
	inner := shortForms(rest)
	// The last word stands for its section, as in --registry-url.
	for _, prefix := range []string{section, section[strings.LastIndexByte(section, '_')+1:], ""} {
		for _, form := range inner {
			forms = append(forms, fold(prefix)+form)
		}
	}
	return forms
}

// typos counts the edits between two names, and reports whether they are few enough to be slips.
func typos(typed, name string) (int, bool) {
	const shortestWithTwo = 8
	n := levenshtein.ComputeDistance(typed, name)
	swapped := slices.Equal(slices.Sorted(slices.Values([]byte(typed))), slices.Sorted(slices.Values([]byte(name))))
	return n, n <= 1 || n == 2 && (swapped || len(name) >= shortestWithTwo)
}
