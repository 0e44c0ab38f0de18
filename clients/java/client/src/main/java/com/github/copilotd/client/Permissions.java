package com.github.copilotd.client;

import com.github.copilotd.v1.ApproveOnce;
import com.github.copilotd.v1.PermissionAnswer;
import com.github.copilotd.v1.Reject;

/** The common answers of a permission handler. */
public final class Permissions {
  private Permissions() {}

  /** Allows this one request. */
  public static PermissionAnswer approve() {
    return PermissionAnswer.newBuilder().setApproveOnce(ApproveOnce.getDefaultInstance()).build();
  }

  /** Refuses the request. The model reads the feedback and goes on; if it is empty, the turn ends as aborted. */
  public static PermissionAnswer reject(String feedback) {
    return PermissionAnswer.newBuilder().setReject(Reject.newBuilder().setFeedback(feedback)).build();
  }
}
