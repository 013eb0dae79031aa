package machine

// lifeline is the process of hostscript.Lifeline.
type lifeline struct{ runs, fired bool }

// HasLifeline reports whether one runs.
func (m *Machine) HasLifeline() bool { return m.lifeline.runs }

func (m *Machine) releaseLifeline(out *output, s Script) {
	if m.lifeline.fired && s.vars["unless_fired"] != "" {
		out.line("fired")
		return
	}
	m.endLifeline(out)
}

func (m *Machine) endLifeline(out *output) {
	if m.lifeline.runs {
		out.line("changed")
	}
	m.lifeline = lifeline{}
}
