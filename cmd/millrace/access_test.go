package main_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

func newCredentials(t *testing.T) *testbed.Credentials {
	t.Helper()
	credentials, err := testbed.NewCredentials(t.Context(), t.TempDir())
	must(t, err)
	return credentials
}

// outputOf runs millrace until it exits, and returns its combined output. It
// ignores the exit status.
func outputOf(t *testing.T, args ...string) string {
	t.Helper()
	output, _ := exec.CommandContext(within(t, testTimeout), millraceBinary(t), args...).CombinedOutput()
	return strings.TrimSpace(string(output))
}

// requestOnce makes a request on a new connection. headers alternates between
// names and values. The reply is returned as "PROTOCOL STATUS BODY".
func requestOnce(t *testing.T, b *testbed.Broker, method, path string, headers ...string) (reply string, state *tls.ConnectionState) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, b.URL+path, nil)
	must(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	once := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: b.Credentials.Pool}, ForceAttemptHTTP2: true, DisableKeepAlives: true}
	response, err := once.RoundTrip(request)
	must(t, err)
	body, err := io.ReadAll(response.Body)
	must(t, err)
	must(t, response.Body.Close())
	return fmt.Sprintf("%s %d %s", response.Proto, response.StatusCode, body), response.TLS
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("%q lacks %q", got, want)
	}
}

func TestSIGHUPRereadsTokensAndCertificateUnlessTheyAreBad(t *testing.T) {
	manual.SkipIfShort(t, "takes several seconds")
	s, ctx := newCredentials(t), within(t, testTimeout)
	b := startCluster(t, testbed.Options{Brokers: 1, Credentials: s}).Broker(1)
	second := outputOf(t, "token", "create", "--tokens", s.Tokens, "--name", "second", "--allow", "read:*")
	status := func(token string) (string, string) {
		reply, state := requestOnce(t, b, http.MethodGet, "/v1/topics", "Authorization", "Bearer "+token, "Host", "any.example")
		return reply, state.PeerCertificates[0].SerialNumber.String()
	}
	reply, oldSerial := status(second)
	wantText(t, reply, "HTTP/2.0 401")

	outputOf(t, "token", "revoke", "--tokens", s.Tokens, "--name", "testbed")
	must(t, s.RenewCertificate())
	must(t, b.Signal(syscall.SIGHUP))
	awaitOutput(ctx, t, b.Process, `(?s)reread the tokens" count=1.*reread the certificate`)
	reply, newSerial := status(s.Token)
	wantText(t, reply, " 401 ")

	must(t, os.WriteFile(s.Tokens, []byte("{\n\"version\": 1,"), 0o600))
	must(t, os.WriteFile(s.Key, nil, 0o600))
	must(t, b.Signal(syscall.SIGHUP))
	awaitOutput(ctx, t, b.Process, `(?s)keeping the old tokens.*line 2.*keeping the old certificate.*key.pem`)
	reply, serial := status(second)
	wantText(t, reply, " 200 ")
	if serial != newSerial || serial == oldSerial {
		t.Errorf("the certificates were %s, %s and %s", oldSerial, newSerial, serial)
	}

	must(t, b.Stop(ctx))
	must(t, b.Start())
	if b.Wait(ctx) == nil {
		t.Error("a broker started on a bad file of tokens")
	}
	wantText(t, b.Log(), "millrace: --tokens takes a file")
}

func TestDevAndTheCommandsSpeakTLS(t *testing.T) {
	s := newCredentials(t)
	dev := background(t, append([]string{"dev", "--listen", "127.0.0.1:0", "--data", t.TempDir()}, s.ServeFlags()...)...)
	url := awaitOutput(within(t, testTimeout), t, dev, `cluster ready" urls=(https[^,]+)`)
	_, err := connectWith(t, s.ClientConfig(url)).CreateTopic(t.Context(), "t", openapi.TopicSettings{})
	must(t, err)
	wantText(t, outputOf(t, "produce", "t", s.Tokens, "--url", url, "--tls-ca", s.CA, "--token", s.Token+"\r\n", "--json"), "1")
	wantText(t, outputOf(t, "consume", "t", "--url", url, "--tls-ca", s.CA, "--token", s.Token), `"version":1`)
	wantText(t, outputOf(t, "topic", "list", "--url", url, "--tls-ca", s.CA), "needs a token")
	wantText(t, outputOf(t, "produce", "t", s.Tokens, "--url", url), "unknown authority")
	wantText(t, outputOf(t, "topic", "list", "--url", strings.Replace(url, "https", "http", 1)), "needs an https URL")
	if output := outputOf(t, "ready", "--url", url, "--tls-ca", s.CA); output != "" {
		t.Error(output)
	}
}

func TestABrokerWarnsOfACertificateThatOthersWillRefuse(t *testing.T) {
	s := newCredentials(t)
	s.CA = newCredentials(t).CA
	dev := background(t, append([]string{"dev", "--brokers", "1", "--listen", "127.0.0.1:0", "--data", t.TempDir()}, s.ServeFlags()...)...)
	awaitOutput(within(t, testTimeout), t, dev, "other brokers will refuse this one's certificate.*unknown authority")
}

// protectEtcd turns on authentication in the cluster's etcd, with a user "broker"
// who may access only the cluster's keys. It returns the cluster's peer secret.
func protectEtcd(t *testing.T, c *testbed.Cluster, password string) (peerSecret string) {
	s, ctx := c.Broker(1).Credentials, within(t, testTimeout)
	config, err := transport.TLSInfo{TrustedCAFile: s.CA, CertFile: s.Cert, KeyFile: s.Key}.ClientConfig()
	must(t, err)
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{c.EtcdURL}, TLS: config, Logger: zap.NewNop()})
	must(t, err)
	defer func() { must(t, etcd.Close()) }()
	stored, err := etcd.Get(ctx, "/millrace/cluster")
	must(t, err)
	var cluster struct {
		PeerSecret string `json:"peer_secret"`
	}
	must(t, json.Unmarshal(stored.Kvs[0].Value, &cluster))

	enableEtcdAuth(t, etcd, password)
	return cluster.PeerSecret
}

func TestEtcdTakesTLSAndAUserAndNoSecretIsEverShown(t *testing.T) {
	const password, wrong = "etcd-password-4711", "millrace_token_WRONG4711"
	s, ctx := newCredentials(t), within(t, testTimeout)
	c := startCluster(t, testbed.Options{Brokers: 2, Credentials: s, Flags: []string{
		"--log-level", "debug", "--etcd-user", "broker", "--etcd-password", password, "--default-replicas", "2",
	}})
	peerSecret, b := protectEtcd(t, c, password), c.Broker(1)
	for _, b := range c.Brokers {
		b.Kill()
		must(t, b.Start())
	}
	must(t, c.AwaitInSync(ctx))
	c.Etcd.Kill() // a restart invalidates the brokers' etcd auth tokens
	must(t, c.Etcd.Start())
	must(t, c.AwaitInSync(ctx))
	api := connectWith(t, s.ClientConfig(b.URL))
	must(t, testbed.PollUntilOK(ctx, func() error {
		if _, err := api.CreateTopic(ctx, "t", openapi.TopicSettings{}); !apierr.Is(err, apierr.TopicExists) {
			return err
		}
		return nil
	}))
	_, err := api.ProduceValues(ctx, "t", []byte("1"), client.ValuesOptions{})
	must(t, err)

	var shown []string
	see := func(text, want string) {
		t.Helper()
		wantText(t, text, want)
		shown = append(shown, text)
	}
	for _, r := range []struct{ method, path, header, value, want string }{
		{"GET", "/v1/topics", "Authorization", "Bearer " + wrong, " 401 "},
		{"GET", "/v1/topics", "Authorization", s.Token, " 401 "},
		{"GET", "/v1/topics/t/records?format=sse&access_token=" + s.Token, "Accept", "*/*", " 403 "},
		{"GET", "/v1/topics/t/records?access_token=" + s.Token + ";", "Accept", "*/*", " 401 "},
		{"GET", "/v1/topics?access_token=" + wrong, "Authorization", "Bearer " + s.Token, " 400 "},
		{"POST", "/internal/v1/read", "Millrace-Peer-Secret", wrong, " 401 "},
		{"POST", "/internal/v1/read", "Authorization", "Bearer " + s.Token, " 401 "},
		{"POST", "/internal/v1/read", "Millrace-Peer-Secret", peerSecret, " 404 "},
	} {
		reply, _ := requestOnce(t, b, r.method, r.path, r.header, r.value)
		see(reply, r.want)
	}
	host, data := strings.TrimPrefix(b.URL, "https://"), filepath.Join(t.TempDir(), "data")
	for _, run := range [][2]string{
		{"topic list --tls-ca " + s.CA + " --url https://u:" + s.Token + "@" + host, "PARTITIONS"},
		{"topic list --url https://u:" + s.Token + "@" + host, "unknown authority"},
		{"topic list --url http://u:" + s.Token + "@" + host, "https URL"},
		{"topic list --url https://" + s.Token + "@" + host, "not a broker URL"},
		{"topic list --url u:" + s.Token + "@" + host, "not a broker URL"},
		{"topic list --url " + b.URL + "?access_token=" + s.Token, "not a broker URL"},
		{"token revoke --tokens " + s.Tokens + " --name " + s.Token, "secret, where its name belongs"},
		{"serve --etcd https://broker:" + password + "@" + host, "no credentials"},
		{"serve --advertise //u:" + password + "@" + host, "no credentials"},
		{fmt.Sprintf("serve --listen 127.0.0.1:0 --log-level debug --data %s --etcd %s --etcd-ca %s --etcd-cert %s --etcd-key %s --etcd-user broker --etcd-password %s",
			data, c.EtcdURL, s.CA, s.Cert, s.Key, wrong), `etcd refuses the user "broker"`},
	} {
		see(outputOf(t, strings.Fields(run[0])...), run[1])
	}

	for _, b := range c.Brokers {
		must(t, b.Signal(syscall.SIGHUP))
		awaitOutput(ctx, t, b.Process, "reread the certificate")
		must(t, b.Stop(ctx))
		shown = append(shown, b.Log())
	}
	for line := range strings.Lines(strings.Join(shown, "\n")) {
		for _, secret := range []string{s.Token, wrong, password, peerSecret} {
			if strings.Contains(line, secret) {
				t.Errorf("%q shows the secret %q", line, secret)
			}
		}
	}
}
