package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	rpcv1 "github.com/copilotd/copilotd/gen/copilotd/rpc/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

func TestCallbackCommand(t *testing.T) {
	r := startKindRig(t)
	r.Create("s", r.config(`ui {commands {name: "deploy"}}`))
	request := &rpcv1.SessionCommandsServiceExecuteRequest{SessionId: "s", CommandName: "deploy", Args: "to staging"}
	for answer, want := range map[string]string{`command {}`: "", handlerFails: "out of order", `error: ""`: "The command failed."} {
		done := meanwhile(func() (*rpcv1.SessionCommandsServiceExecuteResponse, error) {
			return rpcv1.NewSessionCommandsServiceClient(r.Conn).Execute(r.ctx(), request)
		})
		asked := r.next("command")
		wantText(t, "the arguments", asked.GetCommand().GetArgs(), "to staging")
		r.answer(asked, answer)
		wantSame(t, "the error after "+answer, done().Must(t).GetError(), want)
	}
}

func TestCallbackQueuedCommand(t *testing.T) {
	r := startKindRig(t)
	r.Create("s", r.config(`callbacks: CALLBACK_KIND_QUEUED_COMMAND
		ui {commands: [{name: "first"}, {name: "second"}, {name: "third"}, {name: "fourth"}]}`))
	enqueue := func(command string) {
		request := &rpcv1.SessionCommandsServiceEnqueueRequest{SessionId: "s", Command: command}
		harness.Try(rpcv1.NewSessionCommandsServiceClient(r.Conn).Enqueue(r.ctx(), request)).Must(t)
	}
	for _, command := range []string{"/first", "/second", "/third"} {
		enqueue(command)
	}
	first := r.next("queued_command")
	r.refuses(first, map[string]string{`queued_command {}`: "queued_command"})
	r.answer(first, handlerFails)

	second := r.next("queued_command")
	wantText(t, "the command after a default", second.GetQueuedCommand().GetCommand(), "/second")
	r.answer(second, `queued_command {handled {stop_processing_queue: true}}`)
	harness.Eventually(t, "the queue to be dropped", func() bool {
		request := &rpcv1.SessionQueueServicePendingItemsRequest{SessionId: "s"}
		return !strings.Contains(harness.Try(rpcv1.NewSessionQueueServiceClient(r.Conn).PendingItems(r.ctx(), request)).Must(t).String(), "/third")
	})
	enqueue("/fourth")
	wantText(t, "the command after a stop", r.next("queued_command").GetQueuedCommand().GetCommand(), "/fourth")
}

func TestCallbackCanvasClose(t *testing.T) {
	r := startKindRig(t)
	r.Create("s", r.config(servesMap))
	turn := r.Send("s", openMap)
	r.answer(r.next("canvas"), mapIsOpen)
	r.text(turn)

	done := meanwhile(func() (*rpcv1.SessionCanvasServiceCloseCanvasResponse, error) {
		request := &rpcv1.SessionCanvasServiceCloseCanvasRequest{SessionId: "s", InstanceId: "one"}
		return rpcv1.NewSessionCanvasServiceClient(r.Conn).CloseCanvas(r.ctx(), request)
	})
	r.answer(r.next("canvas"), `canvas {close {}}`)
	done().Must(t)
	harness.Eventually(t, "the canvas to close", func() bool { return len(r.session().GetOpenCanvases()) == 0 })
}

func TestCallbackTaskCancel(t *testing.T) {
	r := startKindRig(t)
	r.Create("s", nil)
	tasks := rpcv1.NewSessionTasksServiceClient(r.Conn)
	task := harness.Try(tasks.Register(r.ctx(), fromText(t, &rpcv1.SessionTasksServiceRegisterRequest{},
		`session_id: "s" client_task_id: "build" description: "A build." cancellable: true`))).Must(t)
	for i, answer := range []string{handlerFails, `task_cancel {cancelled: true}`} {
		done := meanwhile(func() (*rpcv1.SessionTasksServiceCancelResponse, error) {
			return tasks.Cancel(r.ctx(), &rpcv1.SessionTasksServiceCancelRequest{SessionId: "s", Id: task.GetTask().GetId()})
		})
		asked := r.next("task_cancel")
		wantText(t, "the task", asked.GetTaskCancel().GetClientTaskId(), "build")
		r.answer(asked, answer)
		wantSame(t, fmt.Sprint("cancelled after ", answer), done().Must(t).GetCancelled(), i == 1)
	}
}
