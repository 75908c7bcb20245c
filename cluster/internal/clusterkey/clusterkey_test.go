package clusterkey

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
)

func derive(t *testing.T, key string) Credentials {
	t.Helper()
	credentials, err := Derive(key)
	if err != nil {
		t.Fatal(err)
	}
	return credentials
}

// recorder keeps everything that crosses a connection.
type recorder struct {
	net.Conn
	seen bytes.Buffer
}

func (r *recorder) Read(data []byte) (int, error) { return io.TeeReader(r.Conn, &r.seen).Read(data) }

func (r *recorder) Write(data []byte) (int, error) {
	return io.MultiWriter(&r.seen, r.Conn).Write(data)
}

// handshake returns the bytes that the two sides exchanged, and their errors.
func handshake(t *testing.T, client, server *tls.Config) (seen []byte, clientErr, serverErr error) {
	t.Helper()
	listener, err := tls.Listen("tcp", "127.0.0.1:0", server)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	served := make(chan error, 1)
	go func() {
		conn, err := listener.Accept()
		if err == nil {
			defer func() { _ = conn.Close() }()
			err = conn.(*tls.Conn).Handshake()
		}
		served <- err
	}()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	wire := &recorder{Conn: conn}
	clientErr = tls.Client(wire, client).Handshake()
	return wire.seen.Bytes(), clientErr, <-served
}

func TestOnlyHoldersOfTheKeyAreAdmitted(t *testing.T) {
	key := New()
	server, other := derive(t, key).TLS, derive(t, New()).TLS
	if seen, clientErr, serverErr := handshake(t, derive(t, key).TLS, server); clientErr != nil || serverErr != nil || bytes.Contains(seen, []byte(key)) {
		t.Errorf("with the same key: got %v and %v, or the key was sent", clientErr, serverErr)
	}
	if _, clientErr, _ := handshake(t, other, server); !IsMismatch(clientErr) {
		t.Errorf("a client with another key gets %v", clientErr)
	}
	// These clients accept the server, so the refusal must be the server's.
	for name, certificates := range map[string][]tls.Certificate{"no certificate": nil, "another key's certificate": other.Certificates} {
		client := &tls.Config{RootCAs: server.RootCAs, ServerName: ServerName, Certificates: certificates}
		if _, _, serverErr := handshake(t, client, server); serverErr == nil {
			t.Errorf("the server admits a client with %s", name)
		}
	}
}

// Brokers of different releases must derive the same credentials. Never change the digest to make this pass.
func TestTheDerivationIsStable(t *testing.T) {
	credentials := derive(t, strings.Repeat("k", MinLength))
	const want = "f8655898edbd06d931dab102ab5b63f3a9ceb2cba7aaf69bdc08422b6b7786f3"
	if got := fmt.Sprintf("%x", sha256.Sum256(append(credentials.CertificatesPEM, credentials.PrivateKeyPEM...))); got != want {
		t.Errorf("got the digest %s, want %s", got, want)
	}
}

func TestAShortKeyIsRefusedWithoutBeingQuoted(t *testing.T) {
	key := strings.Repeat("k", MinLength-1)
	if _, err := Derive(key); err == nil || !strings.Contains(err.Error(), "at least 32") || strings.Contains(err.Error(), key) {
		t.Errorf("got %v", err)
	}
}
