package sink

import (
	"cmp"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgservicefile"
	"github.com/jackc/pgx/v5/pgconn"
)

// verifyOtherMachines turns libpq's default, sslmode=prefer, into verify-full for
// every host that is not local. It changes the TLS configurations in place,
// because pgx finds their client certificates by their addresses.
func verifyOtherMachines(conn *pgconn.Config) {
	for _, a := range attempts(conn) {
		if a.TLSConfig != nil && !isLocal(a) {
			a.TLSConfig.InsecureSkipVerify, a.TLSConfig.ServerName = false, a.Host
		}
	}
	conn.Fallbacks = slices.DeleteFunc(conn.Fallbacks, func(a *pgconn.FallbackConfig) bool { return a.TLSConfig == nil && !isLocal(a) })
}

// attempts lists the ways in which pgx tries to connect, in order.
func attempts(c *pgconn.Config) []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: c.Host, Port: c.Port, TLSConfig: c.TLSConfig}}, c.Fallbacks...)
}

func isLocal(a *pgconn.FallbackConfig) bool {
	network, _ := pgconn.NetworkAddress(a.Host, a.Port)
	return network == "unix" || strings.EqualFold(a.Host, "localhost") || net.ParseIP(a.Host).IsLoopback()
}

// setsSSLMode reports whether a connection string that pgx has accepted, its
// service or the environment chooses an sslmode. pgx does not tell.
func setsSSLMode(connString string) bool {
	given := parameters(connString)
	if given["sslmode"] != "" || given["ssl"] == "true" || os.Getenv("PGSSLMODE") != "" {
		return true
	}
	name := cmp.Or(given["service"], os.Getenv("PGSERVICE"))
	if name == "" {
		return false
	}
	home, _ := os.UserHomeDir() // without one, the file is named or not found
	path := cmp.Or(given["servicefile"], os.Getenv("PGSERVICEFILE"), filepath.Join(home, ".pg_service.conf"))
	file, err := pgservicefile.ReadServicefile(path)
	if err != nil {
		return false
	}
	service, err := file.GetService(name)
	return err == nil && service.Settings["sslmode"] != ""
}

var (
	// urlSyntax is libpq's, which has lists of hosts and takes a ? in a password.
	urlSyntax     = regexp.MustCompile(`(?s)^postgres(?:ql)?://(?:[^@/]*@)?[^?]*\??(.*)`)
	keywordSyntax = regexp.MustCompile(`(?s)([^\s=]+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|[^\s\\])*))`)
	backslashed   = regexp.MustCompile(`(?s)\\(.)`)
)

// parameters returns a URL's query, or the keywords of any other connection string.
func parameters(connString string) map[string]string {
	given := map[string]string{}
	if parts := urlSyntax.FindStringSubmatch(connString); parts != nil {
		for pair := range strings.SplitSeq(parts[1], "&") {
			pair, _ = url.PathUnescape(pair) // pgx has refused a bad escape
			name, value, _ := strings.Cut(pair, "=")
			given[name] = value
		}
		return given
	}
	for _, pair := range keywordSyntax.FindAllStringSubmatch(connString, -1) {
		given[pair[1]] = backslashed.ReplaceAllString(pair[2]+pair[3], "$1")
	}
	return given
}
