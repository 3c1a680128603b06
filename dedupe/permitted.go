package dedupe

import (
	"context"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Permitted checks that the user may run scripts on keys with the prefix. It
// asks for a script that does not exist, so it changes nothing.
func (c *Cache) Permitted(ctx context.Context) error {
	if c == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	space := newKeySpace(c.prefix, "")
	err := c.client.EvalSha(ctx, strings.Repeat("0", len(markScript.Hash())), []string{space.live()}).Err()
	if redis.HasErrorPrefix(err, "NOSCRIPT") {
		return nil
	}
	return c.explain(err)
}
