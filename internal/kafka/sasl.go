package kafka

import (
	"errors"
	"fmt"
	"os"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/aws"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"oncesink/config"
)

func mechanism(cfg config.SASL) (sasl.Mechanism, error) {
	user, password := cfg.Username, string(cfg.Password)
	switch cfg.Mechanism {
	case config.MechanismPlain:
		return plain.Auth{User: user, Pass: password}.AsMechanism(), nil
	case config.MechanismScramSHA256:
		return scram.Auth{User: user, Pass: password}.AsSha256Mechanism(), nil
	case config.MechanismScramSHA512:
		return scram.Auth{User: user, Pass: password}.AsSha512Mechanism(), nil
	case config.MechanismOAuthBearer:
		return oauthBearer(cfg.OAuth)
	case config.MechanismAWSMSKIAM:
		return mskIAM(cfg.AWS)
	}
	return nil, fmt.Errorf("kafka.sasl.mechanism: %q is not supported", cfg.Mechanism)
}

// mskIAM signs with static credentials. The two sources are never mixed: a
// session token belongs to one key.
func mskIAM(cfg config.AWS) (sasl.Mechanism, error) {
	auth := aws.Auth{AccessKey: cfg.AccessKeyID, SecretKey: string(cfg.SecretAccessKey), SessionToken: string(cfg.SessionToken)}
	if cfg == (config.AWS{}) {
		auth = aws.Auth{
			AccessKey:    os.Getenv("AWS_ACCESS_KEY_ID"),
			SecretKey:    os.Getenv("AWS_SECRET_ACCESS_KEY"),
			SessionToken: os.Getenv("AWS_SESSION_TOKEN"),
		}
	}
	if auth.AccessKey == "" || auth.SecretKey == "" {
		return nil, errors.New("kafka.sasl.aws: set access_key_id and secret_access_key, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	return auth.AsManagedStreamingIAMMechanism(), nil
}
