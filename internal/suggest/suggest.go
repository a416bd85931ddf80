// Package suggest finds the names that a mistyped one may stand for.
package suggest

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

const (
	// longestWord bounds the work for a word that is no name at all.
	longestWord = 64
	mostShown   = 3
)

func distance(word, choice string) int {
	word = word[:min(len(word), longestWord)]
	return levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(choice))
}

// Nearest returns the choices in the order of their distance from word.
func Nearest(word string, choices []string) []string {
	return slices.SortedStableFunc(slices.Values(choices), func(a, b string) int {
		return cmp.Compare(distance(word, a), distance(word, b))
	})
}

// DidYouMean asks about the choices that are within two edits of word, or that contain it. It is "" if none is.
func DidYouMean(word string, choices []string) string {
	var near []string
	for _, choice := range Nearest(word, choices) {
		similar := distance(word, choice) <= min(2, len(word)/2) || (len(word) > 2 && strings.Contains(choice, word))
		if similar && len(near) < mostShown {
			near = append(near, strconv.Quote(choice))
		}
	}
	if len(near) == 0 {
		return ""
	}
	return fmt.Sprintf("did you mean %s?", strings.Join(near, " or "))
}
