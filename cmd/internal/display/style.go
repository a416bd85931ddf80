package display

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/term"
)

const (
	red, green, cyan, faint = "31", "32", "36", "2"
	barWidth                = 20
)

var spinner = []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")

// style is what the stream can show.
type style struct {
	live  bool
	width func() int
}

func styleFor(out io.Writer) style {
	file, ok := out.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) {
		return style{}
	}
	// Some CI systems give jobs a terminal, and store every frame in the log.
	inCI := os.Getenv("CI") != "" && os.Getenv("CI") != "false"
	if inCI || os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" {
		return style{}
	}
	return style{live: true, width: func() int {
		if columns, _, err := term.GetSize(int(file.Fd())); err == nil && columns > 0 {
			return columns
		}
		return 80
	}}
}

func (s style) paint(colour, text string) string {
	if !s.live {
		return text
	}
	return "\x1b[" + colour + "m" + text + "\x1b[0m"
}

func (s style) ended(title string, took time.Duration, succeeded bool) string {
	mark := s.paint(green, "✓")
	if !succeeded {
		mark = s.paint(red, "✗")
	}
	return fmt.Sprintf(" %s %s %s\n", mark, title, s.paint(faint, "("+elapsed(took)+")"))
}

// runningLine never reaches the edge of the screen: a line that wrapped could not be erased.
func (s style) runningLine(running *step, took time.Duration) string {
	room := s.width() - len(" x ") - 1
	suffix := " " + elapsed(took)
	if running.detail != "" {
		filled := int(running.fraction * barWidth)
		suffix = " " + running.detail + " " + suffix
		bar := " " + strings.Repeat("█", filled) + strings.Repeat("░", barWidth-filled)
		if utf8.RuneCountInString(running.title+bar+suffix) <= room {
			suffix = bar + suffix
		}
	}
	suffix = clip(suffix, room)
	title := clip(running.title, room-utf8.RuneCountInString(suffix))
	frame := string(spinner[int(took/frameInterval)%len(spinner)])
	return fmt.Sprintf(" %s %s%s\n", s.paint(cyan, frame), title, s.paint(faint, suffix))
}

func clip(text string, room int) string {
	runes := []rune(text)
	return string(runes[:max(min(len(runes), room), 0)])
}

func elapsed(d time.Duration) string {
	if d < time.Minute {
		return fmt.Sprintf("%.1fs", d.Seconds())
	}
	return d.Round(time.Second).String()
}

// PrintError prints the error that ends a command.
func PrintError(out io.Writer, err error) {
	_, _ = fmt.Fprintln(out, styleFor(out).paint(red, "ERROR:"), err) // There is nowhere left to report to.
}
