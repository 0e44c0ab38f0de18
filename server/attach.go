package server

import (
	"context"
	"slices"
	"sync"

	"github.com/copilotd/copilotd/bridge"
	"github.com/copilotd/copilotd/bridge/fault"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

func (s *sessionService) Attach(stream v1.SessionService_AttachServer) error {
	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, fail := s.untilDrain(stream.Context())
	defer fail(nil)
	in := receive(ctx, fail, stream.Recv, func(r *v1.AttachRequest) bool { return r.GetHeartbeat() != nil })
	first, err := in.first(ctx)
	if err != nil {
		return err
	}
	if first.GetOpen() == nil {
		return errOpenFirst
	}
	if err := s.validate(first); err != nil {
		return err
	}
	attachment, err := tenantOf(ctx).Attach(principalOf(ctx), first.GetOpen())
	if err != nil {
		return err
	}
	defer attachment.Close()
	// The loop may be stuck behind a client that has stopped reading when its identity ends.
	defer context.AfterFunc(ctx, attachment.Handler.Leave)()
	if first.GetOpen().GetHandlers().GetHeartbeats() {
		helpers.Go(func() { in.guard(ctx, fail, attachment.Handler, s.Heartbeat) })
	}

	c := &commander{sessionService: s, attachment: attachment}
	finished := make(chan error, 1)
	f := &follower{edge: s.edge, attachment: attachment, send: stream.Send, commands: in.commands, finished: finished}
	// Commands run on the send loop, so a reply comes before the entries that its command caused. They wait only for a
	// commit, which this session's entries wait for too.
	f.execute = func(command *v1.AttachRequest) error {
		switch {
		case command == nil:
			attachment.Handler.Leave()
			helpers.Go(func() { finished <- attachment.AwaitTurns(ctx, c.sent) })
			return nil
		case command.GetOpen() != nil:
			return errOpenTwice
		}
		reply, err := c.run(ctx, command)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return stream.Send(&v1.AttachResponse{Frame: &v1.AttachResponse_Reply{Reply: s.reply(ctx, command.GetRef(), reply, err)}})
	}
	if err := s.openTarget(ctx, f, first.GetOpen()); err != nil {
		return err
	}
	attachment.Listen()
	return f.run(ctx)
}

// openTarget takes an open that creates or resumes its session for that command.
func (s *sessionService) openTarget(ctx context.Context, f *follower, open *v1.Open) (err error) {
	run := func() (*v1.Opened, error) {
		err := f.open(ctx)
		return f.attachment.Opened, orCause(ctx, err)
	}
	switch target := open.GetTarget().(type) {
	case *v1.Open_Create:
		_, err = guardCommand(ctx, s.edge, target.Create, run)
	case *v1.Open_Resume:
		_, err = guardCommand(ctx, s.edge, target.Resume, run)
	default:
		_, err = run()
	}
	return err
}

// commander runs an Attach stream's commands.
type commander struct {
	*sessionService
	attachment *bridge.Attachment
	// sent holds the turns that the stream has sent and that may still be open.
	sent []string
	// pruneAt is the length at which sent is next rid of turns that have ended.
	pruneAt int
}

func (c *commander) run(ctx context.Context, command *v1.AttachRequest) (*v1.Reply, error) {
	if err := c.validate(command); err != nil {
		return nil, err
	}
	if err := c.bind(command); err != nil {
		return nil, err
	}
	if request := command.GetSendMessage(); request != nil {
		response, err := guardCommand(ctx, c.edge, request, func() (*v1.SendResponse, error) { return c.Send(ctx, request) })
		if err == nil {
			c.remember(ctx, response.GetTurn())
		}
		return &v1.Reply{Result: &v1.Reply_SendMessage{SendMessage: response}}, err
	}
	if request := command.GetAbort(); request != nil {
		response, err := guardCommand(ctx, c.edge, request, func() (*v1.AbortResponse, error) { return c.Abort(ctx, request) })
		return &v1.Reply{Result: &v1.Reply_Abort{Abort: response}}, err
	}
	return c.answer(ctx, command, c.attachment.Handler)
}

// bind fills in the command's session id.
func (c *commander) bind(command *v1.AttachRequest) error {
	var id *string
	switch command := command.GetCommand().(type) {
	case *v1.AttachRequest_SendMessage:
		id = &command.SendMessage.SessionId
	case *v1.AttachRequest_Abort:
		id = &command.Abort.SessionId
	case *v1.AttachRequest_Respond:
		id = &command.Respond.SessionId
	case *v1.AttachRequest_Extend:
		id = &command.Extend.SessionId
	default:
		return errNoCommand
	}
	own := c.attachment.SessionID()
	if *id != "" && *id != own {
		return fault.InvalidRequest.New("session_id: the stream is attached to %q, not to %q", own, *id)
	}
	*id = own
	return nil
}

func (c *commander) remember(ctx context.Context, turn *v1.Turn) {
	const slack = 256
	if c.sent = append(c.sent, turn.GetTurnId()); len(c.sent) < c.pruneAt+slack {
		return
	}
	c.sent = slices.DeleteFunc(c.sent, func(id string) bool {
		stored, _ := tenantOf(ctx).Turn(ctx, turn.GetSessionId(), id)
		return stored.GetEndTime() != nil
	})
	c.pruneAt = len(c.sent)
}
