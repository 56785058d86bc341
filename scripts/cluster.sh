#!/usr/bin/env bash
# A Slurm cluster on this machine, for tests and benchmarks. Every host is a network namespace, and none has a way out.
#
#   cluster.sh NODES CPUS MTU [gluster]
#
# It prints its directory when it is ready, and ends with all its processes, mounts and files when its input does.
# Exit status 77 means that this machine cannot run it. In the directory:
#
#   on HOST COMMAND...  runs a command on producer, controller, store, n1, n2...
#   producer/           only the producer sees this
#   local/              is nodes/HOST/ on each node, and nodes/producer/ elsewhere
#   shared/             all see this, as they would a home directory
#   gluster/            a GlusterFS volume, mounted on each host
#
# The store serves s3://runs over HTTPS. A node whose processes are killed starts again.
set -euo pipefail
PATH=$(cd "$(dirname "$0")/.." && pwd)/.cache/minio/bin:$PATH:/usr/sbin:/sbin

readonly NODES=$1 CPUS=$2 MTU=$3 GLUSTER=${4:-}
readonly NET=192.0.2 S3_KEY=simuboost

unable() {
    echo "$*" >&2
    exit 77
}

# Whoever started the cluster may be gone, and with them this script's output.
clean_up() {
    set +e
    trap '' HUP INT PIPE TERM
    jobs -p | xargs -r kill -KILL
    wait
    rm -rf "$SIMUBOOST_CLUSTER_DIR" || { sleep 1 && rm -rf "$SIMUBOOST_CLUSTER_DIR"; }
} 2>/dev/null

# Waits until a command succeeds.
await() {
    local deadline=$((SECONDS + 60))
    while ((SECONDS < deadline)); do
        "$@" &>/dev/null && return
        sleep 0.1
    done
    tail -n 20 "$dir"/logs/* >&2
    echo "gave up waiting for: $*" >&2
    exit 1
}

# add_host NAME NUMBER
add_host() {
    ip netns add "$1"
    ip link add "$1" mtu "$MTU" type veth peer name eth0 mtu "$MTU" netns "$1"
    ip link set "$1" master switch up
    ip -n "$1" address add "$NET.$2/24" dev eth0
    ip -n "$1" link set lo up
    ip -n "$1" link set eth0 up
    echo "$NET.$2 $1" >>"$dir/hosts"
    mkdir "$dir/nodes/$1"
}

# boot HOST FUNCTION: with a name, processes and mounts of its own.
boot() {
    ip netns exec "$1" unshare --uts --pid --fork --mount-proc \
        bash -ec "HOSTNAME=$1; echo $1 >/proc/sys/kernel/hostname; $2" >>"$dir/logs/$1" 2>&1 </dev/null
}

make_network() {
    mount -t tmpfs run /run
    ip link add switch mtu "$MTU" type bridge mcast_snooping 0
    ip link set switch up
    echo "127.0.0.1 localhost" >"$dir/hosts"
    add_host producer 1
    add_host controller 2
    add_host store 3
    for node in $(seq "$NODES"); do add_host "n$node" $((10 + node)); done
    mount --bind "$dir/hosts" /etc/hosts
    mount --bind "$dir/nodes/producer" "$dir/local"
}

write_entrance() {
    local pid
    read -r pid _ </proc/self/stat # As it is outside, since /proc is still the machine's.
    cat >"$dir/on" <<SCRIPT
#!/usr/bin/env bash
unset \${!AWS_@} \${!SLURM_@} \${!SBATCH_@} {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
export PATH=${PATH@Q} SLURM_CONF=${SLURM_CONF@Q} TMPDIR=${dir@Q}/tmp XDG_STATE_HOME=${dir@Q}/shared/state
export AWS_ENDPOINT_URL=https://store:9000 AWS_CA_BUNDLE=${dir@Q}/certificates/public.crt
export AWS_ACCESS_KEY_ID=$S3_KEY AWS_SECRET_ACCESS_KEY=$s3_secret
export AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
exec nsenter --target $pid --mount nsenter --net="/run/netns/\$1" env --chdir="\$PWD" "\${@:2}"
SCRIPT
    chmod +x "$dir/on"
}

start_s3() {
    mkdir -p "$dir/certificates" "$dir/s3/runs"
    openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=store \
        -addext subjectAltName=DNS:store -addext basicConstraints=critical,CA:FALSE \
        -keyout "$dir/certificates/private.key" -out "$dir/certificates/public.crt" 2>"$dir/logs/openssl"
    HOME=$dir/tmp MINIO_ROOT_USER=$S3_KEY MINIO_ROOT_PASSWORD=$s3_secret MINIO_CI_CD=on \
        MINIO_UPDATE=off MINIO_CALLHOME_ENABLE=off MINIO_BROWSER=off \
        ip netns exec store minio server "$dir/s3" --address "$NET.3:9000" --certs-dir "$dir/certificates" \
        &>"$dir/logs/minio" </dev/null &
}

run_gluster() {
    mount -t tmpfs state /var/lib/glusterd
    mount -t tmpfs logs /var/log/glusterfs
    glusterd
    gluster --mode=script volume create runs "store:$dir/brick" force
    gluster --mode=script volume start runs
    touch "$dir/logs/volume-started"
    sleep infinity
}

mount_gluster() { "$@" glusterfs --volfile-server=store --volfile-id=runs --log-file="$dir/logs/gluster" "$dir/gluster"; }

run_node() {
    mount -t tmpfs hidden "$dir/producer"
    mount --bind "$dir/nodes/$HOSTNAME" "$dir/local"
    if [[ -e $dir/logs/volume-started ]]; then mount_gluster env; fi
    slurmd -D -N "$HOSTNAME" &
    wait
}

all_idle() { [[ $(ip netns exec producer sinfo -h -p main --states=idle --responding --format=%D) == "$NODES" ]]; }

start_slurm() {
    cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=controller
SlurmUser=root
AuthInfo=socket=$dir/munge.socket,cred_expire=5
StateSaveLocation=$dir/slurm
SlurmdSpoolDir=$dir/slurm/%n
SlurmctldPidFile=$dir/slurm/controller.pid
SlurmdPidFile=$dir/slurm/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
ReturnToService=2
BatchStartTimeout=3
MailProg=/bin/true
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
NodeName=n[1-$NODES] CPUs=$CPUS RealMemory=16000 MemSpecLimit=1000
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=other Nodes=ALL State=UP
CONF
    # Slurm 22.05 wants a plugin even if nothing uses it; later releases can do without.
    case $(slurmd -V) in
    *" 21."* | *" 22."* | *" 23.02"*) echo CgroupPlugin=cgroup/v1 ;;
    *) echo CgroupPlugin=disabled ;;
    esac >"$dir/slurm/cgroup.conf"
    head -c 128 /dev/urandom >"$dir/munge.key"
    chmod 600 "$dir/munge.key"
    munged --foreground --force --socket="$dir/munge.socket" --key-file="$dir/munge.key" \
        --pid-file="$dir/munge.pid" --seed-file="$dir/munge.seed" &>"$dir/logs/munge" </dev/null &
    await test -S "$dir/munge.socket"
    boot controller "slurmctld -D -i" &
    await ip netns exec producer scontrol ping
    for node in $(seq "$NODES"); do
        while :; do
            boot "n$node" run_node || sleep 0.2
        done 2>/dev/null &
    done
    await all_idle
}

if [[ -z ${SIMUBOOST_CLUSTER_DIR:-} ]]; then
    ((EUID == 0)) || unable "a cluster of network namespaces needs root"
    for program in slurmctld slurmd sbatch munged ip nft ${GLUSTER:+glusterd}; do
        command -v "$program" >/dev/null || unable "$program is not installed"
    done
    unshare --net --mount --pid --fork true || unable "this machine allows no new namespaces"
    SIMUBOOST_CLUSTER_DIR=$(mktemp -d -t cluster.XXXXXX)
    export SIMUBOOST_CLUSTER_DIR
    trap clean_up EXIT
    unshare --net --mount --pid --fork --kill-child "$0" "$@" <&0 &
    wait $!
    exit
fi

export dir=$SIMUBOOST_CLUSTER_DIR SLURM_CONF=$SIMUBOOST_CLUSTER_DIR/slurm/slurm.conf
export -f run_gluster mount_gluster run_node
s3_secret=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
mkdir "$dir"/{producer,local,shared,gluster,nodes,logs,slurm,tmp}
make_network
write_entrance
if command -v minio >/dev/null; then start_s3; fi
if [[ $GLUSTER ]]; then
    boot store run_gluster &
    await test -e "$dir/logs/volume-started"
fi
start_slurm
if [[ $GLUSTER ]]; then mount_gluster nsenter --net=/run/netns/producer; fi
if [[ -d $dir/s3 ]]; then await grep -q '^API:' "$dir/logs/minio"; fi
echo "$dir"
cat >/dev/null
