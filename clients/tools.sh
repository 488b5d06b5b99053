# shellcheck shell=bash
# Sourced by ./generate and ./test: installs the pinned tools beside this file and puts them on PATH.

clients=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

for program in node npm python3; do
  command -v "$program" >/dev/null || { echo "$program is needed to build the clients" >&2; exit 1; }
done

# Each folder keeps a copy of the list that it was installed from, which tells when it is out of date.
if ! cmp -s "$clients/requirements.txt" "$clients/.venv/installed"; then
  python3 -m venv --clear "$clients/.venv"
  "$clients/.venv/bin/pip" install --quiet --requirement "$clients/requirements.txt"
  cp "$clients/requirements.txt" "$clients/.venv/installed"
fi
if ! cmp -s "$clients/typescript/package-lock.json" "$clients/typescript/node_modules/.installed"; then
  (cd "$clients/typescript" && npm ci --no-audit --no-fund --loglevel=error)
  cp "$clients/typescript/package-lock.json" "$clients/typescript/node_modules/.installed"
fi

PATH="$clients/.venv/bin:$clients/typescript/node_modules/.bin:$PATH"
