package ways

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Losses is what the operator accepts to lose, by --allow broken-services. The zero value accepts nothing.
type Losses struct {
	All   bool     // the bare form
	Named []string // each a Service's namespace/name, or a Kind
}

// Accepts reports whether the operator accepts the loss of a kind of way into a Service.
func (l Losses) Accepts(service string, kind Kind) bool {
	if l.All || slices.Contains(l.Named, service) || slices.Contains(l.Named, string(kind)) {
		return true
	}
	// Whoever gives up NodePorts means those on every address.
	return kind.IsNodePort() && slices.Contains(l.Named, string(NodePort))
}

// CheckLoss fails unless the word could be one of Losses.Named.
func CheckLoss(word string) error {
	namespace, name, _ := strings.Cut(word, "/")
	isService := len(validation.IsDNS1123Label(namespace)) == 0 && len(validation.IsDNS1123Label(name)) == 0
	if isService || slices.Contains(Kinds(), Kind(word)) {
		return nil
	}
	var kinds []string
	for _, kind := range Kinds() {
		kinds = append(kinds, string(kind))
	}
	return fmt.Errorf("%q is neither a Service, such as shop/cart, nor a kind of way: %s", word, strings.Join(kinds, ", "))
}
