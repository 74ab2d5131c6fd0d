"""Evidence from NVML, before and after, through the stand-in library."""

import pytest

from tests.standins import gpu_uuid, paths

HOPPER = {"sku": "0x2330", "gb_per_s": 395}


@pytest.mark.parametrize(
    ("settings", "code", "words"),
    [
        ({"gpu.1.link.4.165": 0}, "link-down", "Link 4 of localhost/1 is down (17 of 18 links work)"),
        (HOPPER | {"after.gpu.1.link.4.165": 0}, "link-down", "went down during the run"),
        ({"after.gpu.1.link.4.215": 7}, "link-degrading", "recoveries rose by 2"),
        (
            {"after.gpu.1.link.4.219": 105, "after.gpu.1.link.4.221": 99},
            "link-degrading",
            "effective errors rose by 100",
        ),
        ({"gpu.1.link.4.220": 0x30C}, "link-degrading", "bit error rate is 3e-12"),
        (HOPPER | {"after.gpu.1.link.4.162": 6}, "link-degrading", "recoveries rose by 1"),
        ({"after.gpu.1.link.4.221": 905, "link.4.220": 0x10C, "link.3.165": 2}, "symbol-errors", "symbol errors +900"),
        (
            {"ecc": 3, "after.gpu.1.ecc": 5, "after.gpu.1.rows": 1},
            "memory-errors",
            "ECC errors rose by 2, remapped rows rose by 1",
        ),
        (
            {"throttle": 5, "after.gpu.1.throttle": 0x40},
            "throttled",
            "hardware thermal slowdown, which began during the run",
        ),
    ],
)
def test_evidence_is_reported_though_every_transfer_passes(on_standins, this_host, settings, code, words):
    this_host.configure(settings, gpus=2)
    run = on_standins("--allow-sku", "2330")
    assert (run.status, run.codes(), run.finding(code)["where"]) == (0, [code], ["localhost/1"])
    assert words in run.finding(code)["message"]
    assert [(each["kind"], each["link"]) for each in run.result["culprits"]] == [("link", 4)] * code.startswith("link")


def test_xids_tell_the_origin_from_bystanders(on_standins, this_host):
    gpus = [f"localhost/{index}" for index in range(4)]
    this_host.configure(paths("sticky", ["localhost/2"], gpus) | {"after.gpu.2.xid": 145, "after.gpu.0.xid": 31})
    run = on_standins("--gpuPairs", "all")
    assert "localhost/2 raised Xid 145 (NVLink), as the origin" in run.finding("xid")["message"]
    assert run.finding("bystanders")["where"] == ["localhost/0"]
    place = {"uuid": gpu_uuid("localhost/2"), "serial": "SN2", "pci_bus_id": "0000000A:01:00.0", "tray": 3, "slot": 13}
    assert [each["parts"] for each in run.result["culprits"]] == [[{"id": "localhost/2"} | place]]


def test_a_gpu_that_falls_off_the_bus_during_the_run_fails_it(on_standins, this_host):
    this_host.configure({"after.gpu.0.lost": 1}, gpus=2)
    run = on_standins()
    assert (run.status, run.codes(), run.failed_gpus()) == (1, ["gpu-lost"], ["localhost/0"])
