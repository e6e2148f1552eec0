# shellcheck shell=bash
# What the demos share: a broker of their own, and a copy of their folder to work in.
set -euo pipefail
lebre=$(realpath "$1")
work=$(mktemp -d) pids=()
trap 'kill "${pids[@]}" 2>/dev/null || true; wait; rm -rf "$work"' EXIT
cp "$(dirname "$0")"/*.{toml,py} "$work"
cd "$work"
export LEBRE_RUNTIME_DIR=$work/run XDG_STATE_HOME=$work/state

# start NAME ARGUMENT...: returns with lebre's first line of output in $line.
start() {
  mkfifo "$1.out"
  "$lebre" "${@:2}" >"$1.out" 2>"$1.log" &
  pids+=($!)
  read -r line <"$1.out" || { cat "$1.log" >&2 && exit 1; }
}

show() {
  echo
  echo "\$ lebre flow $*"
  "$lebre" flow "$@"
}

start broker serve --data-dir data --amqp 127.0.0.1:0 --http 127.0.0.1:0
LEBRE_AMQP_URL=$(grep -o 'amqp://[0-9.:]*' <<<"$line")
export LEBRE_AMQP_URL
