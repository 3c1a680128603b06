package config

import (
	"errors"
	"io/fs"
	"iter"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// validate checks what no single value can show, and names the routes.
func (r *report) validate(c *Config) {
	r.checkKafka(c.Kafka)
	r.require("postgres.url", c.Postgres.URL != "")
	if isURL := strings.Contains(string(c.Postgres.URL), "://"); isURL || !strings.Contains(string(c.Postgres.URL), "=") {
		r.checkURL("postgres.url", c.Postgres.URL, "postgres", "postgresql")
	}
	r.checkURL("redis.url", c.Redis.URL, "redis", "rediss", "unix")
	if strings.ContainsAny(c.Redis.Prefix, "{}") {
		r.add("redis.prefix", "must have no braces, which choose a cluster slot")
	}
	r.checkURL("schema_registry.url", c.Registry.URL, "https", "http")
	r.together("schema_registry", "username", c.Registry.Username != "", "password", c.Registry.Password != "")
	if c.Registry.TLS != nil && strings.HasPrefix(string(c.Registry.URL), "http://") {
		r.add("schema_registry.tls", "needs an https:// URL")
	}
	for path, t := range c.tlsSections() {
		r.together(path, "cert_file", t.CertFile != "", "key_file", t.KeyFile != "")
	}
	if _, port, err := net.SplitHostPort(c.HTTP.Listen); c.HTTP.Listen != "" && (err != nil || !isPort(port)) {
		r.add("http.listen", "must be host:port, such as 127.0.0.1:9464, or :9464 for every interface")
	}
	if c.HTTP.Pprof && c.HTTP.Listen == "" {
		r.add("http.listen", "is required with http.pprof")
	}
	r.checkRoutes(c)
}

var routeIndex = regexp.MustCompile(`\[\d+\]`)

func (r *report) require(path string, set bool) {
	setting := routeIndex.ReplaceAllString(path, "")
	switch {
	case set || slices.Contains(r.optional, setting):
	case r.origins[path] != origin{}:
		r.add(path, "is required, but is empty")
	default:
		r.add(path, "is required (or set %s)", Variable(setting))
	}
}

// together checks that a section has both settings or neither.
func (r *report) together(section, a string, hasA bool, b string, hasB bool) {
	if hasA && !hasB {
		r.add(child(section, b), "is required with %s", a)
	}
	if hasB && !hasA {
		r.add(child(section, a), "is required with %s", b)
	}
}

func isPort(s string) bool {
	_, err := strconv.ParseUint(s, 10, 16)
	return err == nil
}

const escapeAdvice = "write @ / ? # and % in a password as %40 %2F %3F %23 and %25"

// atInName finds an @ in the name of a query's parameter.
var atInName = regexp.MustCompile(`(^|&)[^=&]*@`)

func (r *report) checkURL(path string, secret Secret, schemes ...string) {
	if secret == "" {
		return
	}
	scheme, rest, _ := strings.Cut(string(secret), "://")
	if !slices.Contains(schemes, scheme) {
		r.add(path, "must start with %s://", strings.Join(schemes, ":// or "))
		return
	}
	// A password with a bare /, ? or # ends the host early, and the rest of it
	// would be printed as a host or database name. Hosts are left to the
	// drivers, which take lists of them.
	rest, query, _ := strings.Cut(rest, "?")
	authority := rest[:strings.IndexAny(rest+"/", "/#")]
	userinfo := authority[:strings.LastIndex(authority, "@")+1]
	if _, err := url.Parse("//" + userinfo + "host"); err != nil || strings.Contains(rest[len(authority):], "@") || atInName.MatchString(query) {
		r.add(path, "is not a valid URL; %s", escapeAdvice)
	}
}

var brokerSyntax = regexp.MustCompile(`^(?:[\w.-]+|\[[\w:.%]+\])(?::(\d+))?$`)

func (r *report) checkKafka(k Kafka) {
	r.require("kafka.brokers", len(k.Brokers) > 0)
	r.require("kafka.group", k.Group != "")
	for i, broker := range k.Brokers {
		if strings.Contains(broker, "://") {
			r.add(item("kafka.brokers", i), "must be host:port with no scheme; kafka.tls and kafka.sasl choose the protocol")
		} else if m := brokerSyntax.FindStringSubmatch(broker); m == nil || m[1] != "" && !isPort(m[1]) {
			r.add(item("kafka.brokers", i), "must be host:port, with commas between brokers")
		}
	}
	if k.SASL == nil {
		return
	}
	s := k.SASL
	r.require("kafka.sasl.mechanism", s.Mechanism != "")
	switch s.Mechanism {
	case MechanismPlain, MechanismScramSHA256, MechanismScramSHA512:
		r.require("kafka.sasl.username", s.Username != "")
		r.require("kafka.sasl.password", s.Password != "")
	case MechanismOAuthBearer:
		r.checkOAuth(s.OAuth)
	case MechanismAWSMSKIAM:
		r.together("kafka.sasl.aws", "access_key_id", s.AWS.AccessKeyID != "", "secret_access_key", s.AWS.SecretAccessKey != "")
		if k.TLS == nil {
			r.add("kafka.tls", "must be on for aws-msk-iam")
		}
	}
}

func (r *report) checkOAuth(o OAuth) {
	const path = "kafka.sasl.oauth"
	sources := 0
	for name, set := range map[string]bool{"token": o.Token != "", "token_file": o.TokenFile != "", "token_url": o.TokenURL != ""} {
		if set || r.unread[child(path, name)] {
			sources++
		}
	}
	if sources != 1 {
		r.add(path, "needs exactly one of token, token_file and token_url")
	}
	if o.TokenURL != "" {
		r.checkURL(path+".token_url", o.TokenURL, "https", "http")
		r.require(path+".client_id", o.ClientID != "")
	}
}

// tlsSections returns the TLS sections that are on, by path.
func (c *Config) tlsSections() iter.Seq2[string, *TLS] {
	paths := []string{"kafka.tls", "redis.tls", "schema_registry.tls", "kafka.sasl.oauth.tls"}
	sections := []*TLS{c.Kafka.TLS, c.Redis.TLS, c.Registry.TLS}
	if c.Kafka.SASL != nil {
		sections = append(sections, c.Kafka.SASL.OAuth.TLS)
	}
	return func(yield func(string, *TLS) bool) {
		for i, t := range sections {
			if t != nil && !yield(paths[i], t) {
				return
			}
		}
	}
}

// checkFiles checks the settings that name files, postgres.url among them.
func (r *report) checkFiles(c *Config) {
	for path, t := range c.tlsSections() {
		if (t.CertFile == "") != (t.KeyFile == "") {
			continue
		}
		if _, err := t.Build(); err != nil {
			r.add(path, "%v", err)
		}
	}
	for i, route := range c.Routes {
		r.checkExists(item("routes", i)+".schema.file", route.Schema.File)
		r.checkExists(item("routes", i)+".key_schema.file", route.KeySchema.File)
	}
	if c.Kafka.SASL != nil {
		r.checkExists("kafka.sasl.oauth.token_file", c.Kafka.SASL.OAuth.TokenFile)
	}
	if c.Postgres.URL == "" || slices.ContainsFunc(r.problems, func(p Problem) bool { return p.Setting == "postgres.url" }) {
		return
	}
	// pgx's message quotes the URL, and cannot hide a password that it failed to find.
	parsed, err := pgconn.ParseConfig(string(c.Postgres.URL))
	if missing := (*fs.PathError)(nil); errors.As(err, &missing) && !holdsPassword(missing.Path) {
		r.add("postgres.url", "%v", missing)
	} else if err != nil || misread(parsed) {
		r.add("postgres.url", "is not a valid connection string; check its separators, port, sslmode and certificates, and %s", escapeAdvice)
	}
}

// misread reports whether some of a password has landed in a part of the
// connection string that errors quote, and that a resolver or a server would be sent.
func misread(c *pgconn.Config) bool {
	hosts := []string{c.Host}
	for _, f := range c.Fallbacks {
		hosts = append(hosts, f.Host)
	}
	return slices.ContainsFunc(hosts, func(host string) bool { return !filepath.IsAbs(host) && strings.Contains(host, "@") }) ||
		slices.ContainsFunc(append(hosts, c.User, c.Database), holdsPassword)
}

func holdsPassword(text string) bool { return strings.Contains(strings.ToLower(text), "password=") }

func (r *report) checkExists(path, file string) {
	if _, err := os.Stat(file); file != "" && err != nil {
		r.add(path, "%v", err)
	}
}
