/**
 * A blocking client of copilotd. Start at {@link com.github.copilotd.client.CopilotdClient}.
 *
 * <p>Clients, sessions, turns and workers are safe for concurrent use; builders and iterators are not. A call that
 * fails throws {@link com.github.copilotd.client.CopilotdException}. Interrupting a thread ends the call that it is
 * blocked in with {@code CANCELLED}, and leaves its interrupt status set.
 */
package com.github.copilotd.client;
