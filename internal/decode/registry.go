package decode

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/twmb/franz-go/pkg/sr"
	"golang.org/x/sync/singleflight"

	"oncesink/config"
)

const (
	cachedSchemas = 1024
	maxReferences = 1000
	// fetchTimeout covers a schema and all its references.
	fetchTimeout = 10 * time.Second
	// failureLife keeps a run of records with one bad id to a request a second.
	failureLife = time.Second
)

// Registry fetches and caches schemas. It is safe for concurrent use.
type Registry struct {
	client  *sr.Client
	timeout time.Duration
	flights singleflight.Group
	// Failures are cached apart, so that records with wild ids evict no schema.
	schemas  *lru.Cache[schemaID, *schema]
	failures *lru.Cache[schemaID, failure]
}

type failure struct {
	err   error
	until time.Time
}

// source is the text of a schema, under the name by which others import it.
type source struct{ name, text string }

// NewRegistry returns nil where no URL is set. It makes no request.
func NewRegistry(cfg config.Registry) (*Registry, error) {
	if cfg.URL == "" {
		return nil, nil
	}
	address, err := url.Parse(string(cfg.URL))
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, errors.New("schema_registry.url must be an http:// or https:// URL")
	}
	username, password := cfg.Username, string(cfg.Password)
	if username == "" && address.User != nil {
		username = address.User.Username()
		password, _ = address.User.Password()
	}
	address.User = nil

	// Fetches are rare, so no connection is kept open between them.
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	if cfg.TLS != nil {
		if address.Scheme != "https" {
			return nil, errors.New("schema_registry.tls needs an https:// URL in schema_registry.url")
		}
		if transport.TLSClientConfig, err = cfg.TLS.Build(); err != nil {
			return nil, fmt.Errorf("schema_registry.tls: %w", err)
		}
	}
	options := []sr.ClientOpt{sr.URLs(address.String()), sr.UserAgent("oncesink"), sr.HTTPClient(&http.Client{Transport: transport})}
	if username != "" {
		options = append(options, sr.BasicAuth(username, password))
	}
	client, err := sr.NewClient(options...)
	if err != nil {
		return nil, fmt.Errorf("schema_registry: %w", err)
	}
	return &Registry{
		client:   client,
		timeout:  fetchTimeout,
		schemas:  newCache[schemaID, *schema](cachedSchemas),
		failures: newCache[schemaID, failure](cachedSchemas),
	}, nil
}

// Ping reports whether the registry answers and accepts the credentials.
func (g *Registry) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, g.timeout)
	defer cancel()
	if _, err := g.client.SchemaByID(ctx, 1); err != nil && !isNoSuchSchema(err) {
		return fmt.Errorf("schema registry: %w", withoutSecrets(err))
	}
	return nil
}

// schema returns a *RejectError only where the registry says that it has no such schema.
func (g *Registry) schema(ctx context.Context, id schemaID) (*schema, error) {
	if s, err := g.cached(id); s != nil || err != nil {
		return s, err
	}
	flight := g.flights.DoChan(id.String(), func() (any, error) {
		if s, err := g.cached(id); s != nil || err != nil {
			return s, err
		}
		// Others may be waiting on this fetch, so it outlives the caller that began it.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), g.timeout)
		defer cancel()
		s, err := g.fetch(ctx, id)
		if err != nil {
			err = fmt.Errorf("schema registry: schema %s: %w", id, err)
			g.failures.Add(id, failure{err, time.Now().Add(failureLife)})
			return nil, err
		}
		g.schemas.Add(id, s)
		return s, nil
	})
	select {
	case result := <-flight:
		s, _ := result.Val.(*schema)
		return s, result.Err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (g *Registry) cached(id schemaID) (*schema, error) {
	if s, ok := g.schemas.Get(id); ok {
		return s, nil
	}
	if f, ok := g.failures.Get(id); ok && time.Now().Before(f.until) {
		return nil, f.err
	}
	return nil, nil
}

func (g *Registry) fetch(ctx context.Context, id schemaID) (*schema, error) {
	found, err := g.lookUp(ctx, id)
	if isNoSuchSchema(err) {
		return nil, reject("the registry has no schema %s; check that schema_registry.url is the one that the producer uses", id)
	}
	switch {
	case err != nil:
		return nil, withoutSecrets(err)
	case found.Schema == "":
		return nil, errors.New("the answer holds no schema; check schema_registry.url")
	case found.Type == sr.TypeJSON:
		return &schema{format: config.FormatJSON}, nil
	}
	sources, err := g.appendReferences(ctx, nil, found.References, map[sr.SchemaReference]bool{})
	if err != nil {
		return nil, err
	}
	sources = append(sources, source{"schema-" + id.String(), found.Schema})
	if found.Type == sr.TypeProtobuf {
		return compileProtobuf(ctx, sources)
	}
	return compileAvro(sources)
}

func isNoSuchSchema(err error) bool {
	response, ok := errors.AsType[*sr.ResponseError](err)
	return ok && response.StatusCode == http.StatusNotFound && response.ErrorCode == sr.ErrSchemaNotFound.Code
}

func (g *Registry) lookUp(ctx context.Context, id schemaID) (sr.Schema, error) {
	if id.isGUID() {
		found, err := g.client.SchemaByGUID(ctx, id.String())
		return found.Schema, err
	}
	return g.client.SchemaByID(ctx, id.number())
}

// appendReferences adds each referenced schema once, after those that it needs itself.
func (g *Registry) appendReferences(ctx context.Context, sources []source, references []sr.SchemaReference, seen map[sr.SchemaReference]bool) ([]source, error) {
	for _, reference := range references {
		if seen[reference] {
			continue
		}
		if seen[reference] = true; len(seen) > maxReferences {
			return nil, fmt.Errorf("more than %d references", maxReferences)
		}
		// Records outlive the soft deletion of their schemas.
		found, err := g.client.SchemaByVersion(sr.WithParams(ctx, sr.ShowDeleted), reference.Subject, reference.Version)
		if err != nil {
			return nil, fmt.Errorf("reference to %q version %d: %w", reference.Subject, reference.Version, withoutSecrets(err))
		}
		if sources, err = g.appendReferences(ctx, sources, found.References, seen); err != nil {
			return nil, err
		}
		sources = append(sources, source{reference.Name, found.Schema.Schema})
	}
	return sources, nil
}

// withoutSecrets drops the request's URL and the response's body, either of which may hold credentials.
func withoutSecrets(err error) error {
	if request, ok := errors.AsType[*url.Error](err); ok {
		return request.Err
	}
	response, ok := errors.AsType[*sr.ResponseError](err)
	switch {
	case !ok && errors.Unwrap(err) != nil:
		return fmt.Errorf("unreadable answer: %w", errors.Unwrap(err))
	case !ok:
		return err
	case response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden:
		return fmt.Errorf("refused with HTTP %d; check schema_registry.username and schema_registry.password", response.StatusCode)
	default:
		return fmt.Errorf("HTTP %d with error code %d", response.StatusCode, response.ErrorCode)
	}
}
