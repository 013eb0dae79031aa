package machine

import (
	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
)

func (m *Machine) traces(out *output) {
	if m.Dirs()[hostscript.Home] != "" {
		out.line("trace", hostscript.Home)
	}
	if m.fence != (fence{}) {
		out.line("trace", "/run/kpmigrate")
	}
}

func (m *Machine) purge() {
	m.RemoveAll(hostscript.Home)
	m.fence = fence{}
}
