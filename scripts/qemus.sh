#!/usr/bin/env bash
# usage: qemus.sh [x86_64|aarch64|riscv64]
#
# Prints the QEMU programs to test with, separated by colons: the installed one and, on Debian 12, the one from
# bookworm-backports, which it unpacks under .cache/ without changing the machine. SIMUBOOST_TEST_QEMUS overrides both,
# with _AARCH64 or _RISCV64 at its end for those architectures.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly ARCH=${1:-x86_64}
case $ARCH in
x86_64) suffix='' packages=(qemu-system-{x86,common,data}) ;;
aarch64) suffix=-$ARCH packages=(qemu-system-arm) ;;
riscv64) suffix=-$ARCH packages=(qemu-system-riscv opensbi) ;;
*)
    echo "usage: $0 [x86_64|aarch64|riscv64]" >&2
    exit 2
    ;;
esac
readonly PROGRAM=qemu-system-$ARCH
readonly BACKPORT=$PWD/.cache/qemu-backport$suffix
OVERRIDE=SIMUBOOST_TEST_QEMUS$(tr -- '-[:lower:]' '_[:upper:]' <<<"$suffix")
readonly OVERRIDE

# The first of the machine's sources that serves Debian 12 itself.
mirror() {
    # shellcheck disable=SC2016 # apt expands these.
    apt-get indextargets --no-release-info --format '$(RELEASE) $(COMPONENT) $(REPO_URI)' |
        awk '($1 == "bookworm" || $1 == "oldstable") && $2 == "main" {
                 if (!any) any = $3
                 if (!debian && $3 ~ /\/debian\/?$/) debian = $3
             }
             END { print debian ? debian : any }'
}

unpack_backport() {
    local state=$BACKPORT/apt package
    rm -rf "$BACKPORT"
    mkdir -p "$state"/{lists/partial,cache,sources.d}
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(mirror) bookworm-backports main" \
        >"$state/sources.list"
    printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >"$state/apt.conf"
    local apt=(apt-get -qq -c "$state/apt.conf" -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state/cache"
        -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/sources.d"
        -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" --error-on=any update
    (cd "$state" && "${apt[@]}" download "${packages[@]/%//bookworm-backports}")
    for package in "$state"/*.deb; do
        dpkg -x "$package" "$BACKPORT"
    done
    rm -rf "$state"
    cat >"$BACKPORT/wrapper" <<WRAPPER
#!/bin/sh
exec "\${0%/*}/usr/bin/$PROGRAM" -L "\${0%/*}/usr/share/qemu" "\$@"
WRAPPER
    chmod +x "$BACKPORT/wrapper"
    "$BACKPORT/wrapper" --version | sed -n 1p
    mv "$BACKPORT/wrapper" "$BACKPORT/$PROGRAM"
}

if [[ -n ${!OVERRIDE:-} ]]; then
    echo "${!OVERRIDE}"
elif grep -qx VERSION_CODENAME=bookworm /etc/os-release; then
    if [[ ! -x $BACKPORT/$PROGRAM ]]; then
        echo "Unpacking QEMU from bookworm-backports (to do without it, set $OVERRIDE=$PROGRAM)" >&2
        unpack_backport >&2
    fi
    echo "$(command -v "$PROGRAM"):$BACKPORT/$PROGRAM"
else
    command -v "$PROGRAM"
fi
