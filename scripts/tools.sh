# `need TOOL...` installs the tools that are missing and puts them on the PATH. Sourced by ./dev.
#
# Root uses apt. Anyone else uses micromamba, which writes only under $tools, or Homebrew.

# Not under /root, which the user that PostgreSQL runs as cannot enter.
if ((EUID == 0)); then tools=/var/cache/opco-relay; else tools=${XDG_CACHE_HOME:-$HOME/.cache}/opco-relay; fi

fail() { echo "dev: $*" >&2; exit 1; }
on_path() { command -v "$1" >/dev/null; }
can_apt() { ((EUID == 0)) && on_path apt-get; }
# at_least MINIMUM TEXT: compares with the first version number in TEXT.
at_least() { printf '%s\n' "$1" "$(grep -oE '[0-9]+(\.[0-9]+)+' <<<"$2" | head -n 1)" | sort -CV; }

apt_install() {
  # One unreachable third-party source fails the update, but not the install.
  [[ ${apt_updated:-} ]] || apt-get update -qq || true
  apt_updated=yes
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
}

# package TOOL APT CONDA BREW: the tool's package in each manager, or "" where it has none that will do.
package() {
  local tool=$1 apt=$2 conda=$3 brew=$4
  if [[ $apt ]] && can_apt; then
    apt_install "$apt"
  elif [[ $conda ]] && on_path micromamba; then
    micromamba create --quiet --yes --prefix "$tools/$tool" --override-channels --channel conda-forge "$conda"
  elif [[ $brew ]] && on_path brew; then
    brew install "$brew"
    mkdir -p "$tools"
    ln -sfn "$(brew --prefix "$brew")" "$tools/$tool"
  else
    fail "$tool is missing or too old. Install it, or one of these and run this again:" \
      ${apt:+"apt (as root),"} ${conda:+"micromamba,"} "Homebrew"
  fi
}

has_cargo() { on_path cargo; }
install_cargo() { fail "Rust is missing: see https://rustup.rs"; }

has_postgres() { on_path initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; }
install_postgres() { package postgres postgresql postgresql postgresql@17; }

has_redis() { on_path redis-server; }
install_redis() { package redis redis-server redis-server redis; }

has_faketime() { on_path faketime; }
install_faketime() { package faketime faketime libfaketime libfaketime; }

has_jq() { on_path jq && at_least 1.6 "$(jq --version)"; }
install_jq() { package jq jq jq jq; }

# 7.76 is the first with --fail-with-body.
has_curl() { on_path curl && at_least 7.76 "$(curl --version)"; }
install_curl() { package curl curl curl curl; }

has_chromium() { on_path chromium; }
install_chromium() { package chromium chromium "" chromium; }

has_python() { python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }
install_python() { package python python3-venv 'python>=3.11' python; }

has_node() { on_path npm && at_least 26.0 "$(node --version)"; }
install_node() { package node "" 'nodejs>=26' node; }

ruff_version=0.17.9
has_ruff() { [[ $(ruff --version 2>/dev/null) == "ruff $ruff_version" ]]; }
install_ruff() {
  need python
  python3 -m pip install --quiet --upgrade --target "$tools/ruff" "ruff==$ruff_version"
}

has_peers() { [[ bench/peers/node_modules/.package-lock.json -nt bench/peers/package-lock.json ]]; }
install_peers() { npm --prefix bench/peers ci --ignore-scripts --no-audit --no-fund --loglevel error; }

# 1.21 is the first to carry prepared statements in transaction mode.
has_pgbouncer() { on_path pgbouncer && at_least 1.21 "$(pgbouncer --version)"; }
install_pgbouncer() {
  if ! on_path apt-get; then
    package pgbouncer "" "" pgbouncer
  elif can_apt; then
    apt_install gcc make pkg-config libevent-dev libssl-dev
    if at_least 1.21 "$(apt-cache madison pgbouncer)"; then apt_install pgbouncer; else build_pgbouncer; fi
  else
    pkg-config --exists libevent openssl ||
      fail "the tests need PgBouncer 1.21 or later, or pkg-config, libevent-dev and libssl-dev to build it"
    build_pgbouncer
  fi
}

# Debian 12 has 1.18, so this builds Debian 13's source. The system's apt sources and lists stay as they are.
build_pgbouncer() (
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  cd "$work"
  mkdir -p lists/partial
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  [[ $mirror ]] || fail "the tests need PgBouncer 1.21 or later"
  echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >sources.list
  apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
    -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work")
  "${apt[@]}" update
  "${apt[@]}" source --download-only pgbouncer
  tar -xf pgbouncer_*.orig.tar.gz --strip-components 1
  { ./configure --without-cares CFLAGS=-O1 && make pgbouncer; } >build.log 2>&1 || fail "$(tail -n 20 build.log)"
  install -D pgbouncer "$tools/pgbouncer/bin/pgbouncer"
)

need() {
  local tool
  for tool; do
    # Debian puts PgBouncer in /usr/sbin, which only root has on its PATH.
    export PATH=$tools/$tool/bin:$PATH:/usr/sbin
    hash -r
    if "has_$tool"; then continue; fi
    echo "Installing $tool" >&2
    "install_$tool"
    hash -r
    "has_$tool" || fail "$tool is still missing or too old after its install"
  done
}
