//go:build kafka

package connections

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// secureKafka is one node with ACLs on, and a listener for each way to connect.
// A client with no name, as the tests' own are, may do anything.
type secureKafka struct {
	*testservers.Kafka
	ca *testservers.CA
}

func startSecureKafka(t *testing.T) secureKafka {
	const module = "org.apache.kafka.common.security."
	plain := fmt.Sprintf(`%splain.PlainLoginModule required user_%s="%s";`, module, user, password)
	scram := module + "scram.ScramLoginModule required;"
	k := secureKafka{ca: newCA(t)}
	k.Kafka = testservers.NewKafka(t, testservers.KafkaOptions{
		Apache: true, TLS: k.ca,
		Listeners: map[string]string{"TLS": "SSL", "MTLS": "SSL", "SASL": "SASL_SSL", "CLEAR": "SASL_PLAINTEXT"},
		Properties: map[string]string{
			"authorizer.class.name":             "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
			"super.users":                       "User:ANONYMOUS",
			"ssl.principal.mapping.rules":       "RULE:^CN=(.*)$/$1/",
			"num.network.threads":               "1",
			"group.consumer.session.timeout.ms": "60000",

			"listener.name.mtls.ssl.client.auth":                       "required",
			"listener.name.clear.sasl.enabled.mechanisms":              "PLAIN",
			"listener.name.clear.plain.sasl.jaas.config":               plain,
			"listener.name.sasl.sasl.enabled.mechanisms":               "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
			"listener.name.sasl.plain.sasl.jaas.config":                plain,
			"listener.name.sasl.scram-sha-256.sasl.jaas.config":        scram,
			"listener.name.sasl.scram-sha-512.sasl.jaas.config":        scram,
			"listener.name.sasl.oauthbearer.connections.max.reauth.ms": "3000",
			"listener.name.sasl.oauthbearer.sasl.jaas.config":          module + `oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";`,
		},
	})
	admin := harness.New(t, harness.Options{Kafka: k.Kafka}).Admin
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		altered, err := admin.AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: user, Mechanism: mechanism, Iterations: 4096, Password: password}})
		must(t, errors.Join(err, altered.Error()))
	}
	return k
}

// env returns an Env whose oncesink uses a listener, trusts the authority, and has no ACL yet.
func (k secureKafka) env(t *testing.T, listener string) *harness.Env {
	env := newEnv(t, harness.Options{Kafka: k.Kafka, SQL: table})
	env.Set("kafka.brokers", k.Listeners[listener])
	env.Set("kafka.tls.ca_file", k.ca.File)
	return env
}

// allow gives the user the manual's ACLs on the resources, which are named by their settings.
func allow(t *testing.T, env *harness.Env, resources map[string]string) {
	t.Helper()
	for _, row := range documented(t, "connections.md", "(?m)^\\| (Topic|Group) `(.*?)` \\| (\\w+) \\|") {
		if name, wanted := resources[row[2]]; wanted {
			grant(t, env, row[1], name, row[3])
		}
	}
}

// grant adds an ACL, and waits until the broker has it.
func grant(t *testing.T, env *harness.Env, kind, name, operation string) {
	t.Helper()
	op, err := kmsg.ParseACLOperation(operation)
	must(t, err)
	acl := kadm.NewACLs().Allow("User:" + user).AllowHosts("*").Operations(op).ResourcePatternType(kadm.ACLPatternLiteral)
	if kind == "Group" {
		acl.Groups(name)
	} else {
		acl.Topics(name)
	}
	created, err := env.Admin.CreateACLs(t.Context(), acl)
	must(t, err)
	must(t, created[0].Err)
	testservers.Eventually(t, "the ACL", func() bool {
		found, err := env.Admin.DescribeACLs(t.Context(), acl)
		return err == nil && len(found[0].Described) > 0
	})
}

func allowReading(t *testing.T, env *harness.Env) {
	t.Helper()
	allow(t, env, map[string]string{"routes.topic": env.Topic, "kafka.group": env.Group})
}

// newToken returns an unsigned JSON web token for the user, and the part of it that is particular.
func newToken(life time.Duration) (token, claims string) {
	encode := base64.RawURLEncoding.EncodeToString
	claims = encode(fmt.Appendf(nil, `{"sub":%q,"iat":%d,"exp":%d}`, user, time.Now().Add(-2*time.Hour).Unix(), time.Now().Add(life).Unix()))
	return encode([]byte(`{"alg":"none"}`)) + "." + claims + ".", claims
}

// startTokenEndpoint grants the token for the user's password. Its refusals repeat what was sent.
func startTokenEndpoint(t *testing.T, ca *testservers.CA, token string) string {
	return serveTLS(t, ca, func(w http.ResponseWriter, r *http.Request) {
		_, secret, _ := r.BasicAuth()
		w.Header().Set("Content-Type", "application/json")
		if secret != url.QueryEscape(password) || r.FormValue("grant_type") != "client_credentials" {
			w.WriteHeader(http.StatusUnauthorized)
			_, _ = fmt.Fprintf(w, `{"error":"invalid_client","error_description":%q}`, secret+r.FormValue("client_secret"))
			return
		}
		_, _ = fmt.Fprintf(w, `{"access_token":%q,"token_type":"bearer","expires_in":3600}`, token)
	}).URL
}

type settings = map[string]any

func withPassword(t *testing.T, mechanism, secret string) settings {
	return settings{"mechanism": mechanism, "username": user, "password": fromFile(t, secret)}
}

func TestSecureKafka(t *testing.T) {
	t.Parallel()
	k := startSecureKafka(t)
	t.Run("each way to connect loads, and each mistake is named", k.testConnecting)
	t.Run("a replaced token is used with no restart", k.testReplacedToken)
	t.Run("the documented ACLs serve every command", k.testLeastACLs)
	t.Run("a denial is named, and ends with the ACL", k.testDenials)
	for _, protocol := range []string{"classic", "consumer"} {
		t.Run("a static member restarts with no rebalance/"+protocol, func(t *testing.T) { k.testRestart(t, protocol) })
		t.Run("a shared instance id is named/"+protocol, func(t *testing.T) { k.testSharedID(t, protocol) })
	}
}

func (k secureKafka) testConnecting(t *testing.T) {
	t.Parallel()
	stranger := newCA(t)
	token, claims := newToken(time.Hour)
	expired, expiredClaims := newToken(-time.Hour)
	secrets := []string{claims, expiredClaims, keyText(t, k.ca.Client), keyText(t, stranger.Client)}
	endpoint := startTokenEndpoint(t, k.ca, token)
	sasl := func(mechanism, secret string) settings { return settings{"sasl": withPassword(t, mechanism, secret)} }
	oauth := func(s settings) settings { return settings{"sasl": settings{"mechanism": "oauthbearer", "oauth": s}} }
	client := func(secret string) settings {
		return oauth(settings{"token_url": endpoint, "client_id": user, "client_secret": fromFile(t, secret), "tls": settings{"ca_file": k.ca.File}})
	}
	certificate := func(pair testservers.KeyPair) settings {
		return settings{"tls.cert_file": pair.CertFile, "tls.key_file": pair.KeyFile}
	}
	const wrong = "Kafka refused the credentials; check kafka.sasl"

	for name, c := range map[string]struct {
		listener string
		kafka    settings
		advice   string
	}{
		"TLS":                {"TLS", nil, ""},
		"mTLS":               {"MTLS", certificate(k.ca.Client), ""},
		"PLAIN":              {"SASL", sasl("plain", password), ""},
		"PLAIN without TLS":  {"CLEAR", settings{"tls": nil, "sasl": withPassword(t, "plain", password)}, ""},
		"SCRAM-SHA-256":      {"SASL", sasl("scram-sha-256", password), ""},
		"SCRAM-SHA-512":      {"SASL", sasl("SCRAM-SHA-512", password), ""},
		"a token":            {"SASL", oauth(settings{"token": token}), ""},
		"a token file":       {"SASL", oauth(settings{"token_file": writeFile(t, token+"\n")}), ""},
		"client credentials": {"SASL", client(password), ""},

		"unknown authority":      {"TLS", settings{"tls": true}, "set kafka.tls.ca_file"},
		"another name":           {"TLS", settings{"tls.server_name": "kafka.test"}, "kafka.tls.server_name"},
		"TLS left off":           {"TLS", settings{"tls": nil}, "kafka.tls"},
		"TLS on a plain port":    {"PLAINTEXT", nil, "kafka.tls"},
		"no certificate":         {"MTLS", nil, "kafka.tls.cert_file"},
		"a foreign certificate":  {"MTLS", certificate(stranger.Client), "kafka.tls.cert_file"},
		"SASL left off":          {"SASL", nil, "kafka.sasl"},
		"SASL on a port without": {"TLS", sasl("plain", password), "kafka.sasl"},
		"another mechanism":      {"CLEAR", settings{"tls": nil, "sasl": withPassword(t, "scram-sha-256", password)}, "kafka.sasl.mechanism"},
		"a wrong PLAIN password": {"SASL", sasl("plain", wrongPassword), wrong},
		"a wrong SCRAM password": {"SASL", sasl("scram-sha-512", wrongPassword), wrong},
		"an expired token":       {"SASL", oauth(settings{"token": expired}), "kafka.sasl"},
		"a token that is none":   {"SASL", oauth(settings{"token": marker}), "kafka.sasl"},
		"a token with spaces":    {"SASL", oauth(settings{"token": fromFile(t, password)}), "kafka.sasl"},
		"a wrong client secret":  {"SASL", client(wrongPassword), "check client_id, client_secret"},
	} {
		t.Run(name, func(t *testing.T) {
			env := k.env(t, c.listener)
			for setting, value := range c.kafka {
				env.Set("kafka."+setting, value)
			}
			if c.advice != "" {
				refused(t, env, c.advice, secrets...)
				return
			}
			allowReading(t, env)
			loads(t, env, secrets...)
		})
	}
}

func (k secureKafka) testReplacedToken(t *testing.T) {
	t.Parallel()
	token, claims := newToken(time.Hour)
	expired, expiredClaims := newToken(-time.Hour)
	env, file := k.env(t, "SASL"), writeFile(t, token)
	env.Set("kafka.sasl", settings{"mechanism": "oauthbearer", "oauth": settings{"token_file": file}})
	allowReading(t, env)
	m := startMember(t, env)
	env.Produce(ids(1, 3)...)
	env.WaitCommitted()

	must(t, os.Rename(writeFile(t, expired), file))
	m.WaitLog(`"level":"error"`, "check kafka.sasl")
	m.waitPage("/readyz", "held by kafka")
	env.Produce(ids(4, 6)...)
	must(t, os.Rename(writeFile(t, token), file))
	env.WaitCommitted()
	env.WantRows("select count(*) from t", "6")
	wantNoSecret(t, m.Stop().Stderr, claims, expiredClaims)
}

// named returns an Env whose oncesink logs in as the user.
func (k secureKafka) named(t *testing.T) *harness.Env {
	env := k.env(t, "SASL")
	env.Set("kafka.sasl", withPassword(t, "scram-sha-256", password))
	return env
}

func (k secureKafka) testLeastACLs(t *testing.T) {
	t.Parallel()
	env, lines := k.named(t), commandLines(t)
	answers := publishes(env)
	allowReading(t, env)
	allow(t, env, map[string]string{"routes.outcomes.topic": answers[0], "routes.dead_letter_topic": answers[1]})
	env.Produce(`{"id":`)
	loads(t, env)
	wantPublished(t, env, answers...)
	env.Exec("delete from t")
	env.Run("replay", "--from", "earliest").WantStatus(0)
	env.Run("verify").WantStatus(0)
	for command, printed := range wantNoCommandTells(t, env, lines) {
		if denial.MatchString(printed) {
			t.Errorf("%s was denied something: %s", command, printed)
		}
	}
	env.Set("kafka.sasl", withPassword(t, "plain", wrongPassword))
	wantNoCommandTells(t, env, lines)
}

var denial = regexp.MustCompile(`AUTHORIZATION_FAILED|Kafka denies`)

func (k secureKafka) testDenials(t *testing.T) {
	t.Parallel()
	env := k.named(t)
	refused(t, env, "topic "+env.Topic+": Kafka denies access to a topic")

	for _, denied := range []struct{ setting, message string }{
		{"kafka.group", "Kafka denies access to the group"},
		{"routes.topic", "Kafka denies access to a topic"},
		{"routes.outcomes.topic", "Kafka denies access to a topic"},
	} {
		t.Run(denied.setting, func(t *testing.T) {
			env := k.named(t)
			resources := map[string]string{"kafka.group": env.Group, "routes.topic": env.Topic, "routes.outcomes.topic": publishes(env)[0]}
			name := resources[denied.setting]
			delete(resources, denied.setting)
			grant(t, env, "Topic", env.Topic, "Describe")
			allow(t, env, resources)
			env.Produce(ids(1, 3)...)
			m := startMember(t, env)
			m.WaitLog(`"level":"error"`, denied.message)
			m.waitPage("/readyz", "held by kafka")
			allow(t, env, map[string]string{denied.setting: name})
			env.WaitCommitted()
			env.WantRows("select count(*), (select count(*) from oncesink.dead_letters) from t", "3|0")
		})
	}
}
