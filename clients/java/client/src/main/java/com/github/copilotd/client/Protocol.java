package com.github.copilotd.client;

import com.github.copilotd.v1.Callback;
import com.github.copilotd.v1.CallbackClosed;
import io.grpc.MethodDescriptor;
import java.time.Duration;

/** What differs between the two streams that carry callbacks, Attach and Serve. */
interface Protocol<Q, R> {
  MethodDescriptor<Q, R> method();

  /** Returns the first request of the next connection. */
  Q open();

  Q heartbeat();

  /** Tells the listener what a frame means, if anything. */
  void read(R frame, Listener listener);

  /** Takes the frames that matter to a client with handlers. */
  interface Listener {
    void opened(Duration heartbeatInterval);

    /** The daemon has sent a heartbeat. */
    void beat();

    void offered(Callback callback);

    void closed(CallbackClosed closed);
  }
}
