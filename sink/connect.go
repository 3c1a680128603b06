package sink

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"oncesink/config"
)

const (
	connectTimeout = 5 * time.Second
	// spareConnections serve checkpoints and the catalog while every writer is busy.
	spareConnections = 2
)

func poolConfig(cfg config.Postgres) (*pgxpool.Config, error) {
	pool, err := parseVerifying(string(cfg.URL))
	if err != nil {
		// The error's own text repeats the URL.
		return nil, unsuitable("postgres.url is not a valid connection string, or names a certificate file that cannot be read")
	}
	pool.MaxConns = int32(cfg.Writers + spareConnections)
	conn := pool.ConnConfig
	conn.DefaultQueryExecMode = pgx.QueryExecModeExec
	conn.RuntimeParams["client_encoding"] = "UTF8"
	if conn.RuntimeParams["application_name"] == "" {
		conn.RuntimeParams["application_name"] = "oncesink"
	}
	if conn.ConnectTimeout == 0 {
		conn.ConnectTimeout = connectTimeout
	}
	otherHost := func(f *pgconn.FallbackConfig) bool { return f.Host != conn.Host || f.Port != conn.Port }
	if conn.ValidateConnect == nil && slices.ContainsFunc(conn.Fallbacks, otherHost) {
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	return pool, nil
}

const sslModeVariable = "PGSSLMODE"

// sslModeLock guards the variable while parseVerifying has it set.
var sslModeLock sync.Mutex

// parseVerifying parses a connection string as libpq does, except that sslmode
// defaults to verify-full for every host that is not on this machine.
//
// pgx does not say whether anything set sslmode, and has no option for its
// default. The variable serves as one: the URL and a service file both outrank it.
func parseVerifying(url string) (*pgxpool.Config, error) {
	sslModeLock.Lock()
	defer sslModeLock.Unlock()
	libpq, err := pgxpool.ParseConfig(url)
	if err != nil || os.Getenv(sslModeVariable) != "" {
		return libpq, err
	}
	if err := os.Setenv(sslModeVariable, "verify-full"); err != nil {
		return nil, err
	}
	strict, err := pgxpool.ParseConfig(url)
	if err = errors.Join(err, os.Unsetenv(sslModeVariable)); err != nil {
		return nil, err
	}

	// Where sslmode was set the two agree, and this changes nothing. The TLS
	// configurations must be strict's own: pgx finds client certificates by them.
	conn, allowed := strict.ConnConfig, attempts(strict.ConnConfig)
	var kept []*pgconn.FallbackConfig
	for _, lax := range attempts(libpq.ConnConfig) {
		at := slices.IndexFunc(allowed, func(a *pgconn.FallbackConfig) bool {
			return a.Host == lax.Host && a.Port == lax.Port && (a.TLSConfig == nil) == (lax.TLSConfig == nil)
		})
		switch {
		case at >= 0:
			if isLoopback(lax.Host) && lax.TLSConfig != nil {
				allowed[at].TLSConfig.InsecureSkipVerify = lax.TLSConfig.InsecureSkipVerify
			}
			kept = append(kept, allowed[at])
		case isLoopback(lax.Host):
			kept = append(kept, lax)
		}
	}
	conn.Host, conn.Port, conn.TLSConfig, conn.Fallbacks = kept[0].Host, kept[0].Port, kept[0].TLSConfig, kept[1:]
	return strict, nil
}

// attempts lists the ways in which pgx tries to connect, in order.
func attempts(c *pgx.ConnConfig) []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: c.Host, Port: c.Port, TLSConfig: c.TLSConfig}}, c.Fallbacks...)
}

func isLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// refusedError is a failure to connect that waiting does not mend.
type refusedError struct {
	advice string
	// cause is the telling one of the failures of all attempts.
	cause error
}

func (e *refusedError) Error() string {
	return e.advice + " (" + strings.Join(strings.Fields(e.cause.Error()), " ") + ")"
}

func (e *refusedError) Unwrap() error { return e.cause }

// explainConnect says what to write when a connection was refused for its
// credentials or its TLS. Any other error comes back as it is.
func explainConnect(err error) error {
	failed, ok := errors.AsType[*pgconn.ConnectError](err)
	if !ok {
		return err
	}
	const optOut = ", or sslmode=require instead to encrypt without verifying"
	if name, ok := errors.AsType[x509.HostnameError](err); ok {
		return &refusedError{"the server's certificate is for another name; use that name in postgres.url, " +
			"or add sslmode=verify-ca&sslrootcert=CA_FILE to verify only its authority", name}
	}
	if authority, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return &refusedError{"the server's certificate is from an unknown authority; add sslrootcert=CA_FILE to postgres.url" + optOut, authority}
	}
	if invalid, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return &refusedError{"the server's certificate is not valid; renew it, or give postgres.url the right sslrootcert" + optOut, invalid}
	}
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch {
		// PgBouncer has one code for all its refusals.
		case answer.Code == codeWrongPassword, strings.Contains(answer.Message, "authentication failed"):
			return &refusedError{"the server refused the credentials; check the user and its password or certificate in postgres.url", answer}
		case answer.Code == codeNotAuthorized:
			return &refusedError{"the server does not admit this user; check the user, sslmode, sslcert and sslkey in postgres.url against pg_hba.conf", answer}
		}
		return err
	}
	// pgx and crypto/tls have no types for these. With a plain attempt to follow, neither is the cause.
	inTheClear := failed.Config.TLSConfig == nil ||
		slices.ContainsFunc(failed.Config.Fallbacks, func(f *pgconn.FallbackConfig) bool { return f.TLSConfig == nil })
	switch text := err.Error(); {
	case inTheClear:
	case strings.Contains(text, "server refused TLS connection"):
		return &refusedError{"the server offers no TLS; turn it on, or add sslmode=disable to postgres.url to connect unencrypted", failed.Unwrap()}
	case strings.Contains(text, "remote error: tls"):
		return &refusedError{"the server refused the TLS handshake; check sslcert and sslkey in postgres.url", failed.Unwrap()}
	}
	return err
}
