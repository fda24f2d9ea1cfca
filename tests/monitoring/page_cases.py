"""The status page in Chromium. test_page.py runs these in a loopback-only namespace."""

from urllib.parse import urlencode

import pytest

from tests.monitoring.browser import Browser, Tab
from tests.support import until

ADMIN, TEAM = "a" * 32, "t" * 32
COLOUR = "getComputedStyle(e).backgroundColor"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("browser"))
    yield browser
    browser.close()


@pytest.fixture
def tab(browser):
    tab = Tab(browser)
    yield tab
    complaints = tab.complaints
    tab.close()
    assert not complaints


def test_it_follows_a_job_that_gathers_fails_and_runs_again(tab, start_server, swarm):
    server = start_server(lease=60)
    tab.open(f"http://{server.http}/")
    tab.expect("main", "No jobs yet")
    early = swarm(server, "resnet", 8, ranks=[0, 1, 2, 3, 4, 6, 7])
    tab.expect(".gathering-card", "Missing: rank 5")
    assert tab.each(".grid .missing", "e.textContent") == ["5"]
    early.close()

    job = swarm(server, "resnet", 8)
    job.progress(range(8), 2**60 + 1, "eval")
    job.block([0, 1], "shared-seed")
    tab.expect("#ranks .legend", "2 waiting")
    tab.expect("#ranks table", "eval · get 'shared-seed'")
    tab.expect("dl", f"{2**60 + 1:,}")

    job.fail(3, "ValueError: bad batch", "Traceback:\n  File train.py\nValueError: bad batch")
    tab.expect("#verdict", "ValueError: bad batch")
    assert tab.each(".grid .dead.suspect", "e.textContent") == ["3"]
    tab.click("#generation-1 summary")
    swarm(server, "resnet", 8)
    tab.expect("#generation-2", "running")
    tab.expect("#generation-1", "rank 3 (gpu-00, pid 4403)")
    until(lambda: "bad batch" not in tab.text("#verdict"), "a new verdict")
    assert len(tab.each(".grid .alive", "1")) == 8
    assert "File train.py" in tab.text("#generation-1"), "the traceback should have stayed open"

    assert all(url.startswith(f"http://{server.http}/") for url in tab.requests)
    server.kill()
    tab.expect("#banner", "does not answer")
    server.start()
    tab.expect("#pulse", "live")
    assert not tab.text("#banner")


def test_4096_ranks_fit_on_a_screen_and_the_odd_ones_stand_out(tab, start_server, swarm):
    server = start_server(lease=900, grace=900)
    job = swarm(server, "llama", 4096)
    job.drop([2500])
    job.leave([7])
    job.block([4095], "seed")
    tab.open(f"http://{server.http}/")
    tab.expect("#ranks .legend", "1 away")
    tab.expect("#ranks .legend", "1 waiting")
    tab.expect("#verdict .headline", "2500")
    boxes = tab.each(".grid i", "(r => [r.width, r.right, r.bottom])(e.getBoundingClientRect())")
    widths, rights, bottoms = zip(*boxes, strict=True)
    assert len(boxes) == 4096 and min(widths) >= 5 and max(rights) <= 1280 and max(bottoms) <= 900
    assert tab.each("#ranks tbody tr", "e.cells[0].textContent") == ["2500", "7", "4095"]
    cells, palettes = ", ".join(f'[data-rank="{rank}"]' for rank in (0, 7, 2500, 4095)), []
    for scheme in ("light", "dark"):
        tab.prefer(scheme)
        palettes += tab.each(f"{cells}, #ranks", COLOUR)
    assert len(set(palettes)) == 10
    tab.click('[data-rank="1234"]')
    tab.expect("tr.chosen", "gpu-154")
    tab.enter("#rank", "4000")
    tab.expect("tr.chosen", "gpu-500")
    assert sum("api/why" in url for url in tab.requests) < sum(
        "api/job?" in url for url in tab.requests
    )


def test_hostile_names_stay_text(tab, server, swarm):
    markup = '"><img src=x onerror=document.title=1><script>document.title=1</script>'
    name = f"{markup}#&rank=%41+\u202e\n" + "w" * 150
    job = swarm(server, name, 2, host=markup, run_id=markup)
    job.progress([0], 1, markup)
    job.fail(1, markup, f"</pre>{markup}\n\x1b[2J" + "w" * 2000)
    swarm(server, "__proto__", 1)
    tab.open(f"http://{server.http}/#job=__proto__")
    tab.expect("h1", "__proto__")
    tab.click(".job:not([aria-current])")
    tab.expect("h1", f"{markup}#&rank=%41+\\u202e\\n")
    tab.expect("#verdict .headline", markup)  # Its arrival moves what is below it.
    tab.click("#generations summary")
    for part in ("#ranks td.name", "#ranks td.wide", "#generations pre", "dl", "#jobs"):
        tab.expect(part, markup)
    assert "\\x1b[2J" in tab.text("#generations pre")
    assert not tab.each("#site img, #site script", "1") and tab.run("document.title") != "1"
    for width in (1280, 400):
        tab.resize(width, 900)
        assert tab.run("document.documentElement.scrollWidth") <= width
    tab.open(f"http://{server.http}/#{urlencode({'job': markup})}")
    tab.expect("main", f"There is no job '{markup}'")


def test_it_asks_for_a_token_and_keeps_it_out_of_urls(tab, start_server, swarm, tmp_path):
    tokens = tmp_path / "tokens"
    tokens.write_text(f"{ADMIN}\n{TEAM} jobs=nlp- read-only\n")
    server = start_server("--token-file", tokens)
    for job in ("nlp-bert", "nlp-t5", "cv-resnet"):
        swarm(server, job, 1, token=ADMIN)
    tab.open(f"http://{server.http}/")
    tab.expect("#login", "needs a token")
    tab.enter("#token", "wrong")
    tab.expect("#login", "does not know this token")
    tab.enter("#token", f" {TEAM} jobs=nlp- read-only")
    tab.expect("#jobs", "nlp-t5")
    assert "cv-resnet" not in tab.text("body") and tab.text("#totals") == "2 running"
    tab.enter("#search", "T5")
    until(lambda: tab.each(".job strong", "e.textContent") == ["nlp-t5"], "the search")
    tokens.write_text(f"{ADMIN}\n")
    tab.expect("#login", "does not know this token")
    assert "nlp-" not in tab.run("document.documentElement.textContent")
    tab.enter("#token", ADMIN)
    tab.expect("#totals", "3 running")
    tab.click("#forget")
    tab.expect("#login", "needs a token")
    assert tab.run("sessionStorage.length + localStorage.length + document.cookie.length") == 0
    assert not [
        url for url in [*tab.requests, tab.run("location.href")] if TEAM in url or ADMIN in url
    ]
