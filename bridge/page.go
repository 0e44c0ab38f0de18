package bridge

import (
	"cmp"
	"encoding/base64"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/copilotd/copilotd/bridge/fault"
	"github.com/copilotd/copilotd/bridge/internal/overflow"
)

func pageSize(asked int32) int { return min(cmp.Or(int(asked), 100), 1000) }

// page gathers one page of a list, within a count and a size in bytes.
type page[M proto.Message] struct {
	list  string
	size  int
	items []M
	bytes int
	last  string
	// next is set when an item did not fit.
	next string
}

// add takes an item, with the position after which the next page would begin. It reports whether the page had room.
func (p *page[M]) add(item M, position string) bool {
	if len(p.items) >= p.size || p.bytes >= overflow.Budget {
		p.next = encodeToken(p.list, p.last)
		return false
	}
	p.items, p.bytes, p.last = append(p.items, item), p.bytes+proto.Size(item), position
	return true
}

// A page token names its list, so that one from another list is refused instead of skipping items.
func encodeToken(list, position string) string {
	return base64.RawURLEncoding.EncodeToString([]byte(list + ":" + position))
}

func decodeToken(list, token string) (position string, err error) {
	if token == "" {
		return "", nil
	}
	text, err := base64.RawURLEncoding.DecodeString(token)
	position, ok := strings.CutPrefix(string(text), list+":")
	if err != nil || !ok {
		return "", errBadToken()
	}
	return position, nil
}

func decodeNumberToken(list, token string) (uint64, error) {
	position, err := decodeToken(list, token)
	if err != nil || token == "" {
		return 0, err
	}
	number, err := strconv.ParseUint(position, 10, 63)
	if err != nil {
		return 0, errBadToken()
	}
	return number, nil
}

func number(position uint64) string { return strconv.FormatUint(position, 10) }

func errBadToken() error {
	return fault.InvalidRequest.New("page_token: it is not a next_page_token of this list")
}
