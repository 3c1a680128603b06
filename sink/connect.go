package sink

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"oncesink/config"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
)

const (
	connectTimeout = 5 * time.Second
	// spareConnections serve checkpoints and the catalog while every writer is busy.
	spareConnections = 2
)

func poolConfig(cfg config.Postgres) (*pgxpool.Config, error) {
	pool, err := pgxpool.ParseConfig(string(cfg.URL))
	if err != nil {
		// The error's own text repeats the URL.
		return nil, catalog.Unsuitable("postgres.url is not a valid connection string, or names a certificate file that cannot be read")
	}
	pool.MaxConns = int32(cfg.MostWriters() + spareConnections)
	conn := pool.ConnConfig
	if !setsSSLMode(string(cfg.URL)) {
		verifyOtherMachines(&conn.Config)
	}
	conn.DefaultQueryExecMode = pgx.QueryExecModeExec
	// Poolers pass these two on. Without the second, a time that is read outside a transaction would not parse.
	conn.RuntimeParams["client_encoding"], conn.RuntimeParams["DateStyle"] = "UTF8", "ISO"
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
		return &refusedError{"the server's certificate is from an unknown authority; " +
			"add sslrootcert=CA_FILE to postgres.url" + optOut, authority}
	}
	if invalid, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return &refusedError{"the server's certificate is not valid; renew it, " +
			"or give postgres.url the right sslrootcert" + optOut, invalid}
	}
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch {
		// PgBouncer has one code for all its refusals.
		case answer.Code == pg.CodeWrongPassword, strings.Contains(answer.Message, "authentication failed"):
			return &refusedError{"the server refused the credentials; " +
				"check the user and its password or certificate in postgres.url", answer}
		case answer.Code == pg.CodeNotAuthorized:
			return &refusedError{"the server does not admit this user; " +
				"check the user, sslmode, sslcert and sslkey in postgres.url against pg_hba.conf", answer}
		}
		return err
	}
	// pgx and crypto/tls have no types for these. With a plain attempt to follow, neither is the cause.
	inTheClear := failed.Config.TLSConfig == nil ||
		slices.ContainsFunc(failed.Config.Fallbacks, func(f *pgconn.FallbackConfig) bool { return f.TLSConfig == nil })
	switch text := err.Error(); {
	case inTheClear:
	case strings.Contains(text, "server refused TLS connection"):
		return &refusedError{"the server offers no TLS; turn it on, " +
			"or add sslmode=disable to postgres.url to connect unencrypted", failed.Unwrap()}
	case strings.Contains(text, "remote error: tls"):
		return &refusedError{"the server refused the TLS handshake; check sslcert and sslkey in postgres.url", failed.Unwrap()}
	}
	return err
}
