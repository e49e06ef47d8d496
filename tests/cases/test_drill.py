import csv
import subprocess
import sys

import numpy as np
import pytest

import edgekit
from edgekit.cases.drill import Drill
from edgekit.ui.drill import AnswerSheet, describe, first_look


def answer_to(seed, level, number=1):
    return Drill(seed).ticket(number, level).debrief()


def first_with(causes, level=1, route="edgekit.explain(expected, observed)"):
    for seed in range(500):
        answer = answer_to(seed, level)
        if (answer.causes, answer.route) == (causes, route):
            return Drill(seed).ticket(1, level)
    raise AssertionError(f"no case of {causes}")


@pytest.mark.parametrize("level", [1, 2, 3])
def test_over_300_seeds_the_right_fix_passes_and_the_others_fail(level):
    counts = set()
    for seed in range(300):
        ticket = Drill(seed).ticket(1, level)
        right = ticket.debrief()
        fixes = set(right.fixes)
        counts.add(len(fixes))
        assert ticket.answer(right.causes, fixes).passed, seed
        # Marking has now shown that no right change can be left out. No other can stand in for one.
        for other in ticket.fixes.keys() - fixes:
            for replaced in fixes or [None]:
                assert not ticket.answer(right.causes, fixes - {replaced} | {other}).passed, seed
    assert counts == {1: {1}, 2: {2, 3}, 3: {0, 1, 2}}[level]


def tidl_causes(bytes_per_value, file, config):
    """That the file holds codes is no fault; that the config misreads them is."""
    kinds = {finding.kind for finding in file.findings} - {"dtype", "quantisation"}
    conditions = {"dtype": bytes_per_value >= 4, "quantisation": config.verdict == "fault"}
    return kinds | {kind for kind in conditions if conditions[kind]}


@pytest.mark.parametrize("level", [1, 2, 3])
def test_the_fastest_route_finds_the_causes_from_the_evidence_alone(level):
    for seed in range(25):
        ticket = Drill(seed).ticket(1, level)
        right = ticket.debrief()
        found = eval(right.route, {"edgekit": edgekit, **ticket.evidence._asdict()})
        kinds = tidl_causes(*found) if ticket.evidence.config else {f.kind for f in found.findings}
        assert ticket.answer(kinds, right.fixes).passed, (seed, kinds)


def test_what_a_learner_sees_does_not_name_the_answer():
    for seed in range(40):
        ticket = Drill(seed).ticket(1, 1)
        shown = f"{ticket!r} {describe(ticket)} {first_look(ticket)!r} {vars(ticket).keys()}"
        right = answer_to(seed, 1)
        assert not [word for word in right.causes + right.fixes if word in shown]


def test_a_seed_gives_the_same_cases_in_another_process():
    code = "from edgekit.cases.drill import Drill\n"
    code += "print([Drill('class').ticket(n, 2).debrief() for n in range(6)])"
    here = [answer_to("class", 2, number) for number in range(6)]
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == str(here)
    assert len(set(map(str, here))) > 3


def test_a_function_is_run_on_a_capture_that_the_learner_has_not_seen():
    ticket = first_with(["byte-order"])
    assert not ticket.answer("byte-order", lambda _: ticket.evidence.expected).passed
    assert not ticket.answer("flip", lambda dump: np.frombuffer(dump, ">f4")).passed
    assert ticket.answer("byte-order", lambda dump: np.frombuffer(dump, ">f4")).passed
    assert ticket.points == 6


def test_a_decoy_is_solved_by_ticking_nothing():
    sheet = AnswerSheet(first_with([], level=3))
    sheet.submit.click()
    assert "10 points. Nothing was wrong" in sheet.debrief.value


def test_giving_up_earns_nothing_and_a_typo_costs_nothing():
    ticket = first_with(["flip"])
    with pytest.raises(edgekit.InputError, match="choose from"):
        ticket.answer("flop", "flip")
    assert ticket.wrong_answers == 0
    assert len({ticket.hint() for _ in range(5)}) == len(ticket.hints) == 3
    ticket.debrief()
    assert ticket.answer("flip", "flip").passed
    assert ticket.points == 0


def test_the_score_is_saved_as_text_and_never_over_another(tmp_path):
    drill, right = Drill(7, learner="=1+1, 李"), answer_to(7, 2)
    drill.ticket(1, 2).hint()
    drill.ticket(1, 2).answer(right.causes, right.fixes)
    with drill.save_score(tmp_path / "score.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file)) == [
            ["learner", "seed", "level", "case", "solved", "hints", "wrong_answers", "points"],
            ["'=1+1, 李", "7", "2", "1", "True", "1", "0", "8"],
        ]
    with pytest.raises(edgekit.InputError, match="exists"):
        drill.save_score(tmp_path / "score.csv")
