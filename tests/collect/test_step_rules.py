"""The automatic rule on sequences of calls, without torch."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracekit_collectors.steps.step_rules import PATIENCE, Automatic


class Optimizer:
    pass


def announced(calls, rule_class=Automatic):
    """Plays calls (b: backward, capitals: optimizers, w: the weights change unseen).

    Shows each step's end as |, and missed ones as !.
    """
    heard = []

    class Listener:
        def step_ended(self):
            heard.append("|")

        def steps_missed(self, count, inside_last_step):
            heard.append("!")

        def count_again(self):
            heard.append("0")

        def weight_updates(self, optimizer):
            return heard.count("w")

    rule = rule_class(Listener())
    optimizers = {name: Optimizer() for name in calls if name.isupper()}
    for optimizer in optimizers.values():
        rule.optimizer_built(optimizer)
    for call in calls:
        heard.append(call)
        if call != "w":
            rule.returned("backward" if call == "b" else "optimizer", optimizers.get(call))
    return "".join(heard)


@pytest.mark.parametrize(
    "expected",
    [
        "bA|AbAA|bAA|",  # one step call for each parameter group, as in DeepSpeed
        "bAM|bMbA|M!bM|bAM|bM|",  # one optimizer steps in even iterations only
        "bMbA|M!bM|bAM|bM|",  # in odd ones
        "bDbG|bDbD!|bD|bGbD|bD|",  # a generator that is updated now and then
        "A|A|A|",  # gradients set by hand
        "bAbA!|bA|bB|bB|",  # both built at the start, and the second takes over
    ],
)
def test_irregular_optimizers(expected):
    assert announced("".join(filter(str.isalpha, expected))) == expected


def test_an_optimizer_that_falls_silent_hands_over_to_backward():
    assert announced("bA" + "b" * (PATIENCE + 2)) == "bA|" + "b" * PATIENCE + "b!|b|"


def test_a_long_accumulation_before_the_first_update_is_one_step():
    passes = "b" * (4 * PATIENCE)
    assert announced(f"{passes}A{passes}A") == f"{passes}A|{passes}A|"


def test_weights_that_change_beside_an_idle_optimizer_hand_over_to_backward():
    heard = announced("bw" * (PATIENCE + 2) + "A")
    assert heard.startswith("bw" * PATIENCE + "b!|wb|w")


@given(st.lists(st.sampled_from(["bA", "bA", "bAbAbA", "bbA", "A", "b", "B", "bB", "b" * PATIENCE])))
def test_the_short_cut_for_a_sole_optimizer_changes_no_answer(pieces):
    class WithoutShortCut(Automatic):
        _sole_optimizer = property(lambda self: None, lambda self, value: None)

    calls = "".join(pieces)
    assert announced(calls) == announced(calls, WithoutShortCut)
