package operator

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
)

var (
	errEndOfInput  = errors.New("the input has ended")
	errInterrupted = errors.New("interrupted")
)

// linesAhead is more than a person types ahead. Beyond it the reader waits.
const linesAhead = 4096

// keyboard is the user's lines and Ctrl-C.
type keyboard struct {
	// person says that the input is a terminal, and not a script.
	person     bool
	interrupts <-chan os.Signal
	lines      chan string
	// ended is set before lines is closed.
	ended error
}

// newKeyboard reads for as long as the process lives, since a read of standard input cannot be cancelled.
func newKeyboard(in io.Reader, interrupts <-chan os.Signal) *keyboard {
	k := &keyboard{person: isTerminal(in), interrupts: interrupts, lines: make(chan string, linesAhead), ended: errEndOfInput}
	go func() {
		defer close(k.lines)
		for reader := bufio.NewReader(in); ; {
			line, err := reader.ReadString('\n')
			if err != nil && !errors.Is(err, io.EOF) {
				k.ended = fmt.Errorf("read the input: %w", err)
				return
			}
			// A script's last line may lack its end. A person who ends the input has not entered the line.
			if err == nil || line != "" && !k.person {
				k.lines <- strings.TrimRight(line, "\r\n")
			}
			if err != nil {
				return
			}
		}
	}()
	return k
}

func (k *keyboard) read(ctx context.Context) (string, error) {
	select {
	case line, ok := <-k.lines:
		if !ok {
			return "", k.ended
		}
		return line, nil
	case <-k.interrupts:
		return "", errInterrupted
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// discardTypedAhead reports whether there was anything. A script's lines are all ahead, and stay.
func (k *keyboard) discardTypedAhead() (dropped bool) {
	for k.person && len(k.lines) > 0 {
		<-k.lines
		dropped = true
	}
	return dropped
}
