package decode

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/twmb/franz-go/pkg/sr"
	"golang.org/x/sync/singleflight"

	"oncesink/config"
)

const (
	cachedSchemas = 4096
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
	// pinned is set where the URL names a context, within which an id needs no subject.
	pinned  bool
	flights singleflight.Group
	// Failures are cached apart, so that records with wild ids evict no schema.
	schemas  *lru.Cache[schemaKey, *schema]
	failures *lru.Cache[schemaKey, failure]
}

// schemaKey is an id as one topic's values, or its keys, use it.
type schemaKey struct {
	topic string
	side  *side
	id    schemaID
}

// subject is the one that Confluent's default naming strategy gives.
func (k schemaKey) subject() string { return k.topic + "-" + k.side.name }

// registered is a schema as the registry gives it.
type registered struct {
	Subject    string               `json:"subject"`
	Text       string               `json:"schema"`
	Type       sr.SchemaType        `json:"schemaType"`
	References []sr.SchemaReference `json:"references"`
	Rules      ruleSet              `json:"ruleSet"`
	// context is where its references are, unless they name their own.
	context string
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
	parent, scope := path.Split(strings.TrimSuffix(address.Path, "/"))
	base, pinned := strings.CutSuffix(parent, "/contexts/")
	if pinned && scope == defaultContext {
		// A path cannot hold a lone dot, and the bare API is that context's.
		address.Path, address.RawPath = base, ""
	}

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
		pinned:   pinned,
		schemas:  newCache[schemaKey, *schema](cachedSchemas),
		failures: newCache[schemaKey, failure](cachedSchemas),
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

// schema returns a *RejectError only where the registry has no such schema, or its records are encrypted.
func (g *Registry) schema(ctx context.Context, key schemaKey) (*schema, error) {
	if s, err := g.cached(key); s != nil || err != nil {
		return s, err
	}
	flight := g.flights.DoChan(key.subject()+" "+key.id.String(), func() (any, error) {
		if s, err := g.cached(key); s != nil || err != nil {
			return s, err
		}
		// Others may be waiting on this fetch, so it outlives the caller that began it.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), g.timeout)
		defer cancel()
		s, err := g.fetch(ctx, key)
		if err != nil {
			err = fmt.Errorf("schema registry: schema %s: %w", key.id, err)
			g.failures.Add(key, failure{err, time.Now().Add(failureLife)})
			return nil, err
		}
		s.topic = key.topic
		g.schemas.Add(key, s)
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

func (g *Registry) cached(key schemaKey) (*schema, error) {
	if s, ok := g.schemas.Get(key); ok {
		return s, nil
	}
	if f, ok := g.failures.Get(key); ok && time.Now().Before(f.until) {
		return nil, f.err
	}
	return nil, nil
}

func (g *Registry) fetch(ctx context.Context, key schemaKey) (*schema, error) {
	candidates, err := g.lookUp(ctx, key)
	if isNoSuchSchema(err) {
		return nil, reject("the registry has no schema %s; check that schema_registry.url is the one that the producer uses", key.id)
	}
	if err != nil {
		return nil, withoutSecrets(err)
	}
	var sources []source
	for i, candidate := range candidates {
		own, err := g.sources(ctx, candidate, "schema-"+key.id.String())
		if err != nil {
			return nil, err
		}
		if i > 0 && !slices.Equal(own, sources) {
			return nil, errAmbiguous(candidates)
		}
		sources = own
	}
	if err := candidates[0].Rules.check(); err != nil {
		return nil, err
	}
	return compileRegistered(ctx, candidates[0].Type, sources)
}

func compileRegistered(ctx context.Context, kind sr.SchemaType, sources []source) (*schema, error) {
	switch kind {
	case sr.TypeJSON:
		return compileJSONSchema(sources)
	case sr.TypeProtobuf:
		return compileProtobuf(ctx, sources)
	default:
		return compileAvro(sources)
	}
}

func isNoSuchSchema(err error) bool {
	response, ok := errors.AsType[*sr.ResponseError](err)
	return ok && response.StatusCode == http.StatusNotFound && response.ErrorCode == sr.ErrSchemaNotFound.Code
}

// get asks for one schema. The client's own types would drop some of its rules.
func (g *Registry) get(ctx context.Context, resource string) (registered, error) {
	var found registered
	err := g.client.Do(ctx, http.MethodGet, resource, nil, &found)
	found.context, _ = splitSubject(found.Subject)
	return found, err
}

// byID takes a subject, a context alone, or "" for the default context.
func (g *Registry) byID(ctx context.Context, id int, subject string) (registered, error) {
	return g.get(sr.WithParams(ctx, sr.Subject(subject)), fmt.Sprint("/schemas/ids/", id))
}

// byVersion takes a version's number, or -1 for the latest.
func (g *Registry) byVersion(ctx context.Context, subject string, version int) (registered, error) {
	found, err := g.client.SchemaByVersion(ctx, subject, version)
	scope, _ := splitSubject(subject)
	return registered{Text: found.Schema.Schema, Type: found.Type, References: found.References, context: scope}, err
}

// sources returns all that a schema refers to, and then the schema itself under name.
func (g *Registry) sources(ctx context.Context, root registered, name string) ([]source, error) {
	if root.Text == "" {
		return nil, errors.New("the answer holds no schema; check schema_registry.url")
	}
	sources, err := g.appendReferences(ctx, nil, root, map[sr.SchemaReference]bool{})
	return append(sources, source{name, root.Text}), err
}

// appendReferences adds each referenced schema once, after those that it needs itself.
func (g *Registry) appendReferences(
	ctx context.Context, sources []source, of registered, seen map[sr.SchemaReference]bool,
) ([]source, error) {
	for _, reference := range of.References {
		reference.Subject = qualify(of.context, reference.Subject)
		if seen[reference] {
			continue
		}
		if seen[reference] = true; len(seen) > maxReferences {
			return nil, fmt.Errorf("more than %d references", maxReferences)
		}
		// Records outlive the soft deletion of their schemas.
		found, err := g.byVersion(sr.WithParams(ctx, sr.ShowDeleted), reference.Subject, reference.Version)
		if err != nil {
			return nil, fmt.Errorf("reference to %q version %d: %w", reference.Subject, reference.Version, withoutSecrets(err))
		}
		if sources, err = g.appendReferences(ctx, sources, found, seen); err != nil {
			return nil, err
		}
		sources = append(sources, source{reference.Name, found.Text})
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
		return fmt.Errorf("%w with HTTP %d; check schema_registry.username and schema_registry.password", errRegistryRefused, response.StatusCode)
	default:
		return fmt.Errorf("HTTP %d with error code %d", response.StatusCode, response.ErrorCode)
	}
}
