// Package clusterkey turns the secret that a cluster's brokers share into the certificates of
// their cluster ports.
//
// Every broker derives the same certificate authority and the same certificate from the key, and
// trusts only that authority. A mutual TLS handshake therefore proves that both sides hold the key,
// and neither side ever sends it. Changing the derivation would split a cluster during an upgrade.
package clusterkey

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"time"
)

const (
	// MinLength is the fewest characters in a key.
	MinLength = 32
	// ServerName is the name in every broker's certificate, whatever its address is.
	ServerName = "millrace-cluster"
)

// New returns a random key of 52 letters and digits.
func New() string { return rand.Text() + rand.Text() }

// Credentials are what a key gives access with.
type Credentials struct {
	// CertificatesPEM holds the broker's certificate and then the authority's. PrivateKeyPEM holds
	// the private key of the first, and must be kept as secret as the cluster key.
	CertificatesPEM, PrivateKeyPEM []byte
	// TLS is the configuration of both sides of a connection.
	TLS *tls.Config
}

// Derive returns the credentials of a key.
func Derive(key string) (Credentials, error) {
	if len(key) < MinLength {
		return Credentials{}, fmt.Errorf("the cluster key has %d characters and needs at least %d; make one with \"millrace cluster key\"", len(key), MinLength)
	}
	seeds, err := hkdf.Key(sha256.New, []byte(key), nil, "millrace cluster port v1", 2*ed25519.SeedSize)
	if err != nil {
		return Credentials{}, err
	}
	authorityKey, brokerKey := ed25519.NewKeyFromSeed(seeds[:ed25519.SeedSize]), ed25519.NewKeyFromSeed(seeds[ed25519.SeedSize:])

	authority, broker := newTemplate(1, ServerName+" authority"), newTemplate(2, ServerName)
	authority.IsCA, authority.KeyUsage, authority.SubjectKeyId = true, x509.KeyUsageCertSign, []byte{1}
	broker.DNSNames, broker.KeyUsage = []string{ServerName}, x509.KeyUsageDigitalSignature
	broker.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	authorityDER, authorityErr := x509.CreateCertificate(rand.Reader, authority, authority, authorityKey.Public(), authorityKey)
	brokerDER, brokerErr := x509.CreateCertificate(rand.Reader, broker, authority, brokerKey.Public(), authorityKey)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(brokerKey)
	if err := errors.Join(authorityErr, brokerErr, keyErr); err != nil {
		return Credentials{}, err
	}

	authorityPEM, trusted := encode("CERTIFICATE", authorityDER), x509.NewCertPool()
	trusted.AppendCertsFromPEM(authorityPEM)
	return Credentials{
		CertificatesPEM: append(encode("CERTIFICATE", brokerDER), authorityPEM...),
		PrivateKeyPEM:   encode("PRIVATE KEY", keyDER),
		TLS: &tls.Config{
			MinVersion:   tls.VersionTLS13,
			Certificates: []tls.Certificate{{Certificate: [][]byte{brokerDER}, PrivateKey: brokerKey}},
			ServerName:   ServerName, RootCAs: trusted,
			ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: trusted,
		},
	}, nil
}

// IsMismatch reports whether a connection failed because the server has another key.
func IsMismatch(err error) bool {
	_, ok := errors.AsType[x509.UnknownAuthorityError](err)
	return ok
}

// newTemplate returns a certificate that never expires, so a wrong clock cannot split a cluster.
func newTemplate(serial int64, name string) *x509.Certificate {
	return &x509.Certificate{
		SerialNumber: big.NewInt(serial), Subject: pkix.Name{CommonName: name}, BasicConstraintsValid: true,
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC),
	}
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}
