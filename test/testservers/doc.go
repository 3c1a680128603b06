// Package testservers starts throwaway Postgres, Redis and Kafka servers for
// the tests, the demo and the benchmark. The shipped binary does not link it.
//
// Tests call [Main] from TestMain, and then take what they need from servers
// that the package's tests share: [Database], [RedisURL], [Brokers], [Topic]
// and [Binary]. A test that breaks a server starts its own with [NewPostgres],
// [NewRedis] or [NewKafka], and uses the methods of [Process] on it. Programs
// call the Start functions, which return errors. [StartChild] runs oncesink itself.
//
// Servers run in containers where a Docker engine answers. Otherwise, or when
// ONCESINK_TEST_SERVERS is "local", they are local programs, which are installed
// when missing (see [Program]), listen on loopback only, and end with the
// process that started them, even when that is killed.
package testservers
