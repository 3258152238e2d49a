# Sourced by the scripts here and by ../run: installs what the client needs, and builds it.
desktop=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=examples/payments/server/setup.sh
. "$desktop/../server/setup.sh"
shell_target=$root/target/payments/desktop
need node:nodejs npm:npm

need_webkit() {
    need pkg-config:pkg-config
    pkg-config --exists webkit2gtk-4.1 2>/dev/null || missing+=(pkg-config:libwebkit2gtk-4.1-dev)
    install_needed
    pkg-config --exists webkit2gtk-4.1 ||
        { echo "WebKitGTK 4.1 is needed (Debian's package is libwebkit2gtk-4.1-dev)." >&2; exit 1; }
}

# Builds the page into dist, unless it is newer than its sources: the window embeds it, and would be linked again.
build_page() (
    install_needed
    cd "$desktop" || exit
    node_modules .
    if [[ ! -e dist/index.html || -n $(find src index.html package-lock.json ./*.config.* -newer dist/index.html) ]]; then
        npm run --silent build
    fi
)

# shell_cargo COMMAND ARGUMENTS...
shell_cargo() {
    CARGO_TARGET_DIR=$shell_target cargo "$1" --manifest-path "$desktop/shell/Cargo.toml" "${@:2}"
}
