package testservers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// PostgresOptions shapes a Postgres server. The zero value suits tests.
type PostgresOptions struct {
	// Local runs a local program even where Docker answers. Faults need it.
	Local bool
	// Durable leaves fsync on, as benchmarks and crash tests must.
	Durable bool
	// Settings are server settings, by name.
	Settings map[string]string
	// Program chooses the build, such as NewestPostgres. It implies Local.
	Program *Program
	// HBA holds pg_hba.conf lines for users other than postgres, who are
	// otherwise trusted. It implies Local.
	HBA string
	// TLS offers TLS, and trusts the authority's client certificates. It implies Local.
	TLS *CA
}

// Postgres is a running server whose superuser, postgres, needs no password.
type Postgres struct {
	*Process
	// Addr is the host and port.
	Addr string
	// URL reaches the postgres database as the superuser.
	URL string

	options PostgresOptions
	bin     string
	stop    func() error
}

// StartPostgres starts an empty server. The context bounds only the start.
// When ONCESINK_TEST_POSTGRES is "newest", the default program is NewestPostgres.
func StartPostgres(ctx context.Context, options PostgresOptions) (*Postgres, error) {
	if options.Program == nil && os.Getenv("ONCESINK_TEST_POSTGRES") == "newest" {
		options.Program = &NewestPostgres
	}
	local := options.Local || options.Program != nil || options.HBA != "" || options.TLS != nil
	if !local && dockerAnswers() {
		return startPostgresContainer(ctx, options)
	}
	return startLocalPostgres(ctx, options, func(s *Postgres) error {
		return run(s.command(ctx, filepath.Join(s.bin, "initdb"), "--pgdata=data", "--username=postgres",
			"--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"))
	})
}

// startLocalPostgres starts a server on the data folder that fill makes.
func startLocalPostgres(ctx context.Context, options PostgresOptions, fill func(*Postgres) error) (_ *Postgres, err error) {
	program := SystemPostgres
	if options.Program != nil {
		program = *options.Program
	}
	initdb, err := program.Path(ctx)
	if err != nil {
		return nil, err
	}
	if initdb, err = filepath.EvalSymlinks(initdb); err != nil {
		return nil, err
	}
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	p, err := newUnprivilegedProcess("postgres", syscall.SIGQUIT)
	if err != nil {
		return nil, err
	}
	defer closeOnError(&err, p.close)

	s := &Postgres{Process: p, Addr: Addr(port), options: options, bin: filepath.Dir(initdb), stop: p.close}
	s.URL = s.DatabaseURL("postgres")
	if err := fill(s); err != nil {
		return nil, err
	}
	if err := p.writeFiles(options.files()); err != nil {
		return nil, err
	}
	p.argv = append([]string{filepath.Join(s.bin, "postgres"), "-D", "data", "-h", loopback, "-p", strconv.Itoa(port),
		"-c", "unix_socket_directories=", "-c", "wal_retrieve_retry_interval=200ms",
		// Shared memory kept in files goes with the folder, even after a kill.
		"-c", "dynamic_shared_memory_type=mmap",
	}, options.args()...)
	p.ready = s.ping
	return s, p.Restart(ctx)
}

func (o PostgresOptions) files() map[string]string {
	hba := o.HBA
	if hba == "" {
		hba = "host all all all trust"
	}
	files := map[string]string{"data/pg_hba.conf": "host all,replication postgres all trust\n" + hba + "\n"}
	if ca := o.TLS; ca != nil {
		files["data/ca.crt"], files["data/server.crt"], files["data/server.key"] = ca.root.certPEM, ca.Server.certPEM, ca.Server.keyPEM
	}
	return files
}

func (o PostgresOptions) args() []string {
	args := []string{"-c", "max_connections=300", "-c", "timezone=UTC"}
	if !o.Durable {
		args = append(args, "-c", "fsync=off", "-c", "full_page_writes=off")
	}
	if o.TLS != nil {
		args = append(args, "-c", "ssl=on", "-c", "ssl_ca_file=ca.crt")
	}
	for name, value := range o.Settings {
		args = append(args, "-c", name+"="+value)
	}
	return args
}

// DatabaseURL returns the superuser's URL for a database.
func (s *Postgres) DatabaseURL(name string) string { return postgresURL(s.Addr, name) }

func postgresURL(addr, database string) string {
	return fmt.Sprintf("postgres://postgres@%s/%s?sslmode=disable", addr, database)
}

// CreateDatabase makes an empty database and returns its URL.
func (s *Postgres) CreateDatabase(ctx context.Context, name string) (string, error) {
	return s.DatabaseURL(name), s.Exec(ctx, "CREATE DATABASE "+pgx.Identifier{name}.Sanitize())
}

// Exec runs SQL in the postgres database, as the superuser.
func (s *Postgres) Exec(ctx context.Context, sql string) error {
	return s.connect(ctx, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, sql)
		return err
	})
}

func (s *Postgres) scan(ctx context.Context, sql string, dst any) error {
	return s.connect(ctx, func(conn *pgx.Conn) error { return conn.QueryRow(ctx, sql).Scan(dst) })
}

func (s *Postgres) ping(ctx context.Context) error { return s.Exec(ctx, "SELECT") }

func (s *Postgres) connect(ctx context.Context, use func(*pgx.Conn) error) error {
	conn, err := pgx.Connect(ctx, s.URL)
	if err != nil {
		return err
	}
	return errors.Join(use(conn), conn.Close(ctx))
}

// Close stops the server and removes its data.
func (s *Postgres) Close() error { return s.stop() }

// newUnprivilegedProcess is newProcess for a server that refuses to run as root.
func newUnprivilegedProcess(name string, quit syscall.Signal) (*Process, error) {
	if os.Geteuid() != 0 {
		return newProcess(name, nil, quit)
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, fmt.Errorf("%s cannot run as root: %w", name, err)
	}
	uid, uidErr := strconv.Atoi(nobody.Uid)
	gid, gidErr := strconv.Atoi(nobody.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return nil, err
	}
	return newProcess(name, &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, quit)
}
