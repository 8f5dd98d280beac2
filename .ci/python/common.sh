# shellcheck shell=bash
# Shared by the scripts beside this one. Each behaves as `python`, and installs its interpreter
# in $home on first use, and again whenever the script or the list of requirements changes.
set -euo pipefail
scripts=$(dirname "$(realpath "$0")")
root=$(realpath "$scripts/../..")
home=${XDG_CACHE_HOME:-$HOME/.cache}/nonlin/$(basename "$0")

# Calls the script's own `install` function, unless $home is up to date.
ensure_installed() {
    local wanted
    wanted=$({ declare -f install; cat "$scripts/requirements.txt"; } | sha256sum)
    [[ -e $home/installed && $(<"$home/installed") == "$wanted" ]] && return
    rm -rf "$home"
    mkdir -p "$home"
    install >&2
    echo "$wanted" >"$home/installed"
}

# conda_python PLATFORM PACKAGE: unpacks an interpreter from conda-forge into $home/python.
conda_python() {
    micromamba create --yes --quiet --prefix "$home/python" --platform "$1" --channel conda-forge "${@:2}"
}

# wheels FOLDER PIP-OPTION...: installs the requirements for an interpreter that pip cannot run.
wheels() {
    python3 -m pip install --quiet --only-binary :all: --target "$home/python/$1" "${@:2}" \
        --requirement "$scripts/requirements.txt"
}
