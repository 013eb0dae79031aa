package goal

import "github.com/kpmigrate/kpmigrate/internal/model/request"

// MayStartProxy reports whether a proxy starts on a host that has a shell: the new one, or the old one if a removal
// cuts us off.
func (c Change) MayStartProxy() bool { return c.HandsOver() || c.needsLifeline() }

// needsLifeline holds for a first removal over a pod, whose way through the API may depend on Services.
func (c Change) needsLifeline() bool {
	viaPod := c.Node.Host.Login.Pod && !c.Node.APIOnly()
	first := c.Swaps && c.Removes() && !c.CameBack()
	return viaPod && first && c.Options.Replacement != request.ReplacementNone
}
