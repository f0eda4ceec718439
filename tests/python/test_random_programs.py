"""A short campaign of random_programs.py."""

from random_programs import campaign


def test_random_programs_agree_with_eager_and_few_calls_are_eager(device):
    faults, tally = campaign(range(300), device)
    assert not faults
    apart = tally["calls"] - tally["calls whose mutated arguments overlap"]
    assert apart > 600 and tally["other eager calls"] <= 0.05 * apart
