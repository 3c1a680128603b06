package kafka

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"oncesink/config"
)

const tokenTimeout = 10 * time.Second

func oauthBearer(cfg config.OAuth) (sasl.Mechanism, error) {
	token := func() (string, error) { return string(cfg.Token), nil }
	switch {
	case cfg.TokenFile != "":
		token = func() (string, error) { return readToken(cfg.TokenFile) }
	case cfg.TokenURL != "":
		var err error
		if token, err = clientCredentials(cfg); err != nil {
			return nil, err
		}
	}
	return oauth.Oauth(func(context.Context) (oauth.Auth, error) {
		t, err := token()
		return oauth.Auth{Token: t, Extensions: cfg.Extensions}, err
	}), nil
}

func readToken(path string) (string, error) {
	token, err := os.ReadFile(path) //nolint:gosec // the user names the file
	if err != nil {
		return "", &SettingError{Advice: "cannot read kafka.sasl.oauth.token_file", Cause: err}
	}
	return strings.TrimSpace(string(token)), nil
}

// clientCredentials returns a function that gives a token, and asks for a new
// one shortly before it expires.
func clientCredentials(cfg config.OAuth) (func() (string, error), error) {
	tlsConfig, err := cfg.TLS.Build()
	if err != nil {
		return nil, fmt.Errorf("kafka.sasl.oauth.tls: %w", err)
	}
	grant := clientcredentials.Config{
		TokenURL:     string(cfg.TokenURL),
		ClientID:     cfg.ClientID,
		ClientSecret: string(cfg.ClientSecret),
		Scopes:       cfg.Scopes,
	}
	if cfg.Audience != "" {
		grant.EndpointParams = url.Values{"audience": {cfg.Audience}}
	}
	client := &http.Client{
		Timeout:   tokenTimeout,
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: tlsConfig, DisableKeepAlives: true},
	}
	tokens := grant.TokenSource(context.WithValue(context.Background(), oauth2.HTTPClient, client))
	return func() (string, error) {
		token, err := tokens.Token()
		if err != nil {
			return "", explainGrant(err)
		}
		return token.AccessToken, nil
	}, nil
}

// explainGrant leaves out the URL and the response's body, which may repeat a secret.
func explainGrant(err error) error {
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return &SettingError{
			Advice: "kafka.sasl.oauth.token_url gave no token; check client_id, client_secret and scopes",
			Cause:  errors.New(strings.TrimSpace(refused.Response.Status + " " + refused.ErrorCode)),
		}
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	return &SettingError{Advice: "cannot get a token; check kafka.sasl.oauth.token_url and kafka.sasl.oauth.tls", Cause: err}
}
