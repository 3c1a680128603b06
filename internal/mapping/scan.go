package mapping

import "unsafe"

// lowerCaseBit, set in an ASCII letter, makes it lower case.
const lowerCaseBit = 0x20

func isDigit(c byte) bool  { return c-'0' <= 9 }
func isLetter(c byte) bool { return (c|lowerCaseBit)-'a' < 26 }
func isSpace(c byte) bool  { return c == ' ' || c-'\t' <= '\r'-'\t' }

// trimSpace drops the white space that Postgres allows around a value.
func trimSpace(text []byte) []byte {
	for len(text) > 0 && isSpace(text[0]) {
		text = text[1:]
	}
	for len(text) > 0 && isSpace(text[len(text)-1]) {
		text = text[:len(text)-1]
	}
	return text
}

func cutSign(text []byte) (rest []byte, negative bool) {
	if len(text) > 0 && (text[0] == '-' || text[0] == '+') {
		return text[1:], text[0] == '-'
	}
	return text, false
}

func cutDigits(text []byte) (digits, rest []byte) {
	end := 0
	for end < len(text) && isDigit(text[end]) {
		end++
	}
	return text[:end], text[end:]
}

// digitsValue reads digits that are known to be few enough.
func digitsValue(digits []byte) int64 {
	var n int64
	for _, c := range digits {
		n = n*10 + int64(c-'0')
	}
	return n
}

// isWord reports whether text is the lower-case word, in any case.
func isWord(text []byte, word string) bool { return len(text) == len(word) && abbreviates(text, word) }

// abbreviates reports whether the lower-case word starts with text, in any case.
func abbreviates(text []byte, word string) bool {
	if len(text) > len(word) {
		return false
	}
	for i, c := range text {
		if c|lowerCaseBit != word[i] {
			return false
		}
	}
	return true
}

// borrow views bytes as a string, for a call that does not keep it.
func borrow(text []byte) string {
	return unsafe.String(unsafe.SliceData(text), len(text))
}
