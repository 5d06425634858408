import pytest

from nntrain.optim.schedules import CosineSchedule, LinearSchedule


def test_linear_schedule_warms_up_and_decays():
    schedule = LinearSchedule(warmup=0.2)
    factors = [schedule.get_lr_factor(step, total_steps=10) for step in (0, 1, 2, 6, 9)]
    assert factors == [0.5, 1, 1, 0.5, 0.125]


def test_cosine_schedule_halves_at_the_midpoint():
    factors = [CosineSchedule().get_lr_factor(step, total_steps=10) for step in (0, 5)]
    assert factors == pytest.approx([1, 0.5])
