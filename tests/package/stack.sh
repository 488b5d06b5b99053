# shellcheck shell=bash
# Sourced by the test scripts. Gives $root, a folder $work that goes on exit, and `start_stack`.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
built=${CARGO_TARGET_DIR:-$root/target}/debug/opco-relay

# Under /tmp: PostgreSQL's user must reach it, and a socket's path must be short.
work=$(mktemp -d /tmp/opco-test.XXXXXX)
chmod go+x "$work"
stack=
trap 'stop_stack; rm -rf "$work"' EXIT

# start_stack BINARY [OPTIONS]: runs `BINARY dev` on free ports, and exports the path of its stack.json.
start_stack() {
  [[ -x $1 ]] || { echo "$1 is missing: run cargo build" >&2; exit 1; }
  export RELAY_MANIFEST=$work/stack/stack.json
  rm -rf "$work/stack"
  (cd "$work" && exec "$1" dev --dir "$work/stack" --grpc-port 0 --http-port 0 --admin-port 0 \
    --env OPCO_RELAY_SHUTDOWN_GRACE=1s "${@:2}" >stack.log) &
  stack=$!
  until [[ -e $RELAY_MANIFEST ]]; do
    kill -0 "$stack" 2>/dev/null || { stack=; echo "the stack did not start" >&2; exit 1; }
    sleep 0.1
  done
}

stop_stack() {
  if [[ $stack ]] && kill "$stack"; then wait "$stack"; fi
  stack=
}
