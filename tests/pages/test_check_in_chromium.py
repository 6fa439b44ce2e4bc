import contextlib
import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import tilecar
from tilecar.study.pairing import pair_up

from .survey import PAINT, User, marks, plots, within


@contextlib.contextmanager
def running(labels):
    """Start the command, give its address, and kill it."""
    command = [sys.executable, "-m", "tilecar", "check", labels, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


@pytest.fixture
def labels(draw):
    return draw(12)


@pytest.fixture
def page(labels):
    with tilecar.check(labels, browser=False, wait=False) as page:
        yield page


def assert_same_places(found, expected):
    assert len(found) == len(expected) == len(pair_up(found, expected, 0.1)[0])


def busy_plot(user, survey):
    """Go on to a plot with several cars, and return those."""
    while len(cars := within(user.plot, survey.found)) < 3:
        user.press("ArrowRight")
    return cars


def test_a_sample_is_corrected_by_mouse_and_keys_through_a_kill(draw, survey, survey_scan, new_tab):
    labels = draw(30)
    with running(labels) as url:
        first = User(new_tab(url), labels)
        for _ in range(13):
            first.correct(survey)
            first.press("Enter")
        assert all(each.startswith(url) for each in first.tab.requests_made)
        assert first.tab.errors == []
    assert plots(labels).checked.sum() == 13
    actions = first.actions
    first.press("Enter")
    assert ("has stopped" in first.text("notice"), first.text("heading")) == (True, "Plot 14")
    first.tab.close()
    first.tab.errors.clear()

    with running(labels) as url:
        second = User(new_tab(url), labels)
        assert second.text("heading") == "Plot 14"
        for _ in range(17):
            second.correct(survey)
            second.press("Enter")
        second.tab.get_by_text("Exact").wait_for()
        assert second.text("figure") == str(len(survey.cars))
        assert "Every plot is checked" in second.text("curtain")
        second.tab.close()
    assert actions + second.actions == 30 + 25
    assert plots(labels).checked.all()
    for found, expected in zip(marks(labels), (survey.cars, survey.lorries), strict=True):
        assert_same_places(found, expected)
    assert tilecar.count(survey_scan, labels=labels).attrs["count"]["cars_corrected"] == len(survey.cars)


def test_marks_lie_on_their_cars_and_keys_change_the_view(page, labels, survey, new_tab):
    user = User(new_tab(page.url), labels)
    cars = busy_plot(user, survey)

    def screen():
        return np.asarray(Image.open(io.BytesIO(user.tab.screenshot())).convert("RGB"), int)

    def colour(picture, xy):
        return picture[tuple(np.floor(user.on_screen(xy)).astype(int)[::-1])]

    plain = screen()
    for xy in cars:
        assert np.abs(colour(plain, xy) - PAINT).max() < 40
        assert colour(plain, np.add(xy, (1.15, 0)))[2] > 200  # its ring
    user.press("h")
    bare = screen()
    assert (colour(bare, np.add(cars[0], (1.15, 0))) != colour(plain, np.add(cars[0], (1.15, 0)))).any()
    user.press("b")
    assert screen().mean() > bare.mean() + 10
    user.click(cars[0])  # this only brings the marks back
    assert user.text("badge") == ""

    before = np.subtract(user.on_screen(cars[0]), user.on_screen(cars[1]))
    user.tab.mouse.wheel(0, -200)
    user.press("+")
    user.tab.mouse.down()
    user.tab.mouse.move(500, 300, steps=3)
    user.tab.mouse.up()
    assert np.subtract(user.on_screen(cars[0]), user.on_screen(cars[1])) == pytest.approx(
        before * 2**0.5 * 1.5, rel=0.02
    )
    assert user.text("badge") == ""  # a drag is no click
    user.press("0")
    assert np.subtract(user.on_screen(cars[0]), user.on_screen(cars[1])) == pytest.approx(before)


def test_undo_going_back_and_a_reload_lose_nothing(page, labels, survey, new_tab):
    user = User(new_tab(page.url), labels)
    cars, name, stored = busy_plot(user, survey), user.text("heading"), marks(labels)[0]
    user.click(cars[0])
    user.click(cars[1])
    user.press("z")
    user.click(np.add(user.plot.geometry.bounds[:2], (-2, 12)))
    assert "outside the plot" in user.text("notice")
    user.tab.reload()
    user.wait()
    assert (user.text("heading"), user.text("badge")) == (name, "Not saved yet")
    assert_same_places(marks(labels)[0], stored)

    user.tab.keyboard.down("Enter")
    user.wait()
    user.tab.keyboard.down("Enter")  # held down
    user.tab.keyboard.up("Enter")
    user.wait()
    assert plots(labels).checked.sum() == 1
    assert_same_places(marks(labels)[0], stored[np.hypot(*(stored - cars[0]).T) > 0.1])

    user.press("ArrowLeft")
    assert (user.text("heading"), user.text("badge")) == (name, "Checked")
    user.click(cars[0])
    user.press("Space")
    assert_same_places(marks(labels)[0], stored)


@pytest.mark.parametrize("is_noticed", [False, True], ids=["on finishing", "before"])
def test_a_second_tab_overwrites_nothing_unseen(page, labels, survey, new_tab, is_noticed):
    first = User(new_tab(page.url), labels)
    cars, stored = busy_plot(first, survey), marks(labels)[0]
    second = User(new_tab(first.tab.url), labels)
    if not is_noticed:
        second.tab.route("**/sample", lambda route: None)
    second.click(cars[1])
    first.click(cars[0])
    first.press("Enter")
    if is_noticed:
        second.tab.evaluate("dispatchEvent(new Event('focus'))")
    else:
        second.press("Enter")
    second.tab.get_by_text("your corrections to it were not saved").wait_for()
    assert second.tab.locator("#marks .removed").count() == 0
    assert_same_places(marks(labels)[0], stored[np.hypot(*(stored - cars[0]).T) > 0.1])


def test_the_estimate_follows_and_one_button_adds_plots(page, labels, survey, survey_scan, new_tab):
    user = User(new_tab(page.url), labels)
    assert user.text("interval") == ""
    for _ in range(12):
        user.correct(survey)
        user.press("Enter")
    user.tab.locator("#estimate:not(.stale)").wait_for()
    totals = tilecar.count(survey_scan, labels=labels).attrs["count"]
    shown = [int(word) for word in f"{user.text('figure')} {user.text('interval')}".split() if word.isdigit()]
    assert shown == pytest.approx([totals[f"cars_{part}"] for part in ("corrected", "low", "high")], abs=0.6)

    user.tab.get_by_text("Add 10 plots").click()
    user.wait()
    user.press("Enter")  # which must not press the button again
    assert plots(labels).checked.tolist() == [True] * 13 + [False] * 9
    user.tab.get_by_text("Stop checking").click()
    user.tab.get_by_text("You can close this tab").wait_for()
    user.tab.close()
    page.wait()
