package com.github.copilotd.client;

import com.github.copilotd.v1.Callback;
import com.github.copilotd.v1.RespondRequest;

/** Answers a callback of any kind. It is run, interrupted and may fail as a {@link Handler} is. */
@FunctionalInterface
public interface CallbackHandler {
  /** Returns a request whose answer has the arm of the callback's kind. The library adds the ids and the lease. */
  RespondRequest handle(Callback callback) throws Exception;
}
