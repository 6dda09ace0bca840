"""Runs `test_engines.py` on Debian's docker and podman, for a machine on which no engine runs.

    python -m tests.sandbox.guest FOLDER [PYTEST-ARGUMENTS]

It needs root, an x86-64 Debian or Ubuntu, and the packages debootstrap and qemu-system-x86. The guest is built in
FOLDER, once. It is emulated and has no network device, so all that the tests would download is put there first.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.lab import write
from trysquare.agents import install
from trysquare.agents.registry import AGENTS

PROJECT = Path(__file__).parents[2]
RELEASE, PYTHON = "trixie", "3.13"
PACKAGES = (
    "linux-image-amd64,kmod,udev,iproute2,procps,git,python3,ca-certificates,"
    "docker.io,docker-cli,iptables,nftables,podman,crun,uidmap,netavark,passt,catatonit"
)
HOME = "/home/tester"
# There is no systemd, which would take minutes to start. The tests run as an ordinary user, so podman is rootless.
INIT = f"""\
#!/bin/sh
export PATH=/usr/sbin:/usr/bin LANG=C.UTF-8
mkdir -p /dev/shm /run/user/1234 /share
mount -t tmpfs tmpfs /dev/shm
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --make-rshared /
modprobe -a 9p 9pnet_virtio overlay tun dummy
chmod 666 /dev/net/tun
chown tester /run/user/1234
mount -t 9p -o trans=virtio,msize=512000 share /share
rm -f /share/*.log
ip link set lo up
# Rootless podman wants a default route. This one leads nowhere.
ip link add nowhere up type dummy
ip address add 192.0.2.2/24 dev nowhere
ip route add default via 192.0.2.1
# dockerd would not wait long enough for a containerd of its own.
containerd > /share/containerd.log 2>&1 &
until grep -qs 'successfully booted' /share/containerd.log || [ ! -e /proc/$! ]; do sleep 1; done
dockerd --containerd /run/containerd/containerd.sock > /share/dockerd.log 2>&1 &
until grep -qs 'API listen' /share/dockerd.log || [ ! -e /proc/$! ]; do sleep 1; done
setpriv --reuid tester --regid tester --init-groups env HOME={HOME} USER=tester XDG_RUNTIME_DIR=/run/user/1234 \\
  sh /share/job
echo $? > /share/status
echo o > /proc/sysrq-trigger
sleep 60
"""
ENGINE_SETTINGS = '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\n'


def run(*words, **options):
    subprocess.run(list(map(str, words)), check=True, **options)


def build(root, disk):
    if not (root / "vmlinuz").exists():
        run("debootstrap", "--variant=minbase", f"--include={PACKAGES}", RELEASE, root)
    if not (root / HOME[1:]).exists():
        run("chroot", root, "useradd", "--create-home", "--uid=1234", "--groups=docker", "tester")
    write(root, {"start": INIT, "etc/containers/containers.conf": ENGINE_SETTINGS})
    write(root, {"etc/hosts": "127.0.0.1 localhost\n", "etc/resolv.conf": "nameserver 192.0.2.1\n"})

    site = root / f"usr/local/lib/python{PYTHON}/dist-packages"
    for_the_guest = ["--target", site, "--python-version", PYTHON, "--only-binary=:all:", "--no-compile"]
    wanted = [PROJECT, "pytest", "pytest-xdist", "hypothesis"]
    run(sys.executable, "-m", "pip", "install", "-q", "--upgrade", *for_the_guest, *wanted)
    shutil.rmtree(site / "trysquare")
    write(site, {"project.pth": f"{HOME}/project\n"})
    run("chroot", root, "python3", "-m", "compileall", "-qq", f"/{site.relative_to(root)}")

    cache = Path(os.path.abspath(root / HOME[1:] / ".cache"))
    os.environ["XDG_CACHE_HOME"] = str(cache)
    install.node()
    install.python("linux-64")
    for name in ("pi", "claude-code", "codex"):
        AGENTS[name].locate(AGENTS[name].default_version)
        AGENTS[name].locate_for("linux-64", AGENTS[name].default_version)
    run("chroot", root, "chown", "-R", "tester:", HOME)
    run("mke2fs", "-q", "-t", "ext4", "-d", root, f"{disk}.new", "16G")
    Path(f"{disk}.new").rename(disk)


def pack_the_project(archive):
    files = subprocess.check_output(["git", "ls-files", "-z", "-co", "--exclude-standard"], cwd=PROJECT)
    run("tar", "-cf", archive, "--null", "--ignore-failed-read", "-T", "-", input=files, cwd=PROJECT)


def boot(root, disk, share):
    """Returns once the guest has run the file `job` of the shared folder. The disk is left as it was."""
    # One old processor is the quickest to emulate.
    run(
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-m", "4G"),
        *("-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot"),
        *("-kernel", root / "vmlinuz", "-initrd", root / "initrd.img"),
        *(
            "-append",
            "root=/dev/vda rw console=ttyS0 init=/start quiet panic=-1 mitigations=off init_on_alloc=0",
        ),
        *("-drive", f"file={disk},format=raw,if=virtio,snapshot=on"),
        *("-virtfs", f"local,path={share},mount_tag=share,security_model=none"),
        stdin=subprocess.DEVNULL,
    )


def main(folder, *arguments):
    folder = Path(folder).resolve()
    root, disk, share = folder / "root", folder / "disk", folder / "share"
    share.mkdir(parents=True, exist_ok=True)
    if not disk.exists():
        build(root, disk)
    pack_the_project(share / "project.tar")
    tests = shlex.join(
        ["python3", "-m", "pytest", "--slow", "--engines", "tests/sandbox/test_engines.py", *arguments]
    )
    write(
        share,
        {
            "job": f"mkdir ~/project && cd ~/project && tar -xf /share/project.tar && CI=true SECONDS_TO_START=90 {tests}\n"
        },
    )
    write(share, {"status": "1"})
    boot(root, disk, share)
    return int((share / "status").read_text())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
