"""The manual says what the product does."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from mndiag.cli import arguments
from mndiag.findings import KINDS
from mndiag.request.scenario import FAULT_KINDS, built_in_scenarios
from tests.command import write_scenario

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}
COMMANDS = [
    line for text in PAGES.values() for line in re.findall(r"^    mndiag ((?:stage |accept )?--.*)", text, re.M)
]


def test_every_finding_leads_to_its_cure():
    rows = re.findall(r"^\| `([a-z-]+)` \| (\w+) \| (.+) \| (.+) \|$", PAGES["findings.md"], re.M)
    assert {code: kind for code, kind, _, _ in rows} == {
        code: str(int(kind.status)) if kind.severity == "error" else kind.severity for code, kind in KINDS.items()
    }


def test_every_code_in_the_source_is_known_and_every_known_one_is_used():
    source = "".join(path.read_text() for path in ROOT.glob("mndiag/**/*.py") if path.name != "findings.py")
    raised = re.findall(r'(?:finding|Refusal|Closed|Broken|per_host|per_gpu|differing)\(\s*"([a-z-]+)"', source)
    assert set(raised) <= set(KINDS)
    assert [code for code in KINDS if f'"{code}"' not in source] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_the_commands_shown_are_accepted(mndiag, tmp_path, command):
    words = shlex.split(command, comments=True)
    if words[0] == "stage":
        assert arguments.parse(words).command == "stage"
    else:
        shutil.copytree(ROOT / "hostfiles", tmp_path / "hostfiles")
        assert mndiag(*words, "--dry-run").status == 0


@pytest.mark.parametrize("guide", ["accepting.md", "repair.md", "ci.md", "dcgmi.md"])
def test_a_guides_commands_run(mndiag, tmp_path, guide):
    """As written, but for a simulated rack of two GPUs and a short soak."""
    rack = {"hosts": "node[07-08]", "gpus_per_host": 1}
    healthy = write_scenario(tmp_path, **rack)
    policy = (ROOT / "examples/contract.toml").read_text().replace("= 72", "= 2").replace("= 1200", "= 1")
    (tmp_path / "contract.toml").write_text(policy)
    faults = [{"kind": "corrupt", "at": "node07/0"}] * (guide == "repair.md")
    if "logs/RUN" in PAGES[guide]:
        earlier = mndiag("--simulate", write_scenario(tmp_path, *faults, name="earlier.toml", **rack))
        (tmp_path / "logs/RUN").symlink_to(earlier.run_dir.name)
    commands = re.findall(r"^mndiag (.*)", PAGES[guide], re.M)
    assert len(commands) >= 2
    for command in commands:
        command = re.sub(r"--host(List|file) \S+", f"--simulate {healthy}", command).replace("examples/", "")
        command = re.sub(r"(--soak |time_to_run=)\d+", r"\g<1>1", command).replace(
            "--expect-gpus 72", "--expect-gpus 2"
        )
        run = mndiag(*shlex.split(command), *["--simulate", healthy] * ("--retest" in command))
        assert run.status == 0, run.stdout + run.stderr
        assert "--json" not in command or run.result["status"] == "Pass"
        assert all((tmp_path / name).stat().st_size for name in re.findall(r"rack\.\w+", command))


def test_the_readmes_example_is_what_it_prints(mndiag):
    command, example = re.search(r"\(`mndiag (--simulate [^`]*)`\):\n\n(.*?)\n\n", PAGES["README.md"], re.S).groups()
    printed = mndiag(*command.split()).stdout.splitlines()
    assert [line[4:] for line in example.splitlines() if line[4:] not in printed] == ["..."]


def test_the_scenario_shown_loads_and_every_fault_is_described(mndiag, tmp_path):
    page = PAGES["simulation.md"]
    (tmp_path / "shown.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.S)[1])
    assert len(mndiag("--simulate", "shown.toml", "--dry-run", "-j").result["request"]["hosts"]) == 18
    assert [name for name in (*FAULT_KINDS, *built_in_scenarios()) if f"`{name}`" not in page] == []


def test_links_lead_somewhere():
    links = [link for text in PAGES.values() for link in re.findall(r"\]\((?:docs/)?([\w.-]+)\)", text)]
    assert set(links) == {path.name for path in ROOT.glob("docs/*")}
