// Package connections holds tests of the oncesink binary on servers that are
// set up as in production: with TLS, credentials and the least privileges.
// Those that need more than Postgres and Redis have the build tag kafka.
package connections
