# shellcheck shell=bash
# For other scripts to source: uses any suite of Debian's archive, without root and without changing the machine.

# The first of the machine's sources that serves Debian itself, rather than its security updates or a vendor's packages.
debian_mirror() {
    # shellcheck disable=SC2016 # apt expands these.
    apt-get indextargets --no-release-info --format '$(RELEASE) $(COMPONENT) $(REPO_URI)' |
        awk '$1 ~ /^(bookworm|trixie|forky|oldstable|stable)$/ && $2 == "main" {
                 if (!any) any = $3
                 if (!debian && $3 ~ /\/debian\/?$/) debian = $3
             }
             END { print debian ? debian : any }'
}

# open_suite deb|deb-src SUITE DIRECTORY
# Fetches the suite's lists into the directory, and sets SUITE_OPTIONS to what makes apt-get and apt-cache use them.
open_suite() {
    local state=$3
    mkdir -p "$state"/{lists/partial,cache,sources.d}
    echo "$1 [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(debian_mirror) $2 main" >"$state/sources.list"
    printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >"$state/apt.conf"
    SUITE_OPTIONS=(-qq -c "$state/apt.conf" -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state/cache"
        -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/sources.d"
        -o "APT::Sandbox::User=$(id -un)")
    apt-get "${SUITE_OPTIONS[@]}" --error-on=any update
}
