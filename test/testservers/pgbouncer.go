package testservers

import (
	"context"
	"fmt"
	"net"
	"syscall"
)

// PgBouncer pools connections to every database of a server, in transaction
// mode, over two connections a database, and with no support for named prepared
// statements. It logs in as postgres.
type PgBouncer struct {
	*Process
	// Addr is the host and port.
	Addr string
}

const pgBouncerConf = `[databases]
* = host=%s port=%s
[pgbouncer]
listen_addr = %s
listen_port = %d
unix_socket_dir =
auth_type = trust
auth_file = users.txt
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
; Session state is wiped after each transaction, so relying on it fails at once.
server_reset_query = DISCARD ALL
server_reset_query_always = 1
`

// StartPgBouncer starts a pooler in front of a server.
func StartPgBouncer(ctx context.Context, server *Postgres) (_ *PgBouncer, err error) {
	program, err := pgBouncer.Path(ctx)
	if err != nil {
		return nil, err
	}
	serverHost, serverPort, err := net.SplitHostPort(server.Addr)
	if err != nil {
		return nil, err
	}
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	p, err := newUnprivilegedProcess("pgbouncer", syscall.SIGKILL)
	if err != nil {
		return nil, err
	}
	defer closeOnError(&err, p.close)
	err = p.writeFiles(map[string]string{
		"pgbouncer.ini": fmt.Sprintf(pgBouncerConf, serverHost, serverPort, loopback, port),
		"users.txt":     `"postgres" ""` + "\n",
	})
	if err != nil {
		return nil, err
	}
	b := &PgBouncer{Process: p, Addr: Addr(port)}
	p.argv = []string{program, "pgbouncer.ini"}
	p.ready = (&Postgres{URL: b.DatabaseURL("postgres")}).ping
	return b, p.Restart(ctx)
}

// DatabaseURL returns the URL that reaches a database through the pooler.
func (b *PgBouncer) DatabaseURL(name string) string { return postgresURL(b.Addr, name) }

// Close stops the pooler.
func (b *PgBouncer) Close() error { return b.close() }
