package peer

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"syscall"
	"time"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	pathPrefix   = "/internal/v1/"
	secretHeader = "Millrace-Peer-Secret"
	// brokerHeader holds the id of the broker that a call is meant for. A different broker that
	// has since taken over the address rejects the call.
	brokerHeader = "Millrace-Broker"

	dialTimeout, tlsHandshakeTimeout = time.Second, 5 * time.Second
)

// ErrNotDelivered is in the chain of an error from a call that the other
// broker certainly did not act on.
var ErrNotDelivered = errors.New("the call was not delivered")

// ErrRefused is in the chain of an error from a call whose connection was refused, as it is when no
// process listens on the port. The chain then also holds ErrNotDelivered.
var ErrRefused = errors.New("the port refuses connections")

// Client calls the other brokers of one cluster.
type Client struct {
	secret    string
	transport *http.Transport
}

// NewClient returns a Client that sends the cluster's peer secret with every call. tlsConfig and
// dial may be nil.
func NewClient(secret string, tlsConfig *tls.Config, dial func(ctx context.Context, network, address string) (net.Conn, error)) *Client {
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	// A replication stream is an upgraded connection, which only HTTP/1.1 supports.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	if tlsConfig = tlsConfig.Clone(); tlsConfig != nil {
		tlsConfig.NextProtos = nil
	}
	return &Client{secret: secret, transport: &http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, dialTimeout)
			defer cancel()
			return dial(ctx, network, address)
		},
		Protocols:           &protocols,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: tlsHandshakeTimeout,
		MaxIdleConnsPerHost: 128,
		IdleConnTimeout:     20 * time.Second,
		DisableCompression:  true,
		WriteBufferSize:     streamBufferBytes, // A forwarded produce then usually takes one system call.
	}}
}

// Close closes the idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Remote returns a handle for calling the broker that has the given id and base URL.
func (c *Client) Remote(id int, url string) Remote { return Remote{c, id, url} }

// send posts body to the named route, and returns the response's body if it has wantStatus.
func (r Remote) send(ctx context.Context, name string, body io.Reader, header http.Header, wantStatus int) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.url+pathPrefix+name, body)
	if err != nil {
		return nil, r.errUndelivered(err)
	}
	request.Header = header
	header.Set(secretHeader, r.client.secret)
	header.Set(brokerHeader, strconv.Itoa(r.id))
	reply, err := r.client.transport.RoundTrip(request)
	_, untrustedCert := errors.AsType[*tls.CertificateVerificationError](err)
	netErr, ok := errors.AsType[*net.OpError](err)
	switch dialFailed := ok && netErr.Op == "dial"; {
	case dialFailed && errors.Is(err, syscall.ECONNREFUSED):
		return nil, errors.Join(r.errUndelivered(err), ErrRefused)
	case dialFailed, untrustedCert:
		return nil, r.errUndelivered(err)
	case err != nil:
		return nil, r.errUnreachable(err)
	}
	if reply.StatusCode != wantStatus {
		text, _ := io.ReadAll(io.LimitReader(reply.Body, 256))
		return nil, r.errUnreachable(errors.Join(fmt.Errorf("%s %s", reply.Status, bytes.TrimSpace(text)), reply.Body.Close()))
	}
	return reply.Body, nil
}

func (r Remote) errUnreachable(cause error) error {
	return apierr.New(apierr.LeaderUnavailable, "broker %d is not answering: %v", r.id, cause)
}

// errUndelivered is like errUnreachable, for a call that certainly never arrived.
func (r Remote) errUndelivered(cause error) error {
	return errors.Join(r.errUnreachable(cause), ErrNotDelivered)
}
