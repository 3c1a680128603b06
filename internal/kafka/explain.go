package kafka

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
)

// SettingError is a Kafka failure with advice that names the setting to check.
type SettingError struct {
	Advice string
	Cause  error
}

// Error gives the advice, then the cause.
func (e *SettingError) Error() string {
	cause := e.Cause.Error()
	if is[*kgo.ErrFirstReadEOF](e.Cause) {
		cause = io.EOF.Error() // franz-go's text is a second guess at the advice
	}
	return e.Advice + " (" + cause + ")"
}

// Unwrap returns the cause.
func (e *SettingError) Unwrap() error { return e.Cause }

// Ping checks that a broker answers the client and accepts its credentials.
func Ping(ctx context.Context, client *kgo.Client) error {
	err := client.Ping(ctx)
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	if explained := Explain(err); is[*SettingError](explained) && !isHangUp(err) {
		return explained
	}
	if !isHangUp(err) {
		return &SettingError{Advice: "no Kafka broker answers; check kafka.brokers", Cause: err}
	}
	// A broker that hangs up gives no reason, but the client's options narrow it down.
	mechanisms, _ := client.OptValue(kgo.SASL).([]sasl.Mechanism)
	tlsConfig, _ := client.OptValue(kgo.DialTLSConfig).(*tls.Config)
	advice := "the broker closed the connection; check "
	if tlsConfig == nil {
		advice += "whether it needs kafka.tls"
	} else {
		advice += "that it speaks TLS (kafka.tls), whether it needs kafka.tls.cert_file"
	}
	if len(mechanisms) == 0 {
		advice += ", and whether it needs kafka.sasl"
	} else {
		advice += ", and the credentials in kafka.sasl"
	}
	return &SettingError{Advice: advice, Cause: err}
}

// Explain turns a failure of authentication, authorization or TLS into a
// *SettingError. Any other error comes back as it is.
func Explain(err error) error {
	if err == nil || is[*SettingError](err) {
		return err
	}
	if advice := advise(err); advice != "" {
		return &SettingError{Advice: advice, Cause: err}
	}
	return err
}

// ErrNoTopic means that a topic to publish to is missing.
var ErrNoTopic = errors.New("it does not exist; create it")

// Refused reports whether a failure lasts until a person changes a setting, an ACL or a topic.
func Refused(err error) bool {
	if refusal, ok := errors.AsType[*kerr.Error](err); ok {
		// A member that crashed gives its instance id up when its session ends.
		return refusals[refusal] != "" && refusal != kerr.UnreleasedInstanceID
	}
	return errors.Is(err, ErrNoTopic) || is[*tls.CertificateVerificationError](err)
}

func advise(err error) string {
	if refusal, ok := errors.AsType[*kerr.Error](err); ok {
		return refusals[refusal]
	}
	// franz-go and crypto/tls have no types for the failures that are matched by text.
	says := func(text string) bool { return strings.Contains(err.Error(), text) }
	remote, _ := errors.AsType[*net.OpError](err)
	switch {
	case is[x509.HostnameError](err):
		return "the broker's certificate is for another name; check kafka.brokers, or set kafka.tls.server_name"
	case is[x509.UnknownAuthorityError](err):
		return "the broker's certificate is from an unknown authority; set kafka.tls.ca_file"
	case is[*tls.CertificateVerificationError](err):
		return "the broker's certificate is not valid; check its dates and kafka.tls.ca_file"
	case is[tls.RecordHeaderError](err):
		return "the broker does not speak TLS on this port; remove kafka.tls, or check kafka.brokers"
	case remote != nil && remote.Op == "remote error":
		return "the broker refused the TLS handshake; check kafka.tls.cert_file and kafka.tls.key_file"
	case says("plaintext connection speaking to a tls endpoint"):
		return "the broker speaks TLS on this port; set kafka.tls: true"
	case says("OAUTHBEARER authentication failed"):
		return "the broker refused the token; check kafka.sasl.oauth"
	case says("cannot determine the region"):
		return "the names in kafka.brokers give no AWS region; set AWS_REGION"
	case is[*kgo.ErrFirstReadEOF](err):
		return "the broker closed a new connection; unless it is restarting, check kafka.tls and kafka.sasl"
	}
	return ""
}

var refusals = map[*kerr.Error]string{
	kerr.SaslAuthenticationFailed:   "Kafka refused the credentials; check kafka.sasl",
	kerr.UnsupportedSaslMechanism:   "the broker does not offer this mechanism; check kafka.sasl.mechanism",
	kerr.IllegalSaslState:           "the broker does not expect SASL on this port; remove kafka.sasl, or check kafka.brokers",
	kerr.TopicAuthorizationFailed:   "Kafka denies access to a topic; grant the user in kafka.sasl or kafka.tls Read on each route's topic, and Write on dead_letter_topic and outcomes.topic",
	kerr.GroupAuthorizationFailed:   "Kafka denies access to the group; grant the user Read on the group in kafka.group",
	kerr.FencedInstanceID:           "another member has taken this kafka.instance_id; give each member its own",
	kerr.UnreleasedInstanceID:       "another member has this kafka.instance_id; give each member its own (one that crashed keeps it until its session ends)",
	kerr.ClusterAuthorizationFailed: "Kafka denies a cluster operation; check the ACLs of the user in kafka.sasl or kafka.tls",
}

func isHangUp(err error) bool {
	return !is[*SettingError](err) && (errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE))
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
