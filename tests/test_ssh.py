"""Reaching real sshd hosts."""

import subprocess
import sys

import pytest

from tests.command import wait_for
from tests.rig import keygen

SKIP_LAUNCH = ("-p", "bandwidth.targetNumPairs=999", "-j")


def inventory_of(rig, folder, hosts="node01", *words):
    """Too many pairs are refused only once every host has been inventoried."""
    return rig.start(folder, "--hostList", hosts, *SKIP_LAUNCH, *words).finish()


def test_a_plain_host_is_reached_through_paramiko(rig, tmp_path):
    rig.hosts[0].stop_sshd()
    rig.hosts[0].start_sshd("-o", "LogLevel=DEBUG1")
    subprocess.run(["ssh-keygen", "-qH", "-f", rig.known_hosts], check=True, capture_output=True)
    assert inventory_of(rig, tmp_path, "root@node01").codes() == ["too-many-pairs"]
    log = (rig.hosts[0].folder / "sshd.log").read_text()
    assert "remote software version paramiko" in log
    assert "remote software version OpenSSH" not in log


def test_changed_and_unknown_keys_are_refused(rig, tmp_path):
    rig.known_hosts.write_text(f"{rig.hosts[0].address} {keygen(tmp_path / 'other')}")
    for host in rig.hosts:
        host.at_login(f"touch {tmp_path}/logged-in")
    run = inventory_of(rig, tmp_path, "node[01-03]")
    assert (run.status, run.finding("host-key-changed")["where"]) == (195, ["node01"])
    assert "ssh-keygen -R" in run.finding("host-key-changed")["remedy"]
    assert sorted(run.finding("host-key-unknown")["where"]) == ["node02", "node03"]
    assert not (tmp_path / "logged-in").exists()


def test_a_refused_login_and_a_closed_port_are_both_told(rig, tmp_path):
    rig.write_config("Host node02\n  Port 23")
    rig.known_hosts.write_text(rig.known_hosts.read_text() + f"[{rig.hosts[1].address}]:23 {rig.hosts[1].public_key}")
    run = inventory_of(rig, tmp_path, "nobody@node01;node02;node03")
    assert run.status == 195
    messages = sorted(each["message"] for each in run.result["findings"])
    assert "node01: nobody@10.77.0.11: Permission denied" in messages[0]
    assert messages[1] == "node02: cannot connect to port 23: Connection refused."


def test_a_host_without_the_workloads_is_not_ready(rig, tmp_path):
    run = inventory_of(rig, tmp_path, "node01", "--remote-python", "/no such/py'thon; true")
    assert (run.status, run.codes()) == (249, ["workloads-missing"])
    assert "/no such/py'thon; true" in run.finding("workloads-missing")["message"]


def test_banners_and_shell_noise_are_tolerated(rig, tmp_path):
    rig.hosts[0].at_login('echo \'{"type": "Welcome"}\'; head -c 200000 /dev/urandom; head -c 3000000 /dev/zero >&2')
    assert inventory_of(rig, tmp_path).codes() == ["too-many-pairs"]


@pytest.mark.parametrize(
    ("speech", "status", "words"),
    [
        ("echo mndiag-agent 9.9", 249, "version 9.9"),
        ("yes motd", 195, "more than 1 MiB"),
        ("echo mndiag-agent 0.1.0; cat /dev/zero", 195, "more than 1,048,576 bytes"),
        ("echo mndiag-agent 0.1.0; printf 'cos\\nsystem\\n'", 195, "malformed"),
        ('echo mndiag-agent 0.1.0; echo \'{"type": "Outcome", "copy": 0}\'', 195, "either a rate or a failure"),
    ],
)
def test_a_host_that_talks_nonsense_loses_only_its_own_session(rig, tmp_path, speech, status, words):
    rig.hosts[0].at_login(f"{speech}; cat >/dev/null; exit")
    run = inventory_of(rig, tmp_path, "node01;node02")
    (found,) = run.result["findings"]
    assert (run.status, found["where"], [host["name"] for host in run.result["hosts"]]) == (
        status,
        ["node01"],
        ["node02"],
    )
    assert words in found["message"]


def test_a_host_cannot_report_for_another(rig, tmp_path):
    forge = """s/"gpu":"node02/"gpu":"node01/"""
    rig.hosts[1].at_login(f"{sys.executable} -m mndiag_workloads.agent | sed -u '{forge}'; exit")
    run = rig.start(tmp_path, "--hostList", "node01;node02", "--gpuPairs", "all", "-j").finish()
    assert (run.status, run.result["complete"]) == (195, False)
    assert "not its to send" in run.finding("host-lost")["message"]
    wait_for(lambda: not any(host.leftovers() for host in rig.hosts), "the hosts to be clear", 15)
