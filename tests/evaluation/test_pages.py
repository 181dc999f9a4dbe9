"""The dashboard and the report, in Chromium, during and after a real job."""

import csv

import httpx
import pytest
from playwright.sync_api import expect

from fedmore.protocol.status import State
from tests.support.browser import open_page
from tests.support.commands import error_of, fedmore
from tests.support.deployment import SITES

HOSTILE = '=<img src=x onerror="document.title=1">'
PHONE = {"width": 360, "height": 740}


@pytest.fixture
def page():
    with open_page() as page:
        page.requested, page.errors = [], []
        page.on("request", lambda request: page.requested.append(request.url))
        page.on("console", lambda message: page.errors.append(message.text))
        page.on("pageerror", page.errors.append)
        page.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)
        yield page


@pytest.fixture
def link(running):
    return fedmore(
        "coordinator", "dashboard", "--dir", running.folder / "coordinator"
    ).stdout.strip()


def fits_a_phone(page):
    page.set_viewport_size(PHONE)
    return page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_the_dashboard_is_on_loopback_read_only_and_needs_its_token(link, page):
    origin, _, token = link.partition("/#")
    assert origin.startswith("http://127.0.0.1:")
    with httpx.Client(base_url=origin, trust_env=False) as client:
        signed = {"Authorization": f"Bearer {token}"}
        assert client.get("/api/view", headers=signed).status_code == 200
        assert client.get("/api/view").status_code == 401
        assert client.post("/api/view", headers=signed).status_code == 405
    page.goto(f"{origin}/#wrong")
    expect(page.get_by_role("alert")).to_contain_text("whole link")
    assert "north" not in page.content()


def test_the_dashboard_follows_a_job_and_the_report_sums_it_up(deployment, link, page, tmp_path):
    for site in ("north", "south"):
        deployment.configure(site, share_local_model=True)
    deployment.configure("west", require_approval=True)
    deployment.set_fault("south", "hold round 3")
    settings = {**deployment.risk, "positive": ["1", HOSTILE], "cross_site": True, "quorum": 2}
    job = deployment.submit(**settings, rounds=5)
    queued = deployment.submit(**deployment.risk, quorum=4)
    page.goto(link.replace("#", f"?job={job}#"))
    sites, queue = page.locator("#sites tr"), page.locator("#queue tr")
    curve = page.get_by_role("img", name="synthetic validation auc")
    expect(curve.locator("circle")).to_have_count(2)
    expect(sites).to_contain_text(["connected", "needs its answer to go on.", "site approve"])
    expect(page.locator(".status")).to_contain_text("waiting for south")
    expect(queue.filter(has_text=queued)).to_contain_text("waiting")
    expect(page.get_by_text("By site, on synthetic validation data")).to_be_visible()
    page.get_by_text("Settings and versions").click()

    deployment.operator.cancel(queued)
    page.get_by_role("button", name=job).click()
    deployment.set_fault("south", "")
    expect(curve.locator("circle")).to_have_count(5)
    status = deployment.wait_for(job, lambda status: status.state == State.FINISHED)
    expect(page.locator(".figures")).to_contain_text(f"{status.test['auc']:.3f}")
    expect(page.get_by_text("auc of each model at each site")).to_be_visible()
    assert fits_a_phone(page)
    assert all(url.startswith(link.partition("#")[0]) for url in page.requested)

    report = (
        "job",
        "report",
        job,
        "--out",
        tmp_path / "r.html",
        f"--dir={deployment.folder / 'operator'}",
    )
    fedmore(*report)
    assert "exists already" in error_of(*report)
    page.goto((tmp_path / "r.html").as_uri())
    assert page.requested[-1] == page.url
    page.get_by_text("Settings and versions").click()
    expect(page.locator(".settings")).to_contain_text("<img src=x")
    for caption in ("Contributors", "ROC", "Confusion matrix", "Seconds a round", "auc by site"):
        expect(page.locator("figcaption").filter(has_text=caption)).to_be_visible()
    expect(page.locator(".notes")).to_contain_text("west missed 5 rounds")
    expect(page.locator(".notes")).to_contain_text("over all sites is flattered")
    assert fits_a_phone(page)
    assert (page.locator("img").count(), page.errors) == (0, [])
    rounds = list(csv.DictReader((tmp_path / "r-rounds.csv").open()))
    assert [row["sites"] for row in rounds] == [" ".join(SITES[:2])] * 5
