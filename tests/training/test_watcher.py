from pathlib import Path
from unittest.mock import Mock, call

import pytest

import nntrain
from nntrain.training.watcher import Watcher, WatcherList, combine_watchers, report_below_chance
from nntrain.utils.errors import CheckError, InputError, Interrupted
from tests.support.configs import create_tiny_config


def create_mock_watchers(hook, results):
    watchers = [Mock(spec=Watcher) for _ in results]
    for watcher, result in zip(watchers, results, strict=True):
        getattr(watcher, hook).return_value = result
    return watchers


def test_list_overrides_every_hook():
    hooks = {name for name in vars(Watcher) if not name.startswith("_")}
    assert hooks <= vars(WatcherList).keys()


@pytest.mark.parametrize(
    ("hook", "arguments"),
    [
        ("note", ("text",)),
        ("started", (0, 10)),
        ("stepped", (1, 0.5)),
        ("evaluated", ({"step": 1}, None)),
        ("ended", ()),
        ("defer_interrupts", ()),
    ],
)
def test_list_forwards_event_in_order(hook, arguments):
    recorder = Mock()
    getattr(WatcherList([recorder.first, recorder.second]), hook)(*arguments)
    expected = [getattr(call.first, hook)(*arguments), getattr(call.second, hook)(*arguments)]
    assert recorder.mock_calls == expected


@pytest.mark.parametrize("results", [(False, False), (True, False), (False, True)])
@pytest.mark.parametrize(
    ("hook", "arguments"), [("should_stop", ()), ("handle_below_chance", ("finding", Path("run")))]
)
def test_list_queries_every_watcher(hook, arguments, results):
    watchers = create_mock_watchers(hook, results)
    assert getattr(WatcherList(watchers), hook)(*arguments) is any(results)
    for watcher in watchers:
        getattr(watcher, hook).assert_called_once_with(*arguments)


def test_list_ends_remaining_watchers_after_exception():
    failing, remaining = create_mock_watchers("ended", [None, None])
    failing.ended.side_effect = RuntimeError("injected")
    with pytest.raises(RuntimeError, match="injected"):
        WatcherList([failing, remaining]).ended()
    remaining.ended.assert_called_once_with()


def test_list_updates_every_download_bar():
    bars = [Mock(), Mock()]
    watchers = create_mock_watchers("create_download_bar", [bars[0], None, bars[1]])
    combined = WatcherList(watchers).create_download_bar("data.zip")
    combined.total = 100
    combined.update(40)
    combined.reset()
    combined.close()
    assert combined.total == 100
    for bar in bars:
        assert bar.total == 100
        assert bar.method_calls == [call.update(40), call.reset(), call.close()]


def test_list_has_no_download_bar_by_default():
    assert WatcherList([Watcher(), Watcher()]).create_download_bar("data.zip") is None


def test_below_chance_fails_unless_a_watcher_accepts_it():
    with pytest.raises(CheckError, match=r"worse than chance.*reversed.*saved in run"):
        report_below_chance(WatcherList([Watcher()]), "worse than chance", Path("run"))
    accepting = create_mock_watchers("handle_below_chance", [True])
    report_below_chance(WatcherList([Watcher(), *accepting]), "worse than chance", Path("run"))


def test_combines_none_one_or_several_watchers():
    watcher = Watcher()
    assert combine_watchers(None).should_stop() is False
    assert combine_watchers([]).should_stop() is False
    assert combine_watchers(watcher) is watcher
    assert combine_watchers((watcher, watcher)).watchers == (watcher, watcher)


@pytest.mark.parametrize("value", [Watcher, [Watcher(), None], "console", print])
def test_rejects_value_that_is_not_a_watcher(value):
    with pytest.raises(InputError, match=r"watcher: .* is not an instance of nntrain\.Watcher"):
        combine_watchers(value)


def test_fit_calls_hooks_in_documented_order():
    watchers = create_mock_watchers("should_stop", [False, False])
    nntrain.fit(create_tiny_config(), {"train.steps": 2}, watcher=watchers)
    expected = ["started", "stepped", "should_stop", "stepped", "should_stop", "evaluated", "ended"]
    for watcher in watchers:
        hooks = [name for name, _, _ in watcher.method_calls]
        assert [name for name in hooks if name not in ("note", "defer_interrupts")] == expected
        watcher.started.assert_called_once_with(0, 2)


def test_one_watcher_of_a_list_stops_fit():
    watchers = create_mock_watchers("should_stop", [True, False])
    with pytest.raises(Interrupted, match="stopped after step 1,"):
        nntrain.fit(create_tiny_config(), watcher=watchers)
    watchers[1].ended.assert_called_once_with()
