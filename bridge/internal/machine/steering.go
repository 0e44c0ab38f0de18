package machine

import (
	"time"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

// strayPatience is how long a runtime has to begin on a steering message that came too late to steer.
const strayPatience = 2 * time.Second

// steering is how far a queued immediate message has got. It stays queued until the runtime records it.
type steering int

const (
	notSent steering = iota
	// inFlight has not been acknowledged.
	inFlight
	// held was acknowledged before any abort, so the runtime reads it in this run or, on an abort, drops it.
	held
	// late was acknowledged after an abort, which may or may not have dropped it.
	late
	// read is in the runtime's history, and joins the turn once that is saved. Until then a crash could lose it.
	read
)

// steer hands the runtime the next immediate message, one at a time so that they keep their order.
func (m *Machine) steer() {
	running := m.current
	if running == nil || !running.run.begun || running.run.aborted || running.Ending != nil {
		return
	}
	for _, t := range m.queue {
		if t.steering == inFlight {
			return
		}
		if t.steering == notSent && t.Message.GetDelivery() == v1.DeliveryMode_DELIVERY_MODE_IMMEDIATE {
			m.sendSteering(t, running)
			return
		}
	}
}

func (m *Machine) sendSteering(t, running *turn) {
	t.steering = inFlight
	params := sendParams(t)
	params["mode"] = "immediate"
	m.emit(Call{Method: "session.send", Params: params, Done: m.unlessFailed(func() {
		if t.steering != inFlight {
			return
		}
		if t.steering = held; running.run.aborted {
			t.steering = late
		}
	})})
}

// noteSteering looks for a queued turn in a user.message's source.
func (m *Machine) noteSteering(source string) {
	for _, t := range m.queue {
		if t.tag() == source {
			t.steering = read
		}
	}
}

// joinRead joins the messages that the runtime has read to the current turn.
func (m *Machine) joinRead() {
	for _, t := range m.queue {
		if t.steering == read {
			t.public().MergedIntoTurnId = m.current.id()
			m.joined = append(m.joined, t)
			m.dequeue(t)
		}
	}
}

// strayMessages are the steering messages that a runtime going idle has not read but may still have. It then runs them
// by itself.
func (m *Machine) strayMessages() (strays []*turn) {
	run := m.current.run
	for _, t := range m.queue {
		// The runtime reports some aborts only after going idle, so one that the daemon asked for counts too.
		if dropped := t.steering == held && (run.aborted || m.current.Ending != nil); t.steering != notSent && !dropped {
			strays = append(strays, t)
		}
	}
	return strays
}

// promote makes the first stray message the current turn without sending it twice. If the runtime does not begin on it
// soon, a reload settles from its history whether it has it.
func (m *Machine) promote(strays []*turn) {
	if len(strays) == 0 {
		return
	}
	m.current = strays[0]
	m.current.expectBy = m.now.Add(strayPatience)
	m.dequeue(m.current)
	for _, t := range strays[1:] {
		t.steering = late
	}
}
