package main

import (
	"strings"
	"unicode"
)

// plain makes text safe to print. Without its control characters an escape sequence is only letters.
func plain(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			return -1
		}
		return r
	}, text)
}
