# Founds the cluster `lab`, with the nodes `guest` and `second`. It runs before the first boot, at
# this machine's speed, in the guest's tree and in namespaces of its own.
set -e
mount --bind /usr usr
mount --rbind /dev dev
mount -t proc proc proc
mount -t tmpfs run run
ip link set lo up
hostname guest
mkdir etc/ccs
cat >etc/ccs/island.toml <<'END'
name = "lab"

[head]
addresses = ["localhost"]

# The head must not give a node up while a slow machine restarts its agent.
[planning]
node_timeout = "10m"

[[nodes]]
names = "guest"
cpus = 2
memory = "1G"
gpus = 0

[[nodes]]
names = "second"
cpus = 2
memory = "1G"
gpus = 0
END
exec chroot . env -i PATH=/opt/ccs/bin:/usr/bin sh -ec '
    invitation=$(ccs admin init --config /etc/ccs/island.toml | grep -o "CCS_INVITATION=[^ ]*")
    env "$invitation" ccs agent join
    env "$invitation" CCS_HOME=/var/lib/second ccs agent join --name second
    CCS_HOME=/var/lib/second ccs down
    ccs down'
