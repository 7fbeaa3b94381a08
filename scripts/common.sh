# shellcheck shell=bash
# What scripts/demo, scripts/test and .ci/run share.

set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${TP_TEST_VENV:-$root/build/venv}
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

say() { echo "== $*"; }
die() { echo "${0##*/}: $*" >&2; exit 1; }

# Installs those of the given Debian packages that are missing.
need_packages() {
  if ! command -v apt-get >/dev/null; then
    say "This is not Debian or Ubuntu. Assuming that you have the equivalents of: $*"
    return
  fi
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing the missing packages: ${missing[*]}"
  if ((EUID)); then
    command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  # One unreachable source need not stop the installation, which fails by itself if it must.
  "${as_root[@]}" apt-get -qq update || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs Python packages into the tests' own environment, making that first if need be.
need_python_packages() {
  if [[ ! -x $venv/bin/pip ]]; then
    need_packages ca-certificates python3-dev python3-venv
    python3 -m venv "$venv"
  fi
  say "Installing into $venv, unless it has them: $*"
  "$venv/bin/pip" install --quiet --no-compile --disable-pip-version-check "$@"
}

# configure DIRECTORY CMAKE_ARGUMENT...
configure() {
  local directory=$root/$1 generator=() output
  shift
  need_packages g++ cmake ninja-build libuv1-dev libnop-dev libssl-dev libibverbs-dev \
    libcli11-dev nlohmann-json3-dev
  [[ -e $directory/CMakeCache.txt ]] || generator=(-G Ninja)
  # A unity build takes a third of the time.
  output=$(cmake -S "$root" -B "$directory" "${generator[@]}" \
    -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 "$@" 2>&1) || die "$output"
}

# The same, with the tests.
configure_tests() {
  need_packages libgtest-dev libseccomp-dev iproute2
  configure "$@" -DTP_BUILD_TESTING=ON
}

# The same, with the Python module too.
configure_all() {
  need_python_packages pybind11
  configure_tests "$@" -DTP_BUILD_PYTHON=ON "-DPython_EXECUTABLE=$venv/bin/python"
}

# build DIRECTORY [TARGET...]
build() {
  local directory=$1
  shift
  say "Building ${*:-everything} in $directory"
  cmake --build "$root/$directory" --parallel "$jobs" ${1:+--target "$@"}
}

# Runs stage_NAME for each name, each to its first failure, and fails if any did.
run_stages() {
  local stage start status failed=() summary=()
  for stage; do
    declare -F "stage_$stage" >/dev/null || die "there is no stage '$stage'; see --help"
  done
  for stage; do
    say "Stage: $stage"
    start=$SECONDS
    # Inside `if` or `||`, bash would ignore set -e all the way down.
    set +e
    (set -e; cd "$root"; "stage_$stage")
    status=$?
    set -e
    ((status == 0)) || failed+=("$stage")
    summary+=("$stage: $( ((status)) && echo FAILED || echo ok) after $((SECONDS - start)) s")
  done
  printf '== %s\n' "${summary[@]}"
  ((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
}

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "$0"; }
