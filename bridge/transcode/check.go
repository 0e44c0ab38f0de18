package transcode

import "fmt"

// CheckJSON reports why the runtime could not take text, if it could not. The
// text must be one JSON value in valid UTF-8, with no lone surrogate escape, no
// member name twice in an object, and at most maxDepth nested arrays and objects.
func CheckJSON(text string, maxDepth int) error { return checkJSON([]byte(text), maxDepth) }

func checkJSON(text []byte, maxDepth int) error {
	r := newReader(text, strict)
	defer r.release()
	for {
		if err := r.skipToken(); err != nil {
			return err
		}
		switch depth := r.dec.StackDepth(); {
		case depth == 0:
			return r.end()
		case depth > maxDepth:
			return fmt.Errorf("JSON nested more than %d deep at byte %d", maxDepth, r.dec.InputOffset()-1)
		}
	}
}
