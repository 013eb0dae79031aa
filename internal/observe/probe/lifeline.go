package probe

import (
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
)

// Lifeline is one that makes its tries as the probe does, so that no application sees them. A machine that refuses the
// connection has answered too.
func Lifeline(landmarks []Try) hostscript.Lifeline {
	const takeArgument = "node_tries=\"$1\n\"\n"
	tryOnce := scripting.Script("probe", hostRequest{pace: brisk()}.vars(), takeArgument, code())
	answered := string(Connected + "|" + Refused)
	return hostscript.Lifeline{
		Client:    "(\n" + tryOnce + "\n) | grep -qwE '" + answered + "'\n",
		Landmarks: strings.Split(strings.TrimSpace(formatTries(landmarks)), "\n"),
	}
}
