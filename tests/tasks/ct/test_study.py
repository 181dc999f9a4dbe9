"""The reader study, in Chromium."""

import re
import subprocess
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from tasks.ct.study.store import EVERYONE, Study
from tasks.registry import load_task
from tasks.synthetic import write_synthetic_data
from tests.support.browser import open_page
from tests.support.commands import FEDMORE, error_of, fedmore, fedmore_json
from tests.support.ct import untrained_model

LEVELS = {"reference": -60, "fbp": 40, "pd-wgan": 140}
"""Each method's slices are flat at its level, so that the test can tell what the reader sees."""


@pytest.fixture
def file(tmp_path):
    Study.create(
        tmp_path / "study.db", {n: np.full((2, 8, 8), float(v)) for n, v in LEVELS.items()}
    )
    return tmp_path / "study.db"


@contextmanager
def serving(file):
    command = [*FEDMORE, "ct", "study", "serve", file, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


@pytest.fixture
def page():
    with open_page() as page:
        yield page


def begin(page, link, reader):
    page.goto(link)
    page.get_by_label("Your name").fill(reader)
    page.get_by_role("button", name="Begin").click()


def grey(page):
    return page.locator("canvas").evaluate(
        "c => c.getContext('2d').getImageData(0, 0, 1, 1).data[0]"
    )


def score_slices(page, numbers):
    for number in numbers:
        expect(page.get_by_role("heading")).to_have_text(f"Slice {number} of 6")
        level = {64: 1, 128: 3, 191: 5}[grey(page)]
        for criterion, score in (("Noise", level), ("Artefacts", 6 - level), ("Diagnostic", 2)):
            page.get_by_role("group", name=criterion).get_by_label(f"{score} ").check()
        page.get_by_role("button", name="Save").click()


def test_a_reader_scores_blind_across_a_restart(file, page):
    reader, seen = "=<b>Reader</b> A", []
    page.on("response", lambda response: seen.append(f"{response.url} {response.headers}"))
    page.on("pageerror", lambda error: pytest.fail(str(error)))
    with serving(file) as link:
        begin(page, link, reader)
        score_slices(page, [1, 2])
        expect(page.get_by_role("heading")).to_have_text("Slice 3 of 6")
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_role("heading")).to_have_text("Slice 3 of 6")
        origin, _, token = link.partition("#")
        with httpx.Client(trust_env=False, headers={"Authorization": f"Bearer {token}"}) as client:
            bodies = [client.get(entry.split()[0]).text for entry in seen]
        everything = " ".join([page.content(), *seen, *bodies])
        assert all(entry.startswith(origin) for entry in seen)
        assert not re.search(r"\b(reference|fbp|tv|pd|wgan|unet)\b", everything, re.IGNORECASE)

    score_slices(page, [3])
    expect(page.get_by_role("alert")).to_contain_text("did not get through")
    with serving(file) as link:
        begin(page, link, f" {reader.upper()} ")
        score_slices(page, [3, 4, 5, 6])
        expect(page.get_by_role("heading")).to_have_text("Thank you")

    rows = fedmore_json("ct", "study", "summary", file)
    assert [tuple(row.values()) for row in rows] == [
        (who, method, 2, noise, 6 - noise, 2)
        for who in (reader.casefold(), EVERYONE)
        for method, noise in (("fbp", 3), ("pd-wgan", 5), ("reference", 1))
    ]
    assert "\n'=<b>reader" in fedmore("ct", "study", "summary", file, "--csv").stdout


def test_a_misspelt_name_starts_no_new_reader_and_every_score_is_exported(file, page):
    with serving(file) as link:
        begin(page, link, "Reader A")
        score_slices(page, [1, 2])
        expect(page.get_by_role("heading")).to_have_text("Slice 3 of 6")
        page.goto("about:blank")
        begin(page, link, "Raeder A")
        expect(page.get_by_role("alert")).to_contain_text("Nobody has scored as")
        page.get_by_role("button", name="reader a").click()
        score_slices(page, [3])
        expect(page.get_by_role("heading")).to_have_text("Slice 4 of 6")

        page.route("**/api/scores*", lambda route: None)
        score_slices(page, [4])
        expect(page.get_by_role("alert")).to_contain_text("did not get through", timeout=60_000)
    rows = fedmore_json("ct", "study", "scores", file)
    assert [(row["reader"], row["place"]) for row in rows] == [("reader a", n) for n in (1, 2, 3)]
    assert all(
        row["noise"] == {"reference": 1, "fbp": 3, "pd-wgan": 5}[row["method"]] for row in rows
    )


def test_window_zoom_and_going_back(file, page):
    with serving(file) as link:
        begin(page, link, "B")
        score_slices(page, [1])
        expect(page.get_by_role("heading")).to_have_text("Slice 2 of 6")
        page.get_by_role("button", name="Back").click()
        expect(page.get_by_role("group", name="Diagnostic").get_by_label("2 poor")).to_be_checked()
        before, width = grey(page), page.locator("canvas").bounding_box()["width"]
        page.get_by_role("button", name="Lung").click()
        page.get_by_label("Zoom").fill("3")
        assert grey(page) == {64: 219, 128: 236, 191: 253}[before]
        assert page.locator("canvas").bounding_box()["width"] == pytest.approx(3 * width)


def test_nothing_is_served_or_saved_without_the_token_or_outside_the_scale(file):
    query, scores = {"reader": "a", "position": 0}, {"noise": 6, "artefacts": 1, "quality": 1}
    with serving(file) as link, httpx.Client(trust_env=False) as client:
        origin, _, token = link.partition("#")
        assert origin.startswith("http://127.0.0.1:")
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            for verb, path in (
                ("GET", "readers"),
                ("GET", "progress"),
                ("GET", "pixels"),
                ("PUT", "scores"),
            ):
                response = client.request(
                    verb, f"{origin}api/{path}", params=query, headers=headers
                )
                assert response.status_code == 401
        client.headers["Authorization"] = f"Bearer {token}"
        assert client.get(f"{origin}api/progress", params=query).json() == [None] * 6
        assert client.put(f"{origin}api/scores", params=query, json=scores).status_code == 422
    assert "Nobody has scored" in error_of("ct", "study", "summary", file)


def test_each_reader_has_an_order_of_their_own(file):
    study, firsts = Study(file), set()
    for reader in map(str, range(60)):
        study.progress(reader)
        firsts.add(study.pixels(reader, 0))
    assert len(firsts) == len(LEVELS)


def test_a_study_is_made_from_models_and_data(tmp_path):
    write_synthetic_data(load_task({"task": "ct"}), tmp_path / "data", samples=30, seed=0)
    (tmp_path / "model").write_bytes(untrained_model().to_bytes())
    command = "ct", "study", "new", "study.db", "model", "--data=data", "--slices=2"
    assert "Wrote 8 images" in fedmore(*command, cwd=tmp_path).stdout
    assert "exists already" in error_of(*command, cwd=tmp_path)
    study = Study(tmp_path / "study.db")
    slices = [np.frombuffer(study.pixels("a", n), "<i2") for n in range(len(study.progress("a")))]
    assert all(pixels.min() == -1000 and pixels.max() > 100 for pixels in slices)
    assert "not a reader study" in error_of("ct", "study", "serve", tmp_path / "model")
