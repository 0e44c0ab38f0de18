"""Runs the tool `refund` for every session."""

import os
import sys

import copilotd


def refund(order: int, cents: int) -> str:
    """Pays money back for an order."""
    print(f"refunded {cents} cents for order {order}", flush=True)
    return f"Order {order} got {cents} cents back."


if len(sys.argv) != 2:
    sys.exit("usage: worker.py ADDRESS")
with copilotd.Client(sys.argv[1], token=os.environ["WORKER_TOKEN"]) as client:
    client.serve(tools=[refund]).wait()
