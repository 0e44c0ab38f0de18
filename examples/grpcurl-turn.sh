#!/usr/bin/env bash
# Runs a turn with a permission and a tool callback on one Attach stream, using grpcurl and server reflection alone.
# Usage: grpcurl-turn.sh [ADDRESS]
set -euo pipefail

send() { echo ">> $1" >&2; echo "$1"; }

# Reads grpcurl's output and writes its input.
converse() {
  send '{"open": {"create": {"config": {"tools": [{"name": "weather"}]}}, "handlers": {"all": true}, "filter": {"include": ["assistant.message_delta"]}}}'
  send '{"sendMessage": {"message": {"prompt": "What is the weather?"}}}'
  while IFS= read -r line; do
    echo "$line" >&2
    case $line in
      '    "callbackId": '*) id=${line#*: } id=${id%,} ;;
      '    "permission": {') send '{"respond": {"callbackId": '"$id"', "permission": {"approveOnce": {}}}}' ;;
      '    "tool": {') send '{"respond": {"callbackId": '"$id"', "tool": {"text": "sunny"}}}' ;;
      # Closing the input is a half-close, after which the daemon ends the stream.
      *'"endTime": '*) exec >&- ;;
    esac
  done
}

dir=$(mktemp -d)
trap 'rm -r "$dir"' EXIT
mkfifo "$dir/frames"
exec 3>&1
converse <"$dir/frames" 2>&3 3>&- |
  grpcurl -plaintext -d @ "${1:-127.0.0.1:50051}" copilotd.v1.SessionService/Attach >"$dir/frames"
