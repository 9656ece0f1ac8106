"""Hosts in network namespaces of the test's own, joined by a router whose nftables rules make partitions.

They live in a user namespace, so no privilege is needed, and none of them can reach the real network.
"""

import subprocess
import sys

from tests.squad import SQUADBUS, Member

_HOLD = ["sh", "-c", "echo; exec cat"]  # until its standard input closes


class Namespace:
    def __init__(self, *create):
        self._holder = subprocess.Popen([*create, *_HOLD], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline(), "a network namespace could not be made"
        self.pid = self._holder.pid
        self.prefix = [
            "nsenter",
            f"--target={self.pid}",
            "--user",
            "--net",
            "--mount",
            "--preserve-credentials",
            "--wd=.",
        ]
        self.do("ip link set lo up")

    def do(self, *lines):
        return subprocess.run(
            [*self.prefix, "sh", "-ec", "\n".join(lines)], check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    def close(self):
        self._holder.communicate()


class Device(Member):
    """A home on a host."""

    def __init__(self, host, name, home):
        super().__init__(name, home)
        self.host = host

    def run(self, *arguments, **options):
        command = [*self.host.prefix, SQUADBUS, *map(str, arguments)]
        return subprocess.run(
            command, capture_output=True, text=True, env=self.env, timeout=120, stdin=subprocess.DEVNULL, **options
        )

    def python(self, script):
        command = [*self.host.prefix, sys.executable, "-u", "-c", script]
        return subprocess.Popen(command, env=self.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


class Network:
    def __init__(self):
        self._router = Namespace("unshare", "--user", "--map-root-user", "--net", "--mount")
        self._hosts = []
        self._router.do(
            "echo 1 > /proc/sys/net/ipv4/ip_forward",
            "nft add table ip test",
            "nft add chain ip test cuts '{ type filter hook forward priority 0; }'",
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for namespace in (*self._hosts, self._router):
            namespace.close()

    def host(self):
        host = Namespace(*self._router.prefix, "unshare", "--net")
        self._hosts.append(host)
        net = f"10.77.{len(self._hosts)}"
        host.ip, port = f"{net}.2", f"port{len(self._hosts)}"
        self._router.do(
            f"ip link add {port} type veth peer name eth0 netns {host.pid}",
            f"ip address add {net}.1/24 dev {port}",
            f"ip link set {port} up",
        )
        host.do(f"ip address add {host.ip}/24 dev eth0", "ip link set eth0 up", f"ip route add default via {net}.1")
        return host

    def name_hosts(self, hosts, file):
        """The hosts share one view of the file system, in which `file` becomes /etc/hosts."""
        file.write_text("127.0.0.1 localhost\n" + "".join(f"{host.ip} {name}\n" for name, host in hosts.items()))
        self._router.do(f"mount --bind '{file}' /etc/hosts")

    def cut(self, host, *others):
        """Drops packets without a word, as a real partition does."""
        for other in others:
            for source, sink in ((host, other), (other, host)):
                self._router.do(f"nft add rule ip test cuts ip saddr {source.ip} ip daddr {sink.ip} drop")

    def heal(self):
        self._router.do("nft flush chain ip test cuts")


def allow_inbound(host, *ports):
    """A firewall. With no port, the host is as hard to reach as one behind NAT."""
    host.do(
        "nft add table ip wall",
        "nft add chain ip wall inbound '{ type filter hook input priority 0; }'",
        *(f"nft add rule ip wall inbound tcp dport {port} accept" for port in ports),
        "nft add rule ip wall inbound iifname eth0 tcp flags == syn drop",
    )
