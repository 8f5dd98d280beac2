"""What nonlin reads from the operating system, on trees that imitate Linux's."""

import pytest

from nonlin import system

V2, V1 = "sys/fs/cgroup/", "sys/fs/cgroup/cpu,cpuacct/"
QUOTAS = {
    "a container": ("0::/", {V2 + "cpu.max": "100000 100000"}, 1),
    "a fraction rounds up": ("0::/", {V2 + "cpu.max": "250000 100000"}, 3),
    "no quota": ("0::/", {V2 + "cpu.max": "max 100000"}, 64),
    "more than the host has": ("0::/", {V2 + "cpu.max": "9900000 100000"}, 64),
    "a parent's is tighter": (
        "0::/pods/one",
        {V2 + "pods/cpu.max": "200000 100000", V2 + "pods/one/cpu.max": "800000 100000"},
        2,
    ),
    "version 1, with the host's path": (
        "5:memory:/docker/a:b\n4:cpu,cpuacct:/docker/a:b",
        {V1 + "cpu.cfs_quota_us": "50000", V1 + "cpu.cfs_period_us": "100000"},
        1,
    ),
    "version 1, no quota": (
        "4:cpu,cpuacct:/",
        {V1 + "cpu.cfs_quota_us": "-1", V1 + "cpu.cfs_period_us": "100000"},
        64,
    ),
    "an empty file": ("0::/", {V2 + "cpu.max": ""}, 64),
    "a period of zero": ("0::/", {V2 + "cpu.max": "5 0"}, 64),
    "an unknown format": ("something else", {}, 64),
}


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")


@pytest.mark.parametrize(("groups", "files", "cpus"), QUOTAS.values(), ids=list(QUOTAS))
def test_a_quota_limits_a_host_of_64_cpus(tmp_path, monkeypatch, groups, files, cpus):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    assert system.usable_cpus(tmp_path) == 64
    write_tree(tmp_path, {"proc/self/cgroup": groups, **files})
    assert system.usable_cpus(tmp_path) == cpus


def test_the_largest_cache(tmp_path):
    assert system.largest_cache(tmp_path) is None
    name = "sys/devices/system/cpu/cpu0/cache/index{}/size"
    write_tree(tmp_path, {name.format(i): f"{size}K" for i, size in enumerate([32, 8192, 512])})
    assert system.largest_cache(tmp_path) == 8 * 2**20
