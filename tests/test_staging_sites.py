"""Staging hosts that have an older Python, half an Open MPI, an awkward home directory, or a replaced tray."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from mndiag.staging.wheels import Flavour, filling_command
from tests.main_job import assert_both_pass, both_commands, refusal
from tests.pythons import ROOT, find_python

NOT_UTF_8 = os.fsdecode(b"caf\xe9")


def fill(folder, python, *constraints):
    machine, glibc = os.uname().machine, os.confstr("CS_GNU_LIBC_VERSION").split()[1]
    command = shlex.split(filling_command(Flavour(machine, python, glibc, ("cu13", "openmpi")), str(folder)))
    subprocess.run([sys.executable, "-m", *command, *constraints], check=True, capture_output=True)


@pytest.fixture(scope="module")
def wheelhouse(tmp_path_factory):
    """Wheels for Python 3.10, in a folder whose name is not UTF-8."""
    folder = tmp_path_factory.mktemp("wheelhouse")
    # The latest CUDA bindings need Python 3.11, so these two have older pins.
    pins = [line for line in (ROOT / "constraints.txt").read_text().split() if not line.startswith("cuda-")]
    (folder / "pins").write_text("\n".join([*pins, "cuda-bindings==13.4.4", "cuda-pathfinder==1.8.3"]))
    fill(folder / "wheels", "3.10", "--constraint", folder / "pins")
    return (folder / "wheels").rename(folder / NOT_UTF_8)


class Site:
    """node01 and node02, with one GPU each, homes of their own, and Python 3.10 as python3."""

    def __init__(self, rig, folder, wheelhouse):
        self.rig, self.folder, self.wheelhouse, self.hosts = rig, folder, wheelhouse, rig.hosts[:2]
        self.environment = {"XDG_STATE_HOME": str(folder / "state")}
        (folder / "bin").mkdir()
        (folder / "bin/python3").symlink_to(find_python("3.10"))
        rig.configure({}, gpus=1)
        for host in self.hosts:
            self.log_in(host)

    def home(self, host):
        return self.folder / host.name

    def log_in(self, host, more=""):
        self.home(host).mkdir(exist_ok=True)
        host.at_login(f"export HOME={self.home(host)} PATH={self.folder}/bin:$PATH; cd; {more}")

    def mndiag(self, *words):
        return self.rig.start(self.folder, *words, "-j", environment=self.environment).finish()

    def stage(self, hosts="node[01-02]"):
        return self.mndiag("stage", "--hostList", hosts, "--wheelhouse", self.wheelhouse)

    def has_wheel(self):
        return [next(self.home(host).glob(".cache/mndiag/*/host-*")).resolve().name.endswith("-openmpi")
                for host in self.hosts]  # fmt: skip


@pytest.fixture
def site(rig, tmp_path, wheelhouse):
    yield Site(rig, tmp_path, wheelhouse)
    for host in rig.hosts:
        shutil.rmtree(tmp_path / host.name, ignore_errors=True)


@contextlib.contextmanager
def mounted(hosts, how, place):
    for host in hosts:
        host.run(f"mount {how} {place}")
    try:
        yield
    finally:
        for host in hosts:
            host.run(f"umount --lazy {place}")


def copy_of_library(libmpi, tmp_path):
    """Open MPI's library, in a place that has no mpirun."""
    if libmpi["4"] is None:
        pytest.skip("Open MPI 4 is not installed")
    folder = tmp_path / "opt/ompi/4/lib"
    folder.mkdir(parents=True)
    return shutil.copy(libmpi["4"], folder)


@pytest.fixture
def lone_library(libmpi, tmp_path):
    """A line for the login that selects such a library."""
    return f"export MPI4PY_LIBMPI={copy_of_library(libmpi, tmp_path)}"


@pytest.mark.exhaustive
def test_python_3_10_hosts_with_a_library_but_no_mpirun_and_a_replaced_tray(site, lone_library):
    first, second = site.hosts
    # Neither the login's working directory nor its libraries may shadow what is staged.
    for name in ("msgspec.py", "json.py", "mndiag_workloads.py"):
        (site.home(first) / name).write_text("raise SystemExit('shadowed')")
    for name in ("libfabric.so.1", "libpmix.so.2"):
        subprocess.run(["gcc", "-shared", "-xc", os.devnull, "-o", site.home(second) / name], check=True)
    site.log_in(first, lone_library)
    site.log_in(second, f"{lone_library}; LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$HOME")
    staged = site.stage()
    assert (staged.status, site.has_wheel()) == (0, [True, True]), staged.stdout
    assert "-py3.10-" in staged.finding("staged")["message"]
    assert_both_pass(site.rig, site.folder)

    # The new tray has a whole Open MPI, which the rest of its rack lacks.
    shutil.rmtree(site.home(second))
    site.log_in(second)
    assert (site.stage("node02").codes(), site.has_wheel()) == (["staged"], [True, True])
    assert site.mndiag("inventory", "--hostList", "node[01-02]").status == 0


@pytest.mark.exhaustive
def test_a_bare_tray_in_a_rack_that_uses_the_sites_open_mpi(site, lone_library):
    assert (site.stage().status, site.has_wheel()) == (0, [False, False])
    assert_both_pass(site.rig, site.folder)
    shutil.rmtree(site.home(site.hosts[1]))
    site.log_in(site.hosts[1], lone_library)
    alone = site.stage("node02")
    assert (alone.status, alone.codes("warning"), site.has_wheel()) == (0, ["mpi-unusable"], [False, True])
    assert "mndiag stage" in refusal(both_commands(site.rig, site.folder), 249, "mpi-unusable")["remedy"]

    command = shlex.split(alone.finding("mpi-unusable")["remedy"].partition(": ")[2])
    mended = site.mndiag(*command[1:], "--wheelhouse", site.wheelhouse)
    assert (mended.codes("warning"), site.has_wheel()) == ([], [True, True])
    assert site.mndiag("inventory", "--hostList", "node[01-02]").status == 0


@pytest.mark.exhaustive
def test_a_noexec_cache_at_staging_and_at_a_run(site):
    host = site.hosts[1]
    cache = site.home(host) / ".cache"
    assert site.stage().status == 0
    with mounted([host], f"--bind -o noexec {cache}", cache):
        for runs in ([site.stage("node02")], both_commands(site.rig, site.folder)):
            found = refusal(runs, 249, "noexec")
            assert (found["where"], str(cache) in found["message"]) == (["node02"], True)
            assert "noexec" in found["message"]
            assert "XDG_CACHE_HOME" in found["remedy"]
        site.log_in(host, "export XDG_CACHE_HOME=$HOME/$(printf 'caf\\351')")
        assert site.stage("node02").status == 0
        assert (site.home(host) / NOT_UTF_8 / "mndiag").is_dir()
        assert_both_pass(site.rig, site.folder)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("options", "words"), [("ro", "read-only"), ("size=1m", "a disk is full")])
def test_a_home_that_takes_nothing(site, options, words):
    host = site.hosts[0]
    site.log_in(host, "trap 'seq 9 >&2' EXIT")
    with mounted([host], f"-t tmpfs -o {options} tmpfs", site.home(host)):
        found = refusal([site.stage("node01")], 249, "staging-failed")
    assert words in found["message"]
    assert "XDG_CACHE_HOME" in found["remedy"]


@pytest.mark.exhaustive
def test_a_login_without_home_or_path_finds_what_was_staged(site):
    host = site.hosts[0]
    (site.folder / "passwd").write_text(Path("/etc/passwd").read_text().replace(":/root:", f":{site.home(host)}:", 1))
    with mounted([host], f"--bind {site.folder}/passwd", "/etc/passwd"):
        site.log_in(host, "unset HOME; export XDG_CACHE_HOME=relative")
        assert site.stage("node01").status == 0
        (python,) = site.home(host).glob(".cache/mndiag/*/host-node01/bin/python")
        real = python.resolve()
        python.unlink()
        python.write_text(f'#!/bin/sh\necho "$HOME" >{site.folder}/used; exec {real} "$@"')
        python.chmod(0o755)
        for login in ("", 'unset HOME; sh() { env -u PATH /bin/sh "$@"; }', "HOME="):
            site.log_in(host, login)
            site.mndiag("inventory", "--hostList", "node01")
            assert (site.folder / "used").read_text() == f"{site.home(host)}\n"
            (site.folder / "used").unlink()


@pytest.mark.exhaustive
def test_no_wheel_has_a_requirement_that_depends_on_the_host(wheelhouse):
    """pip evaluates a requirement's markers for the head, so it would fetch the wrong wheels for such a one."""
    requirements = []
    for path in wheelhouse.iterdir():
        with zipfile.ZipFile(path) as wheel:
            (name,) = (name for name in wheel.namelist() if name.endswith(".dist-info/METADATA"))
            requirements += [
                line for line in wheel.read(name).decode().splitlines() if line.startswith("Requires-Dist")
            ]
    assert requirements
    assert [line for line in requirements if ";" in line and "extra ==" not in line] == []


def only_on_path(folder, **pythons):
    """A login in which these are the only Pythons. The other names lead to a program that fails."""
    folder.mkdir()
    for name in ("python3", "python3.10", "python3.11", "python3.12", "python3.13", "python3.14"):
        (folder / name).symlink_to(pythons.get(name, "/bin/false"))
    return f"PATH={folder}:$PATH; trap 'echo Goodbye >&2' EXIT"


def test_python_3_9_is_told_its_version_and_the_one_needed(rig, tmp_path):
    python, hosts = find_python("3.9"), rig.hosts[:2]
    login = only_on_path(tmp_path / "bin", python3=python)
    for host in hosts:
        host.at_login(login)
    with mounted(hosts, "-t tmpfs tmpfs", Path(sys.executable).parent):
        staged = rig.start(tmp_path, "stage", "--hostList", "node[01-02]", "-j").finish()
        found = refusal([staged, *both_commands(rig, tmp_path)], 249, "old-python")
    assert f"node[01-02]: {tmp_path}/bin/python3 is Python 3.9." in found["message"]
    assert "needs Python 3.10 or later" in found["message"]


@pytest.mark.exhaustive
def test_a_host_without_python_and_a_named_python_that_is_old(rig, tmp_path):
    def inventory(*words):
        return [rig.start(tmp_path, "inventory", "--hostList", "node01", "-j", *words).finish()]

    old = refusal(inventory("--remote-python", find_python("3.9")), 249, "old-python")
    assert "is Python 3.9." in old["message"]
    with contextlib.ExitStack() as stack:
        stack.enter_context(mounted(rig.hosts[:1], "-t tmpfs tmpfs", Path(sys.executable).parent))
        for python in {path.resolve() for path in Path("/usr/bin").glob("python3*")}:
            stack.enter_context(mounted(rig.hosts[:1], "--bind /dev/null", python))
        assert "no python3 is on its PATH" in refusal(inventory(), 249, "old-python")["message"]
