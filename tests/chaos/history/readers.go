package history

import "fmt"

func (c *checker) checkReaders() {
	for _, session := range c.Sessions {
		for i := 1; i < len(session.Stored); i++ {
			if before, after := session.Stored[i-1].Sequence, session.Stored[i].Sequence; after <= before {
				c.report(SameEntries, session.ID, "the store lists entry %d after %d", after, before)
			}
		}
		for i, seen := range session.Readers {
			if difference := session.compare(seen); difference != "" {
				c.report(SameEntries, session.ID, "reader %d %s", i, difference)
			}
		}
	}
}

// compare says where a reader first departs from the store, if it does.
func (s *Session) compare(seen []Entry) string {
	for i, entry := range seen {
		switch {
		case i >= len(s.Stored):
			return fmt.Sprintf("got entry %d after the store's last", entry.Sequence)
		case entry.Sequence != s.Stored[i].Sequence:
			return fmt.Sprintf("got entry %d where the store has %d", entry.Sequence, s.Stored[i].Sequence)
		case entry.Digest != s.Stored[i].Digest:
			return fmt.Sprintf("got another entry %d than the store has", entry.Sequence)
		}
	}
	if unread := s.Stored[len(seen):]; len(unread) > 0 && unread[0].Sequence <= s.Head {
		return fmt.Sprintf("never got entry %d", unread[0].Sequence)
	}
	return ""
}
