package route

import (
	"context"

	"oncesink/config"
	"oncesink/internal/hold"
	"oncesink/internal/position"
	"oncesink/sink"
)

// Checkpoints reads a stream's checkpoints. Their tables run parallel to the routes of its topic.
func (s *Set) Checkpoints(ctx context.Context, stream position.Stream) (sink.Checkpoints, error) {
	var routes []config.Route
	for _, r := range s.Of(stream.Topic) {
		routes = append(routes, r.Config)
	}
	stored, err := s.DB.Checkpoints(ctx, stream, routes)
	return stored, hold.Blame(hold.Postgres, err)
}

// RefuseReplaced fails if one of the tables has taken the place of one that the live group has loaded, and is not adopted.
func (s *Set) RefuseReplaced(ctx context.Context, tables ...sink.TableCheckpoints) error {
	for _, table := range tables {
		if err := s.DB.RefuseReplaced(ctx, s.Config.Kafka.Group, table); err != nil {
			return hold.Blame(hold.Postgres, err)
		}
	}
	return nil
}
