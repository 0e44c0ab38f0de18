package com.github.copilotd.client;

import com.github.copilotd.v1.Callback;

/**
 * Answers something that the agent asks. Handlers run concurrently, and may block for as long as they need. When the
 * answer is no longer wanted, as after an abort, the handler's thread is interrupted.
 *
 * @param <Q> what is asked
 * @param <A> the answer
 */
@FunctionalInterface
public interface Handler<Q, A> {
  /**
   * Returns the answer.
   *
   * @param callback the whole callback, with its session id and attempt
   * @throws Exception to fail the callback with the exception's message: a tool's model reads it, and a permission is
   *     denied
   */
  A handle(Q request, Callback callback) throws Exception;
}
