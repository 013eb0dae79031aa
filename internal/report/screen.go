package report

import (
	"bytes"
	"fmt"
	"io"
	"sync"
)

// Screen is standard error. Goroutines may write to it at once, and on a terminal it keeps a footer below what they
// write. It never hides the cursor or changes a mode for longer than one write, so a killed process leaves no trace.
type Screen struct {
	out  io.Writer
	size func() (columns, rows int)

	mutex   sync.Mutex
	footer  []string
	drawn   int  // lines of the footer that show now
	midLine bool // a question awaits its answer
}

// NewScreen takes a nil size where out is no terminal, or one that cannot move its cursor.
func NewScreen(out io.Writer, size func() (columns, rows int)) *Screen {
	return &Screen{out: out, size: size}
}

func (s *Screen) Write(text []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if len(text) > 0 {
		s.midLine = text[len(text)-1] != '\n'
	}
	return len(text), s.draw(text)
}

func (s *Screen) setFooter(lines []string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.footer = lines
	_ = s.draw(nil) // a run goes on without its terminal
}

// draw makes one write, so that nothing flickers.
func (s *Screen) draw(text []byte) error {
	var frame bytes.Buffer
	if s.drawn > 0 {
		fmt.Fprintf(&frame, "\r\x1b[%dA\x1b[J", s.drawn)
	}
	frame.Write(text)
	s.drawn = 0
	if !s.midLine && len(s.footer) > 0 {
		// Wrapping is off, or a line of wide characters would spoil the count of lines to erase.
		frame.WriteString("\x1b[?7l")
		for _, line := range s.footer {
			frame.WriteString(line + "\n")
		}
		frame.WriteString("\x1b[?7h")
		s.drawn = len(s.footer)
	}
	_, err := frame.WriteTo(s.out)
	return err
}
