package report

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/decide/rollout"
)

// order says in which order the nodes have their turns.
func order(schedule rollout.Schedule) []string {
	var leaders, canaries, workers, controlPlane []string
	for _, turn := range schedule.Turns {
		name := turn.Node.Node.DisplayName()
		switch {
		case turn.Node.Leads:
			leaders = append(leaders, name)
		case turn.Canary:
			canaries = append(canaries, name)
		case turn.Node.Node.ControlPlane:
			controlPlane = append(controlPlane, name)
		default:
			workers = append(workers, name)
		}
	}
	var parts []string
	if len(leaders) > 0 {
		parts = append(parts, "the servers, one at a time: "+Names(leaders))
	}
	if len(canaries) == 1 {
		parts = append(parts, "the canary "+canaries[0])
	}
	if len(canaries) > 1 {
		parts = append(parts, "a canary for each kernel, OS image and kind of proxy: "+namesWithin(canaries, 3*width))
	}
	if len(workers) > 0 {
		parts = append(parts, Names(workers)+widthOf(schedule, len(workers)))
	}
	if len(controlPlane) == 1 {
		parts = append(parts, "the control plane, "+controlPlane[0])
	}
	if len(controlPlane) > 1 {
		parts = append(parts, "the control plane, one at a time: "+Names(controlPlane))
	}
	if len(parts) == 0 {
		return nil
	}
	lines := []string{"First " + strings.Join(parts, "; then ") + "."}
	if len(schedule.Turns) == 1 {
		lines = []string{"Only " + schedule.Turns[0].Node.Node.DisplayName() + "."}
	}
	if len(schedule.Zones) > 0 {
		named := slices.DeleteFunc(slices.Clone(schedule.Zones), func(zone string) bool { return zone == "" })
		lines = append(lines, "One zone changes at a time: "+strings.Join(named, ", ")+".")
	}
	return lines
}

func widthOf(schedule rollout.Schedule, workers int) string {
	widest := 1
	for done, turn := range schedule.Turns {
		widest = max(widest, schedule.Width(done, turn))
	}
	switch {
	case workers == 1:
		return ""
	case widest == 1:
		return ", one at a time"
	}
	return fmt.Sprintf(", up to %d at once", min(widest, workers))
}

// duration says how long the nodes take.
func (t Ticket) duration() []string {
	if len(t.Schedule.Turns) == 0 {
		return nil
	}
	var text string
	switch {
	case t.Plan.Estimate < time.Minute:
		text = "Less than a minute"
	case t.Measured:
		text = "About " + roughly(t.Plan.Estimate) + ", going by this cluster's earlier runs"
	default:
		text = "About " + roughly(t.Plan.Estimate) + ", a guess until this cluster has had such a run"
	}
	if t.Schedule.Pause {
		text += ", and your pauses"
	}
	return []string{text + "."}
}

func roughly(duration time.Duration) string {
	minutes := int(duration.Round(time.Minute).Minutes())
	switch {
	case minutes < 60:
		return fmt.Sprintf("%d min", minutes)
	case minutes%60 == 0:
		return fmt.Sprintf("%d h", minutes/60)
	}
	return fmt.Sprintf("%d h %d min", minutes/60, minutes%60)
}
