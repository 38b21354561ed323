package view

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// colour is the parameter of an escape sequence.
type colour string

const (
	plain  colour = ""
	bold   colour = "1"
	faint  colour = "2"
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
	cyan   colour = "36"
)

// Style is how text is laid out.
type Style struct {
	Colour bool
	// Width is where sentences wrap, or 0 for nowhere.
	Width int
}

// cell keeps text apart from its colour, which takes no room.
type cell struct {
	text   string
	colour colour
}

func (s Style) paint(c cell) string {
	if !s.Colour || c.colour == plain || c.text == "" {
		return Printable(c.text)
	}
	return "\x1b[" + string(c.colour) + "m" + Printable(c.text) + "\x1b[0m"
}

// Printable makes text from the cluster safe for a terminal: a pod's last words can hold any byte.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// table aligns rows under a heading, and leaves out a column that no row fills.
func (s Style) table(heading []string, rows [][]cell) (head string, lines []string) {
	titles := make([]cell, len(heading))
	widths := make([]int, len(heading))
	for i, title := range heading {
		titles[i] = cell{title, faint}
		for _, row := range rows {
			if row[i].text != "" {
				widths[i] = max(widths[i], len(title), utf8.RuneCountInString(row[i].text))
			}
		}
	}
	for _, row := range slices.Concat([][]cell{titles}, rows) {
		var line strings.Builder
		for i, c := range row {
			if widths[i] > 0 {
				line.WriteString(s.paint(c) + strings.Repeat(" ", widths[i]-utf8.RuneCountInString(c.text)+2))
			}
		}
		lines = append(lines, strings.TrimRight(line.String(), " "))
	}
	return lines[0], lines[1:]
}

const labelWidth = 12

// field is a label and a sentence that wraps beside it.
func (s Style) field(label, sentence cell) string {
	var lines []string
	for i, line := range wrap(sentence.text, s.Width-labelWidth) {
		if i > 0 {
			label = cell{}
		}
		lines = append(lines, s.labelled(label, s.paint(cell{line, sentence.colour})))
	}
	return strings.Join(lines, "")
}

func (s Style) labelled(label cell, painted string) string {
	return s.paint(label) + strings.Repeat(" ", labelWidth-len(label.text)) + painted + "\n"
}

func wrap(text string, width int) []string {
	if width <= 0 {
		return []string{text}
	}
	lines := []string{""}
	for word := range strings.FieldsSeq(text) {
		switch last := &lines[len(lines)-1]; {
		case *last == "":
			*last = word
		case utf8.RuneCountInString(*last+" "+word) <= width:
			*last += " " + word
		default:
			lines = append(lines, word)
		}
	}
	return lines
}

// Bytes writes a size in the units of Kubernetes.
func Bytes(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%dB", n)
	}
	size, units := float64(n)/1024, "KMGTPE"
	for ; size >= 1023.5; units = units[1:] {
		size /= 1024
	}
	if size < 9.95 {
		return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + units[:1] + "i"
	}
	return fmt.Sprintf("%.0f%si", size, units[:1])
}
