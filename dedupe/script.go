package dedupe

import (
	"context"
	_ "embed"

	"github.com/redis/go-redis/v9"
)

var (
	//go:embed lock.lua
	lockSource string
	//go:embed mark.lua
	markSource string
	//go:embed release.lua
	releaseSource string

	lockScript    = redis.NewScript(lockSource)
	markScript    = redis.NewScript(markSource)
	releaseScript = redis.NewScript(releaseSource)
)

// call is one run of a script. Every script is safe to run twice.
type call struct {
	script *redis.Script
	keys   []string
	args   []any
}

// run sends the calls in one pipeline and returns their replies in order. The
// error is the first failure, or redis.Nil if the only failures are refusals
// for want of the turn.
func (c *Cache) run(ctx context.Context, calls []call) ([]*redis.Cmd, error) {
	replies, err := c.send(ctx, calls, (*redis.Script).EvalSha)
	if redis.HasErrorPrefix(err, "NOSCRIPT") {
		// Sending the source also loads it, on exactly the nodes that need it.
		return c.send(ctx, calls, (*redis.Script).Eval)
	}
	return replies, err
}

type evalFunc func(*redis.Script, context.Context, redis.Scripter, []string, ...any) *redis.Cmd

func (c *Cache) send(ctx context.Context, calls []call, eval evalFunc) ([]*redis.Cmd, error) {
	pipe := c.client.Pipeline()
	replies := make([]*redis.Cmd, len(calls))
	for i, call := range calls {
		replies[i] = eval(call.script, ctx, pipe, call.keys, call.args...)
	}
	_, err := pipe.Exec(ctx)
	for _, reply := range replies {
		if failed(reply.Err()) {
			return nil, reply.Err()
		}
	}
	return replies, err
}
