package peer

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http/httptest"
	"testing"
)

// echoFeeder is a FetchServer that sends the follower's handshake back to it.
type echoFeeder struct{}

func (echoFeeder) Feed(handshake FollowerHandshake, conn *ReplicationConn) {
	_ = errors.Join(conn.SendBuffered(handshake, nil), conn.Flush())
}

func TestTLSNeedsAKnownAuthorityAndNeverUsesHTTP2(t *testing.T) {
	node := &countingNode{}
	server := httptest.NewUnstartedServer(NewHandler(1, "secret", node, echoFeeder{}, nil))
	server.EnableHTTP2, server.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	defer server.Close()
	config := &tls.Config{RootCAs: x509.NewCertPool(), NextProtos: []string{"h2", "http/1.1"}}

	_, err := NewClient("secret", config, nil).Remote(1, server.URL).Append(t.Context(), oneBatch())
	if !errors.Is(err, ErrNotDelivered) || node.batches > 0 {
		t.Fatalf("with an unknown authority: %v, and %d batches arrived", err, node.batches)
	}

	config.RootCAs.AddCert(server.Certificate())
	conn, err := NewClient("secret", config, nil).Remote(1, server.URL).OpenReplicationStream(t.Context(), FollowerHandshake{Broker: 2})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	var handshake FollowerHandshake
	if _, err := conn.Receive(&handshake, nil); err != nil || handshake.Broker != 2 {
		t.Errorf("got %+v, %v", handshake, err)
	}
}
