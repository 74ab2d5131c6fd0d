"""How often the diagnosis names exactly the planted faults, and whether it ever blames a healthy part."""

import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import msgspec

from benchmarks import cases
from benchmarks.command import run_scenario
from benchmarks.tabletop import play
from mndiag.result.judge import judge

SCENARIOS = 1000
THROUGH_THE_COMMAND = 10
SEED = 20261225


def diagnose(case: cases.Case) -> tuple[dict[cases.Blame, bool], int, str]:
    """The culprits, the number of findings, and the verdict."""
    result = judge(play(case.scenario, case.request()), None)
    return cases.blamed(msgspec.json.decode(msgspec.json.encode(result.culprits))), len(result.findings), result.status


def main(seed: int = SEED) -> bool:
    dice = random.Random(seed)
    faulty = [cases.faulty_case(dice) for _ in range(SCENARIOS)]
    healthy = [cases.healthy_case(dice) for _ in range(SCENARIOS)]
    with ProcessPoolExecutor() as pool:
        diagnoses = [found for found, _, _ in pool.map(diagnose, faulty, chunksize=10)]
        alarms = sum(
            (findings, verdict) != (0, "Pass") for _, findings, verdict in pool.map(diagnose, healthy, chunksize=10)
        )

    planted, named, certain = Counter[str](), Counter[str](), Counter[str]()
    decidable = exact = wronged = 0
    for case, found in zip(faulty, diagnoses, strict=True):
        wrong = [accused for accused, sure in found.items() if sure and cases.is_healthy(accused, case)]
        wronged += len(wrong)
        missed = cases.is_decidable(case) and set(found) != set(map(cases.blame, case.scenario.faults))
        if wrong or missed:
            print(f"  {'WRONG' if wrong else 'inexact'}: {case}\n    found {found}")
        if cases.is_decidable(case):
            decidable += 1
            exact += not missed
            for fault in case.scenario.faults:
                planted[fault.kind] += 1
                named[fault.kind] += cases.blame(fault) in found
                certain[fault.kind] += found.get(cases.blame(fault), False)

    agreed = 0
    for case, found in list(zip(faulty, diagnoses, strict=True))[:THROUGH_THE_COMMAND]:
        result, _ = run_scenario(case.as_toml(), *case.arguments(), "--step-timeout", "3")
        agreed += cases.blamed(result["culprits"]) == found

    print(f"  {'fault':<12}{'planted':>8}{'named':>8}{'certain':>8}")
    for kind in cases.KINDS:
        print(f"  {kind:<12}{planted[kind]:>8}{named[kind]:>8}{certain[kind]:>8}")
    print(f"  decidable: {decidable} of {SCENARIOS} (target: 900)")
    print(f"  named exactly: {exact} of {decidable}, {exact / decidable:.1%} (target: 99%)")
    print(f"  healthy parts blamed with certainty, in all {SCENARIOS}: {wronged} (target: 0)")
    print(f"  healthy racks with any finding: {alarms} of {SCENARIOS} (target: 0)")
    print(f"  the real command agrees: {agreed} of {THROUGH_THE_COMMAND}")
    return (
        decidable >= 900 and exact >= 0.99 * decidable and not wronged and not alarms and agreed == THROUGH_THE_COMMAND
    )
