"""`mndiag selftest`, and the benchmark that sets its rates beside NVBandwidth's."""

import pytest

from benchmarks import gpu
from tests.test_gpu_contract import real_gpu

RATES = ["local copy, copy engine", "local copy, kernel", "host to device, copy engine", "host to device, kernel"]


@pytest.fixture
def selftest(mndiag, standin_gpus):
    def run(settings, *words):
        standin_gpus.configure(settings, gpus=settings.get("gpus", 1))
        return mndiag(
            "selftest", "--size", "1", *words, environment=standin_gpus.environment | {"CUDA_VISIBLE_DEVICES": ""}
        )

    return run


def test_one_gpu_of_any_sku_is_enough(selftest):
    run = selftest({"sku": "0x2684", "gb_per_s": 321})
    assert (run.status, run.stdout.splitlines()[-1]) == (0, "Selftest: Pass")
    for line in (
        *(f"{name}: 321.0 GB/s" for name in RATES),
        "fd handles: memcpy_read_sm",
        "planted corruption is caught",
    ):
        assert f"{line}\n" in run.stdout
    assert "nothing about NVLink" in run.stdout


@pytest.mark.parametrize(
    ("settings", "status", "code"),
    [
        ({"skip_kernel.copy_elements": 1}, 1, "selftest-failed"),
        ({"path.localhost/0.localhost/0": "crash"}, 1, "selftest-failed"),
        ({"gpus": 0}, 250, "no-gpus"),
        ({"mig": 1}, 250, "no-gpus"),
        ({"fail.cuInit": 802}, 194, "cuda-set-up"),
    ],
)
def test_it_fails_when_it_should(selftest, settings, status, code):
    run = selftest(settings, "-j")
    assert (run.status, set(run.codes())) == (status, {code})


def test_another_gpu_can_be_chosen(selftest):
    assert selftest({"gpus": 2}, "--gpu", "1", "-j").result["selftest"][0]["detail"].startswith("1: ")
    assert selftest({"gpus": 2}, "--gpu", "2").status == 255


@pytest.mark.parametrize(("theirs", "holds"), [(770, True), (800, False)])
def test_the_gpu_benchmark_on_stand_ins(standin_gpus, tmp_path, monkeypatch, capsys, theirs, holds):
    script = tmp_path / "nvbandwidth"
    script.write_text(f'#!/bin/sh\nfor last; do :; done; echo "Running $last."; echo "SUM $last {theirs}.00"\n')
    script.chmod(0o755)
    for name, value in (standin_gpus.environment | {"NVBANDWIDTH": str(script)}).items():
        monkeypatch.setenv(name, value)
    assert gpu.main(size_mib=1) == holds
    assert f"775.0 against {theirs}.0 GB/s" in capsys.readouterr().out


@pytest.mark.gpu
def test_on_a_real_gpu(mndiag):
    run = mndiag("selftest", "--gpu", real_gpu(), "-j")
    assert run.status == 0, run.stdout
    assert [check["name"] for check in run.result["selftest"] if check["gb_per_s"]] == RATES
