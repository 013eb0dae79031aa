package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/act/executor"
	"github.com/kpmigrate/kpmigrate/internal/base/display"
)

const (
	// clusterName stands in the host column for steps on shared objects.
	clusterName = "(cluster)"

	frameEvery    = 100 * time.Millisecond
	remindEvery   = 10 * time.Second
	shownInFlight = 8
)

// Work is what a Progress counts. Without steps there is no bar.
type Work struct {
	Hosts, Steps int
	// Quiet work leaves no line behind when it ends.
	Quiet bool
}

// Progress shows work while it goes on. A terminal gets a bar and the hosts in flight, above which each finished host
// leaves a line. A pipe gets a line for each step that ends, and a reminder of those that take long.
type Progress struct {
	printer Printer
	screen  *Screen
	began   time.Time
	stop    chan struct{}
	stopped sync.WaitGroup

	mutex     sync.Mutex
	work      Work
	inFlight  map[string]*flight
	tallies   map[string]executor.Tally
	ended     []time.Duration // when each step did
	hostsDone int
}

// flight is a step under way.
type flight struct {
	host, text string
	since      time.Time
	reminders  int
}

// StartProgress shows progress until Close.
func StartProgress(screen *Screen, colour bool, work Work) *Progress {
	p := &Progress{
		printer: Printer{Out: screen, Colour: colour}, screen: screen, began: time.Now(), stop: make(chan struct{}),
		work: work, inFlight: map[string]*flight{}, tallies: map[string]executor.Tally{},
	}
	every, update := time.Second, p.remind
	if p.live() {
		every, update = frameEvery, func() { screen.setFooter(p.footer()) }
	}
	p.stopped.Go(func() {
		ticker := time.NewTicker(every)
		defer ticker.Stop()
		for {
			select {
			case <-p.stop:
				return
			case <-ticker.C:
				p.mutex.Lock()
				update()
				p.mutex.Unlock()
			}
		}
	})
	return p
}

// Close takes the bar off the screen.
func (p *Progress) Close() {
	close(p.stop)
	p.stopped.Wait()
	p.screen.setFooter(nil)
}

func (p *Progress) live() bool { return p.screen.size != nil }

// Event takes note of one moment of the work.
func (p *Progress) Event(event executor.Event) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	host, text := cmp.Or(event.Host, clusterName), event.Text
	if event.Undoing {
		text = "undo: " + text
	}
	tally := p.tallies[host]
	switch event.Kind {
	case executor.Begin:
		p.work.Hosts = event.Total
		return
	case executor.Started:
		p.inFlight[host] = &flight{host: host, text: text, since: time.Now()}
		return
	case executor.Notice:
		p.log(plain, event.Kind, host, text)
		return
	case executor.HostDone:
		delete(p.inFlight, host)
		p.hostsDone++
		if p.live() && !p.work.Quiet && tally.Failed == 0 {
			p.log(green, event.Kind, host, count(tally.Changed, "change"))
		}
		return
	case executor.Changed:
		tally.Changed++
	case executor.Failed:
		tally.Failed++
	}
	p.tallies[host] = tally
	delete(p.inFlight, host)
	if !event.Undoing {
		p.ended = append(p.ended, time.Since(p.began))
	}
	routine := event.Kind == executor.OK || event.Kind == executor.Changed && event.Host != "" && !event.Undoing
	if p.work.Quiet || p.live() && routine {
		return
	}
	if event.Took >= time.Second {
		text += fmt.Sprintf(" (%.1fs)", event.Took.Seconds())
	}
	p.log(styleOfStep(event.Kind), event.Kind, host, text)
}

func styleOfStep(ending executor.EventKind) style {
	switch ending {
	case executor.OK:
		return dim
	case executor.Changed:
		return yellow
	case executor.Failed:
		return red
	}
	return plain
}

// log keeps to one line in a pipe, where programs read it.
func (p *Progress) log(s style, kind executor.EventKind, host, text string) {
	start := fmt.Sprintf("%s %-7s ", time.Now().Format(time.TimeOnly), kind)
	text = display.OneLine(host + ": " + text)
	if p.live() {
		p.printer.wrapped(s, start, strings.Repeat(" ", len(start)), text)
	} else {
		p.printer.line(s, "%s%s", start, text)
	}
}

// flights lists the steps under way, the oldest first.
func (p *Progress) flights() []*flight {
	return slices.SortedFunc(maps.Values(p.inFlight), func(a, b *flight) int {
		return cmp.Or(a.since.Compare(b.since), cmp.Compare(a.host, b.host))
	})
}

func (p *Progress) remind() {
	const waiting executor.EventKind = "waiting"
	due := slices.DeleteFunc(p.flights(), func(f *flight) bool { return int(time.Since(f.since)/remindEvery) == f.reminders })
	for i, f := range due {
		f.reminders = int(time.Since(f.since) / remindEvery)
		if i < shownInFlight {
			p.log(dim, waiting, f.host, fmt.Sprintf("%s (%s so far)", f.text, time.Duration(f.reminders)*remindEvery))
		}
	}
	if len(due) > shownInFlight {
		p.log(dim, waiting, clusterName, count(len(due)-shownInFlight, "more host"))
	}
}

func (p *Progress) footer() []string {
	const barWidth = 24
	columns, rows := p.screen.size()
	filled := min(barWidth, barWidth*len(p.ended)/max(1, p.work.Steps))
	bar := fmt.Sprintf("[%s%s] %d/%d hosts, %s", strings.Repeat("#", filled), strings.Repeat("-", barWidth-filled),
		p.hostsDone, p.work.Hosts, time.Since(p.began).Truncate(time.Second))
	if left, known := p.timeLeft(); known {
		bar += fmt.Sprintf(", about %s left", left)
	}
	var lines []string
	if p.work.Steps > 0 {
		lines = append(lines, p.printer.paint(bold, clip(bar, columns-1)))
	}

	flights := p.flights()
	shown := flights[:max(0, min(len(flights), shownInFlight, rows-3))]
	longest := 0
	for _, f := range shown {
		longest = max(longest, min(len(f.host), columns/3))
	}
	for _, f := range shown {
		age := time.Since(f.since).Truncate(time.Second)
		line := fmt.Sprintf("  %-*s %5s  %s", longest, clip(display.OneLine(f.host), longest), age, display.OneLine(f.text))
		lines = append(lines, p.printer.paint(yellow.when(age >= remindEvery), clip(line, columns-1)))
	}
	if hidden := len(flights) - len(shown); hidden > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more", hidden))
	}
	return lines
}

// timeLeft goes by the pace of the later half of the steps so far, because the window widens as a run goes on. Steps
// differ too much for a guess before one host has been through them all.
func (p *Progress) timeLeft() (left time.Duration, known bool) {
	done := len(p.ended)
	if p.hostsDone == 0 || done == 0 || done >= p.work.Steps {
		return 0, false
	}
	skipped, from := 0, time.Duration(0)
	if p.hostsDone >= 4 {
		skipped = done / 2
		from = p.ended[max(0, skipped-1)]
	}
	pace := (time.Since(p.began) - from) / time.Duration(done-skipped)
	return max(time.Second, (pace * time.Duration(p.work.Steps-done)).Round(time.Second)), true
}
