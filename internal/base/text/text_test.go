package text

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDecode(t *testing.T) {
	for _, saved := range []string{
		"é\nb\n", "\ufeffé\r\nb\r\n", "é\rb\r", "\xff\xfe\xe9\x00\r\x00\n\x00b\x00\n\x00", "\xfe\xff\x00\xe9\x00\n\x00b\x00\n",
	} {
		assert.Equal(t, "é\nb\n", Decode([]byte(saved)), "%q", saved)
	}
	assert.Equal(t, "# caf\ufffd\na", Decode([]byte("# caf\xe9\na")))
	assert.Empty(t, Decode(nil))
}

func TestSuggest(t *testing.T) {
	for word, want := range map[string]string{"deamonset": "daemonset", "STATIC": "static", "kube-node": "kube_node", "nne": "none", "no": "", "x": "", "dynamic": ""} {
		assert.Equal(t, want, Meant(word, "daemonset", "static", "none", "kube_node"), word)
	}
	assert.Equal(t, `; did you mean "web"?`, Suggest("wev", "db", "web"))
	assert.Empty(t, Suggest("other", "web"))
}
