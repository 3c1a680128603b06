package decode

import (
	"crypto/tls"
	"errors"
)

// errRegistryRefused is the start of the message for an answer of 401 or 403.
var errRegistryRefused = errors.New("refused")

// RegistryRefused reports whether the schema registry fails until its credentials or certificates are mended.
func RegistryRefused(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return untrusted || errors.Is(err, errRegistryRefused)
}
