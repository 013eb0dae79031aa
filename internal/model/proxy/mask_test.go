package proxy

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyWhatIsKnownToBeHarmlessIsShown(t *testing.T) {
	shown := func(document object) string {
		raw, err := json.Marshal(document)
		require.NoError(t, err)
		return MaskManifest(raw)
	}
	for _, words := range [][]string{
		{"--pass=hunter2"}, {"--db-pwd=a hunter2"}, {"--credentials", "hunter2"}, {"--key", "/etc/hunter2"}, {"-phunter2"}, {"hunter2"},
		{"env", "AWS_SECRET_KEY=hunter2"}, {"--master=https://ops:a/hunter2@api.example"}, {"HTTP_PROXY=ops:a/hunter2@gateway"},
		{"sh", "-c", `login --as "me /etc/hunter2" && echo hunter2 | X=hunter2 exec kube-proxy`},
	} {
		assert.NotContains(t, shown(object{"args": words}), "hunter2", words)
	}
	assert.NotContains(t, shown(object{"data": object{"start.sh": "export KEY=hunter2\npin: hunter2"}, "annotations": object{"example.com/pin": "hunter2"}}), "hunter2")

	image := "registry.example:5000/kube-proxy:v1.34.3@sha256:0123"
	harmless := []string{"/usr/local/bin/kube-proxy", "--config=/var/lib/kube-proxy/config.conf", "--hostname-override=$(NODE_NAME)", "-v", "4", "--master=https://api.example:6443"}
	text := shown(object{"image": image, "command": harmless, "args": []string{"sh", "-c", "exec kube-proxy --v=2 --pass=x >>/var/log/proxy.log 2>&1"}})
	for _, word := range append(harmless, image, "exec kube-proxy --v=2 --pass=*** >>/var/log/proxy.log 2>&1") {
		assert.Contains(t, text, word)
	}
}
