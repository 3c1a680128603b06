package decode

import "oncesink/config"

// Registry fetches and caches schemas. It is safe for concurrent use.
type Registry struct{}

// NewRegistry returns nil where no URL is set. It makes no request.
func NewRegistry(cfg config.Registry) (*Registry, error) {
	if cfg.URL == "" {
		return nil, nil
	}
	return &Registry{}, nil
}
