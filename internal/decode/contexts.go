package decode

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"
	"golang.org/x/sync/errgroup"
)

// A registry's contexts each number their schemas from 1, so an id alone does
// not name a schema. A subject outside the default context is written :.context:name.
const (
	defaultContext = "."
	// parallelContexts bounds the contexts that are asked about an id at once.
	parallelContexts = 8
)

func splitSubject(subject string) (scope, name string) {
	if scope, name, ok := strings.Cut(strings.TrimPrefix(subject, ":"), ":"); ok && strings.HasPrefix(subject, ":.") {
		return scope, name
	}
	return defaultContext, subject
}

// qualify puts a subject in a context, unless it names its own.
func qualify(scope, subject string) string {
	if scope == defaultContext || strings.HasPrefix(subject, ":.") {
		return subject
	}
	return ":" + scope + ":" + subject
}

// claim is how strongly the subjects that use a schema tie it to a topic.
type claim int

const (
	claimNone claim = iota
	// claimAnySubject is all that RecordNameStrategy gives.
	claimAnySubject
	// claimTopicPrefix is TopicRecordNameStrategy's <topic>-<record>.
	claimTopicPrefix
	// claimTopicSubject is TopicNameStrategy's <topic>-value or <topic>-key.
	claimTopicSubject
)

func (k schemaKey) claimOf(subject string) claim {
	_, name := splitSubject(subject)
	record, prefixed := strings.CutPrefix(name, k.topic+"-")
	switch {
	case name == k.subject():
		return claimTopicSubject
	case prefixed && !strings.Contains(record, "-"): // with a hyphen, it is the subject of a topic with a longer name
		return claimTopicPrefix
	default:
		return claimAnySubject
	}
}

// lookUp returns what a key may stand for: one schema, or one from each context that has an equal claim.
func (g *Registry) lookUp(ctx context.Context, key schemaKey) ([]registered, error) {
	switch {
	case key.id.isGUID():
		return g.lookUpGUID(ctx, key)
	case g.pinned:
		found, err := g.byID(ctx, key.id.number(), "")
		return []registered{found}, err
	}
	// Confluent's deserializers ask this way. The registry tries the subject in
	// the default context, then in the others, and then the bare id in the default context.
	found, err := g.byID(ctx, key.id.number(), key.subject())
	if isUnavailable(err) {
		// Other registries stop at the subject, and a reader may have no rights on one that does not exist.
		found, err = g.byID(ctx, key.id.number(), "")
	}
	if found.Subject == key.subject() || err != nil && !isNoSuchSchema(err) {
		return []registered{found}, err
	}
	scopes, listErr := g.contexts(ctx)
	if listErr != nil {
		return nil, listErr
	}
	var places []sr.ContextID
	for _, scope := range scopes {
		places = append(places, sr.ContextID{Context: scope, ID: key.id.number()})
	}
	if len(places) > 1 {
		if claimed, err := g.bestClaimed(ctx, key, places); len(claimed) > 0 || err != nil {
			return claimed, err
		}
	}
	return []registered{found}, err
}

// lookUpGUID needs a context only for references: a GUID names the same text in all of them.
func (g *Registry) lookUpGUID(ctx context.Context, key schemaKey) ([]registered, error) {
	found, err := g.get(ctx, "/schemas/guids/"+key.id.String())
	if err != nil || g.pinned || len(found.References) == 0 {
		return []registered{found}, err
	}
	places, err := g.client.SchemaIDsByGUID(ctx, key.id.String())
	if err != nil && !isUnavailable(err) {
		return nil, err
	}
	if claimed, err := g.bestClaimed(ctx, key, places); len(claimed) > 0 || err != nil {
		return claimed, err
	}
	return []registered{found}, nil
}

// contexts lists the registry's contexts, and none where it has no such feature or will not say.
func (g *Registry) contexts(ctx context.Context) ([]string, error) {
	scopes, err := g.client.Contexts(ctx)
	if isUnavailable(err) {
		return nil, nil
	}
	for i := range scopes {
		scopes[i] = strings.Trim(scopes[i], ":")
	}
	return scopes, err
}

// bestClaimed fetches the schema from each of the places whose subjects tie it most strongly to the key's topic.
func (g *Registry) bestClaimed(ctx context.Context, key schemaKey, places []sr.ContextID) ([]registered, error) {
	claims := make([]claim, len(places))
	var group errgroup.Group
	group.SetLimit(parallelContexts)
	for i, place := range places {
		group.Go(func() error {
			subjects, err := g.client.SubjectsByID(sr.WithParams(ctx, sr.ShowDeleted, sr.Subject(qualify(place.Context, ""))), place.ID)
			if isUnavailable(err) {
				return nil
			}
			for _, subject := range subjects {
				claims[i] = max(claims[i], key.claimOf(subject))
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var best []registered
	for i, place := range places {
		if claims[i] == claimNone || claims[i] < slices.Max(claims) {
			continue
		}
		found, err := g.byID(ctx, place.ID, qualify(place.Context, ""))
		if err != nil {
			return nil, err
		}
		found.context = place.Context
		if place.Context == defaultContext && claims[i] == claimTopicSubject {
			return []registered{found}, nil // as the registry itself decides
		}
		best = append(best, found)
	}
	return best, nil
}

func errAmbiguous(candidates []registered) error {
	var endings []string
	for _, candidate := range candidates {
		endings = append(endings, "/contexts/"+candidate.context)
	}
	return fmt.Errorf("it differs between contexts, and no subject says which is this topic's; "+
		"end schema_registry.url with the producer's: %s", strings.Join(endings, " or "))
}

// isUnavailable reports an answer that something is absent, forbidden or unsupported, which asking again will not change.
func isUnavailable(err error) bool {
	response, ok := errors.AsType[*sr.ResponseError](err)
	return ok && slices.Contains([]int{
		http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotImplemented,
	}, response.StatusCode)
}
