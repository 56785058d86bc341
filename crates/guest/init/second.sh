# shellcheck shell=dash disable=SC2016,SC2154,SC3040
# Runs the command when the host says so, and hands files back, as main.rs does. The host puts the job in front of
# this: its variables, and the functions `with_command` and `with_requests`, which add arguments to a command.
exec 9<&-
# The guest's own files may have taken the names of busybox's commands.
bb=/usr/bin/busybox

announce() { echo "<2>simuboost-init: $1" >/dev/kmsg; }

fail() {
    announce "failed cannot $1"
    exec $bb sleep inf
}

# Appends the frames of input from the first serial port to a file, and prints a line for each.
receive() {
    while length=$($bb dd bs=1 count=1 status=none <&3 | $bb od -An -tu1) && [ "$((length))" -gt 0 ]; do
        $bb dd bs=1 count="$((length))" status=none <&3 >&6
        echo
    done
}

feed() {
    $bb cat <&7 && while read -r _; do $bb cat <&7 || break; done
}

# Prints a number as 8 bytes, lowest first.
number() {
    for bits in 0 8 16 24 32 40 48 56; do
        byte=$(($1 >> bits & 255))
        printf %b "\\0$((byte / 64))$((byte / 8 % 8))$((byte % 8))"
    done
}

# member KIND PATH BELOW
member() {
    number "$1"
    number "$request"
    number "$(printf %s "$3" | $bb wc -c)"
    printf %s "$3"
    number "0x$($bb stat -L -c %f -- "$2")"
}

# add PATH BELOW. Leaves out what does not exist: the host notices, and names it.
add() {
    local entry file=$1
    if [ -f "$1" ]; then
        # Files in /proc and /sys claim a size of nothing or one page, whatever they hold.
        if [ "$($bb stat -L -c %s -- "$1")" -le 4096 ]; then
            file=/dev/.small
            $bb cat <"$1" >$file || return
        fi
        size=$($bb stat -L -c %s -- "$file")
        member 2 "$1" "$2"
        number "$size"
        { $bb cat -- "$file" /dev/zero || true; } 2>/dev/null |
            $bb dd bs=64k iflag=count_bytes,fullblock count="$size" status=none
    elif [ -d "$1" ] && { [ -z "$2" ] || [ ! -L "$1" ]; }; then
        member 1 "$1" "$2"
        for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
            add "$entry" "$2${2:+/}${entry##*/}" || return
        done
    fi
}

archive() {
    [ $# -gt 0 ] || return 0
    set -o pipefail
    {
        request=0
        for path; do
            add "$path" "" || exit
            request=$((request + 1))
        done
        number 0
    } | $bb dd of=/dev/vda bs=1M seek="$archive_mib" conv=notrunc,fsync status=none
}

{ $bb mkdir -p "$directory" && cd "$directory"; } || fail "enter the working directory"
{ [ -c "$data_port" ] && [ -c "$control_port" ]; } || fail "find two serial ports (the kernel needs 8250_pci)"
[ -z "$network_script" ] || $bb sh -ec "$network_script" || fail "set up the network (the kernel needs virtio_net)"
exec 3<>"$data_port" 4<>"$control_port"
for port in 3 4; do
    $bb stty raw -echo -iexten clocal cs8 115200 <&$port || fail "set up the serial ports"
done

input=/dev/null
[ ! -e /.stdin ] || input=/.stdin
if [ "$stdin_continues" = true ]; then
    # A serial port has no back-pressure, so input waits in the file until the command wants it.
    # shellcheck disable=SC2094
    exec 6>>/.stdin 7</.stdin
    $bb rm /.stdin
    input=/dev/.input
    $bb mkfifo $input
    receive | feed >$input &
    exec 6>&- 7<&-
fi

# The process that becomes the command does the waiting, so that next to nothing comes between the two.
start='[ "$SHLVL" != 1 ] || unset SHLVL
    echo "<2>simuboost-init: ready" >/dev/kmsg
    read -r _ <&4
    exec -a "$0" "$@" 4<&-'
(with_command "$start" <$input >&3 2>&3 3>&-)
status=$?
kill -9 -1 2>/dev/null
# Changing a setting waits until all output is sent.
$bb stty clocal <&3
announce "exited $status"
read -r _ <&4
$bb sync
with_requests archive || fail "copy files out"
announce finished
exec $bb sleep inf
