# Sourced by the other scripts: finds the programs that they need, and installs the missing ones.

PATH="$PATH:/usr/sbin:$HOME/.cargo/bin"
missing=()

# need PROGRAM:DEBIAN_PACKAGE...
need() {
    local pair
    for pair in "$@"; do
        command -v "${pair%%:*}" >/dev/null || missing+=("$pair")
    done
}

install_needed() {
    command -v cargo >/dev/null || { echo "Rust 1.95 or later is needed: see https://rustup.rs" >&2; exit 1; }
    ((${#missing[@]})) || return 0
    local as_root=(env DEBIAN_FRONTEND=noninteractive) wanted=("${missing[@]}") pair
    ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
    if command -v apt-get >/dev/null; then
        echo "Installing ${wanted[*]##*:}" >&2
        "${as_root[@]}" apt-get update -qq &&
            "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${wanted[@]##*:}" >&2 || true
    fi
    missing=()
    need "${wanted[@]}"
    for pair in "${missing[@]}"; do
        echo "Could not install ${pair%%:*} (Debian's package is ${pair##*:}): install it and run this again." >&2
    done
    ((${#missing[@]} == 0)) || exit 1
}

# The benchmarks' one release build: each other choice of packages has other features, and would be built anew.
build_release() {
    cargo build --locked --release -p sealane-cli -p sealane-load
}

# node_modules FOLDER: installs the packages that its lock file names, unless they are there.
node_modules() {
    if ! cmp -s "$1/package-lock.json" "$1/node_modules/.installed"; then
        npm ci --prefix "$1" --ignore-scripts --no-audit --no-fund --loglevel error >&2
        cp "$1/package-lock.json" "$1/node_modules/.installed"
    fi
}

# python_env NAME REQUIREMENTS_FILE: prints the path of a virtual environment that has those packages.
python_env() {
    local env="$PWD/target/python/$1"
    if ! cmp -s "$2" "$env/requirements.txt"; then
        python3 -c 'import ensurepip' 2>/dev/null || { missing=(python3:python3-venv); install_needed; }
        python3 -m venv --clear "$env" >&2 &&
            "$env/bin/pip" install --quiet --disable-pip-version-check -r "$2" >&2 ||
            { echo "Could not install the Python packages in $2." >&2; return 1; }
        cp "$2" "$env/requirements.txt"
    fi
    echo "$env"
}
