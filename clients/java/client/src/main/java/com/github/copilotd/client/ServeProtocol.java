package com.github.copilotd.client;

import com.github.copilotd.v1.ClientServiceGrpc;
import com.github.copilotd.v1.Handlers;
import com.github.copilotd.v1.Heartbeat;
import com.github.copilotd.v1.ServeRequest;
import com.github.copilotd.v1.ServeResponse;
import io.grpc.MethodDescriptor;

/** Every session's callbacks. */
record ServeProtocol(Handlers handlers) implements Protocol<ServeRequest, ServeResponse> {
  @Override
  public MethodDescriptor<ServeRequest, ServeResponse> method() {
    return ClientServiceGrpc.getServeMethod();
  }

  @Override
  public ServeRequest open() {
    return ServeRequest.newBuilder().setOpen(handlers).build();
  }

  @Override
  public ServeRequest heartbeat() {
    return ServeRequest.newBuilder().setHeartbeat(Heartbeat.getDefaultInstance()).build();
  }

  @Override
  public void read(ServeResponse frame, Listener listener) {
    if (frame.hasOpened()) {
      listener.opened(Times.toJava(frame.getOpened().getHeartbeatInterval()));
    } else if (frame.hasCallback()) {
      listener.offered(frame.getCallback());
    } else if (frame.hasCallbackClosed()) {
      listener.closed(frame.getCallbackClosed());
    }
  }
}
