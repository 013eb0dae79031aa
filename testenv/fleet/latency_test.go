//go:build linux

package fleet

import (
	"bufio"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/reach/shell"
)

func TestRoundTripsCountOnlyWaitingForAnAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, far := net.Pipe()
		defer client.Close()
		server, start := delay(far, 50*time.Millisecond), time.Now()
		go func() {
			_, _ = io.Copy(server, server)
			_ = server.Close()
		}()
		for trip, writes := range []int{1, 3, 1} {
			for range writes {
				_, err := client.Write([]byte("x"))
				require.NoError(t, err)
			}
			_, err := io.ReadFull(client, make([]byte, writes))
			require.NoError(t, err)
			require.Equal(t, trip+1, roundTrips(server))
		}
		require.Equal(t, 300*time.Millisecond, time.Since(start))
		require.NoError(t, client.Close())
		time.Sleep(time.Second)
	})
}

func TestReadFrameUnquotes(t *testing.T) {
	for _, script := range []string{"", "'", "''a'\n'", `echo '\'' ) </dev/null; printf X%d`} {
		frame := string(shell.Frame(script, "M", false))
		input := bufio.NewReader(strings.NewReader(frame + frame))
		for range 2 {
			got, marker, err := readFrame(input)
			require.NoError(t, err)
			require.Equal(t, []string{script, "M"}, []string{got, marker})
		}
	}
}
