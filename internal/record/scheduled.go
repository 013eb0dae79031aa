package record

import "slices"

// Scheduled reports whether no operator has had a hand in the run.
func (r Run) Scheduled() bool {
	return len(r.Attempts) > 0 && !slices.ContainsFunc(r.Attempts, func(attempt Attempt) bool { return !attempt.Scheduled })
}

// Failures counts the attempts that failed.
func (r Run) Failures() (count int) {
	for _, attempt := range r.Attempts {
		if attempt.Outcome == Failed {
			count++
		}
	}
	return count
}

// Shares reports whether the run makes one of the changes.
func (r Run) Shares(marks []string) bool {
	return slices.ContainsFunc(marks, func(mark string) bool { return slices.Contains(r.Marks, mark) })
}

// UndoneBefore returns a run that made one of the changes and was rolled back, unless an operator has made it since.
func (r Record) UndoneBefore(marks []string) *Run {
	for _, mark := range marks {
		for i, run := range slices.Backward(r.Runs) {
			if !slices.Contains(run.Marks, mark) || run.Scheduled() && run.InEffect() {
				continue
			}
			if run.Outcome == RolledBack {
				return &r.Runs[i]
			}
			break
		}
	}
	return nil
}
