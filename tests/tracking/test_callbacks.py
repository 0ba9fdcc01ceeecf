"""`jaxinv.run` passes its events to the user's callbacks, and validates `callbacks` and `log` first."""

import sys

import pytest

import jaxinv
from tests.support import assert_identical, make_spec


def test_every_callback_receives_every_event():
    first, second, single = [], [], []
    jaxinv.run(make_spec(), callbacks=[first.append, second.append])
    jaxinv.run(make_spec(), callbacks=single.append)
    assert first == second == single
    progress = [event for event in first if isinstance(event, jaxinv.ProgressEvent)]
    assert (progress[0], progress[-1]) == (("tune", "runs", 0, 64), ("tune", "runs", 64, 64))


def test_exception_in_callback_stops_sweep_that_can_be_resumed(tmp_path):
    def stop_at_confirm_stage(event):
        if isinstance(event, jaxinv.ProgressEvent) and event.task == "confirm":
            raise ZeroDivisionError

    spec = make_spec(confirm_replications=64)
    with pytest.raises(ZeroDivisionError):
        jaxinv.run(spec, tmp_path, callbacks=stop_at_confirm_stage)
    assert not jaxinv.load(tmp_path).complete
    assert_identical(jaxinv.run(spec, tmp_path), jaxinv.run(spec))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"callbacks": "tensorboard"}, "callbacks must be a function .* got callbacks='tensorboard'"),
        ({"callbacks": [print, 3]}, "callbacks must be a function"),
        ({"callbacks": 3}, "got callbacks=3"),
        ({"log": "tensorbord"}, "unknown tracker 'tensorbord'; did you mean 'tensorboard'"),
        ({"log": True}, "unknown tracker True; choose from tensorboard, mlflow"),
        ({"log": "tensorboard", "out": None}, "log='tensorboard' needs `out`"),
    ],
)
def test_invalid_argument_is_rejected_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(jaxinv.InputError, match=message):
        jaxinv.run(make_spec(), **{"out": tmp_path / "out"} | options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["tensorboard", "mlflow"])
def test_missing_extra_is_named_before_anything_is_written(name, tmp_path, monkeypatch):
    for module_name in [name, *(other for other in sys.modules if other.startswith(f"{name}."))]:
        monkeypatch.setitem(sys.modules, module_name, None)
    monkeypatch.delitem(sys.modules, f"jaxinv.tracking.{name}_writer", raising=False)
    with pytest.raises(jaxinv.InputError, match=rf"with the extra \[{name}\]"):
        jaxinv.run(make_spec(), tmp_path / "out", log=name)
    assert not (tmp_path / "out").exists()
