package kafka

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"oncesink/config"
	"oncesink/test/testservers"
)

const secret = "hunter2"

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func broker(t *testing.T, opts ...kfake.Opt) *kfake.Cluster {
	c := must(kfake.NewCluster(append(opts, kfake.NumBrokers(1))...))
	t.Cleanup(c.Close)
	return c
}

// dialer returns a function that pings over a new connection and wants the
// advice given, or success for "". No secret may reach the log or the error.
func dialer(t *testing.T, c interface{ ListenAddrs() []string }, secure *config.TLS, auth *config.SASL) func(advice string) {
	core, logs := observer.New(zap.DebugLevel)
	opts := must(Options(config.Kafka{Brokers: c.ListenAddrs(), TLS: secure, SASL: auth}, zap.New(core)))
	return func(advice string) {
		t.Helper()
		client := must(kgo.NewClient(opts...))
		defer client.Close()
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		err := Ping(ctx, client)
		t.Log(err)
		if (err == nil) != (advice == "") || !strings.Contains(fmt.Sprint(err), advice) {
			t.Errorf("got %v, want %q", err, advice)
		}
		if said := fmt.Sprint(err, logs.All()); strings.Contains(said, secret) {
			t.Errorf("a secret is in %s", said)
		}
	}
}

type listening struct{ net.Listener }

func (l listening) ListenAddrs() []string { return []string{l.Addr().String()} }

func TestATLSFailureNamesItsSetting(t *testing.T) {
	ca := must(testservers.NewCA(t.TempDir()))
	secure := broker(t, kfake.TLS(ca.ServerConfig()))
	dialer(t, secure, &config.TLS{CAFile: ca.File}, nil)("")
	dialer(t, secure, &config.TLS{}, nil)("set kafka.tls.ca_file")
	dialer(t, secure, &config.TLS{CAFile: ca.File, ServerName: "other"}, nil)("kafka.tls.server_name")
	dialer(t, secure, nil, nil)("needs kafka.tls")

	// A plaintext Kafka hangs up on a handshake, as this listener does.
	plain := must(net.Listen("tcp", "127.0.0.1:0"))
	defer plain.Close()
	go func() {
		for conn, err := plain.Accept(); err == nil; conn, err = plain.Accept() {
			_ = conn.Close()
		}
	}()
	dialer(t, listening{plain}, &config.TLS{}, nil)("that it speaks TLS")
}

func TestARotatedClientCertificateIsUsed(t *testing.T) {
	ca, old := must(testservers.NewCA(t.TempDir())), must(testservers.NewCA(t.TempDir()))
	server := ca.ServerConfig()
	server.ClientAuth = tls.RequireAndVerifyClientCert
	ping := dialer(t, broker(t, kfake.TLS(server)), &config.TLS{CAFile: ca.File, CertFile: old.Client.CertFile, KeyFile: old.Client.KeyFile}, nil)
	ping("kafka.tls.cert_file")
	write(t, old.Client.CertFile, must(os.ReadFile(ca.Client.CertFile)))
	write(t, old.Client.KeyFile, must(os.ReadFile(ca.Client.KeyFile)))
	ping("")
	write(t, old.Client.KeyFile, nil)
	ping("")
}

func write(t *testing.T, path string, data []byte) {
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestPasswordsAuthenticateOverTLS(t *testing.T) {
	ca := must(testservers.NewCA(t.TempDir()))
	secure := &config.TLS{CAFile: ca.File}
	for _, m := range []string{config.MechanismPlain, config.MechanismScramSHA256, config.MechanismScramSHA512} {
		c := broker(t, kfake.TLS(ca.ServerConfig()), kfake.EnableSASL(), kfake.Superuser(strings.ToUpper(m), "u", secret))
		dialer(t, c, secure, &config.SASL{Mechanism: m, Username: "u", Password: secret})("")
		dialer(t, c, secure, &config.SASL{Mechanism: m, Username: "u", Password: secret + "x"})("credentials in kafka.sasl")
		dialer(t, c, secure, nil)("needs kafka.sasl")
		dialer(t, c, secure, &config.SASL{Mechanism: config.MechanismOAuthBearer, OAuth: config.OAuth{Token: secret}})("kafka.sasl.mechanism")
	}
}

// mockSASL is a broker that offers any mechanism and accepts a message that holds want.
func mockSASL(t *testing.T, want, reply string) *kfake.Cluster {
	c := broker(t)
	c.ControlKey(kmsg.SASLHandshake.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		c.KeepControl()
		return req.ResponseKind(), nil, true
	})
	c.ControlKey(kmsg.SASLAuthenticate.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		c.KeepControl()
		resp := req.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		resp.SASLAuthBytes = []byte(reply)
		if !strings.Contains(string(req.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes), want) {
			resp.ErrorCode = kerr.SaslAuthenticationFailed.Code
		}
		return resp, nil, true
	})
	return c
}

func TestOAuthTakesItsTokenFromTheSettingAFileOrAnEndpoint(t *testing.T) {
	c := mockSASL(t, "auth=Bearer "+secret+"\x01", "")
	with := func(o config.OAuth) func(string) {
		return dialer(t, c, nil, &config.SASL{Mechanism: config.MechanismOAuthBearer, OAuth: o})
	}
	with(config.OAuth{Token: secret})("")

	file := filepath.Join(t.TempDir(), "token")
	ping := with(config.OAuth{TokenFile: file})
	ping("token_file")
	write(t, file, []byte("expired"))
	ping("refused the credentials")
	write(t, file, []byte(secret+"\n"))
	ping("")

	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != secret || r.FormValue("scope") != "kafka" {
			http.Error(w, "bad request: "+r.Form.Encode(), http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"access_token":%q,"expires_in":3600}`, secret)
	}))
	defer issuer.Close()
	grant := config.OAuth{TokenURL: config.Secret(issuer.URL), ClientID: "id", ClientSecret: secret, Scopes: []string{"kafka"}}
	with(grant)("")
	grant.ClientSecret += "x"
	with(grant)("check client_id, client_secret")
}

func TestMSKSignsWithStaticCredentials(t *testing.T) {
	c := mockSASL(t, `"x-amz-credential":"KEY/`, "{}")
	for name, value := range map[string]string{"AWS_REGION": "eu-west-1", "AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": secret, "AWS_SESSION_TOKEN": ""} {
		t.Setenv(name, value)
	}
	auth := &config.SASL{Mechanism: config.MechanismAWSMSKIAM}
	if _, err := Options(config.Kafka{SASL: auth}, zap.NewNop()); !strings.Contains(fmt.Sprint(err), "AWS_ACCESS_KEY_ID") {
		t.Errorf("with no credentials: %v", err)
	}
	t.Setenv("AWS_ACCESS_KEY_ID", "KEY")
	dialer(t, c, nil, auth)("")
	auth.AWS = config.AWS{AccessKeyID: "OTHER", SecretAccessKey: secret}
	dialer(t, c, nil, auth)("refused the credentials")
}

func TestExplainAdvisesOnceAndLeavesOtherErrorsAlone(t *testing.T) {
	if got := Explain(Explain(fmt.Errorf("join: %w", kerr.GroupAuthorizationFailed))); strings.Count(got.Error(), "kafka.group") != 1 {
		t.Error(got)
	}
	for _, err := range []error{nil, context.Canceled, kerr.NotLeaderForPartition} {
		if is[*SettingError](Explain(err)) {
			t.Errorf("%v got advice", err)
		}
	}
}
