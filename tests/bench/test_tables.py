from bench import release, speed
from bench.job import Chat, Moment, Run
from bench.plots import mean_curve, spread


def test_curves_are_averaged_as_steps():
    assert mean_curve([[(0, 0), (10, 1)], [(0, 0.5), (20, 0)]]) == [(0, 0.25), (10, 0.75), (20, 0.5)]
    assert (spread([2, 2]), spread([1, 5])) == ("2", "3 (1 to 5)")


def test_a_checkpoint_takes_the_prompt_of_its_time():
    run = Run([Moment(0, Chat("a")), Moment(5, Chat("b")), Moment(9, Chat("c"))])
    assert [run.at(seconds).program.system for seconds in (0, 8.9, 9)] == ["a", "b", "c"]


def test_speed_on_the_virtual_clock(tmp_path, capsys):
    speed.main(
        ["--only", *speed.OURS, "--seeds", "1", "--steps", "2", "--picture", str(tmp_path / "speed.png")]
    )
    assert "at every step: yes" in capsys.readouterr().out
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")


def test_an_engine_is_busy_while_any_call_is_in_flight():
    assert release.busy_seconds([(5, 6), (0, 2), (1, 3), (1.5, 2)]) == 4
