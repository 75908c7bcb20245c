package peer

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http/httptest"
	"testing"
)

// greeter is a Feeder that sends one frame.
type greeter struct{}

func (greeter) Feed(hello Handshake, conn *Conn) {
	_ = errors.Join(conn.Send(hello, nil), conn.Flush())
}

func TestTLSNeedsAKnownAuthorityAndNeverTurnsToHTTP2(t *testing.T) {
	node := &recorder{}
	server := httptest.NewUnstartedServer(NewHandler(1, "secret", node, greeter{}, nil))
	server.EnableHTTP2, server.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	defer server.Close()
	config := &tls.Config{RootCAs: x509.NewCertPool(), NextProtos: []string{"h2", "http/1.1"}}

	_, err := NewClient("secret", config).Remote(1, server.URL).Append(t.Context(), oneShare())
	if !errors.Is(err, ErrNotDelivered) || node.shares > 0 {
		t.Fatalf("with an unknown authority: %v, and %d shares arrived", err, node.shares)
	}

	config.RootCAs.AddCert(server.Certificate())
	conn, err := NewClient("secret", config).Remote(1, server.URL).Follow(t.Context(), Handshake{Broker: 2})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	var hello Handshake
	if _, err := conn.Receive(&hello, nil); err != nil || hello.Broker != 2 {
		t.Errorf("got %+v, %v", hello, err)
	}
}
