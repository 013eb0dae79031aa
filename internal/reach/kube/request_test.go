package kube

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// answers is a server that is ready, and gives each other request the next answer, or the last.
type answers struct {
	list  []error
	asked int
}

func (a *answers) RoundTrip(request *http.Request) (*http.Response, error) {
	var err error
	if request.URL.Path != "/readyz" {
		err = a.list[min(a.asked, len(a.list)-1)]
		a.asked++
	}
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader("{}"))}
	failure, answered := errors.AsType[*apierrors.StatusError](err)
	if err != nil && !answered {
		return nil, err
	}
	if answered {
		response.StatusCode = int(failure.ErrStatus.Code)
		response.Body = io.NopCloser(strings.NewReader(string(Encode(failure.ErrStatus).With("Status", "kind").With("v1", "apiVersion"))))
	}
	if apierrors.IsTooManyRequests(err) {
		response.Header.Set("Retry-After", "8")
	}
	return response, nil
}

func newClient(t *testing.T, config *rest.Config) Client {
	client, err := NewClient(config, time.Minute, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	return client
}

func TestOnlyAnOutageIsWaitedOut(t *testing.T) {
	busy := apierrors.NewTooManyRequests("too many requests", 8)
	for name, test := range map[string]struct {
		answers []error
		asked   int
		says    string
		waited  time.Duration
	}{
		"a restart":              {answers: []error{syscall.ECONNREFUSED, apierrors.NewServiceUnavailable("starting"), nil}, asked: 3},
		"a new leader of etcd":   {answers: []error{apierrors.NewInternalError(errors.New("etcdserver: leader changed")), nil}, asked: 2},
		"a server that is busy":  {answers: []error{busy, busy, nil}, asked: 3, waited: 16 * time.Second},
		"a webhook that is down": {answers: []error{apierrors.NewInternalError(errors.New("failed calling webhook"))}, asked: 2, says: "failed calling webhook"},
		"a refused credential":   {answers: []error{apierrors.NewUnauthorized("Unauthorized")}, asked: 1, says: "Unauthorized"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, start := &answers{list: test.answers}, time.Now()
				err := newClient(t, &rest.Config{Host: "https://api.test", Transport: server}).Patch(t.Context(), Node("w1"), Object("{}"))
				if test.says == "" {
					assert.NoError(t, err)
				} else {
					assert.ErrorContains(t, err, test.says)
					assert.NotErrorIs(t, err, ErrUnavailable)
				}
				assert.Equal(t, test.asked, server.asked)
				assert.Equal(t, test.waited, time.Since(start).Truncate(time.Second))
			})
		})
	}
}

func TestAnOutageThatLastsNamesItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := newClient(t, &rest.Config{Host: "https://api.test", Transport: &answers{list: []error{syscall.ECONNREFUSED}}}).Version(t.Context())
		assert.ErrorIs(t, err, ErrUnavailable)
		assert.ErrorIs(t, err, syscall.ECONNREFUSED)
	})
}

func TestTheGuardRunsBeforeEachRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, lost := &answers{list: []error{apierrors.NewTooManyRequests("too many requests", 8), nil}}, errors.New("the lock is lost")
		client := newClient(t, &rest.Config{Host: "https://api.test", Transport: server}).Guarded(func(context.Context) error {
			if server.asked > 0 {
				return lost
			}
			return nil
		})
		assert.ErrorIs(t, client.Patch(t.Context(), Node("w1"), Object("{}")), lost)
		assert.Equal(t, 1, server.asked)
	})
}

func TestAFaultOfTheKubeconfigIsNamedAtOnce(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	_, err := newClient(t, &rest.Config{Host: server.URL}).Version(t.Context())
	assert.ErrorContains(t, err, "x509")
	assert.NotErrorIs(t, err, ErrUnavailable)

	log := filepath.Join(t.TempDir(), "log")
	_, err = newClient(t, &rest.Config{Host: server.URL, ExecProvider: &clientcmdapi.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
		Command: "sh", Args: []string{"-c", `echo ran >>"$0"; exit 3`, log},
	}}).Version(t.Context())
	assert.ErrorContains(t, err, "getting credentials: exec: executable sh failed with exit code 3")
	assert.NotErrorIs(t, err, ErrUnavailable)
	ran, err := os.ReadFile(log)
	require.NoError(t, err)
	assert.Equal(t, "ran\n", string(ran))
}
