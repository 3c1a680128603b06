// Package kafka turns the kafka section of the configuration into franz-go
// options, and franz-go's connection errors into advice.
package kafka

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"oncesink/config"
)

// Options returns what every client needs to reach the brokers. Group and
// consume options are left to the caller.
func Options(cfg config.Kafka, log *zap.Logger) ([]kgo.Opt, error) {
	opts := []kgo.Opt{
		kgo.SeedBrokers(cfg.Brokers...),
		kgo.Rack(cfg.Rack),
		kgo.WithLogger(debugLogger{log.Named("kafka").Sugar()}),
	}
	if cfg.ClientID != "" {
		opts = append(opts, kgo.ClientID(cfg.ClientID))
	}
	if cfg.DialTimeout > 0 {
		opts = append(opts, kgo.DialTimeout(cfg.DialTimeout))
	}
	tlsConfig, err := cfg.TLS.Build()
	if err != nil {
		return nil, fmt.Errorf("kafka.tls: %w", err)
	}
	if tlsConfig != nil {
		opts = append(opts, kgo.DialTLSConfig(tlsConfig))
	}
	if cfg.SASL != nil {
		m, err := mechanism(*cfg.SASL)
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.SASL(m))
	}
	return opts, nil
}

// debugLogger passes franz-go's lines on at debug level: it warns of much that
// it then mends, and what it cannot mend comes back as an error. Its own debug
// lines, several a request, are left out.
type debugLogger struct{ log *zap.SugaredLogger }

func (l debugLogger) Level() kgo.LogLevel {
	if l.log.Level().Enabled(zap.DebugLevel) {
		return kgo.LogLevelInfo
	}
	return kgo.LogLevelNone
}

func (l debugLogger) Log(_ kgo.LogLevel, msg string, keyvals ...any) { l.log.Debugw(msg, keyvals...) }
