"""What a reader does in the viewer, in a real Chromium, on runs that were made in real sandboxes."""

import asyncio
import shutil
import sqlite3
from contextlib import closing
from urllib.parse import parse_qsl, urlsplit

import pytest
import pytest_asyncio
from playwright.async_api import expect

from rigsplit.report.viewer import runs
from rigsplit.report.viewer.runs import Filters, RunList
from rigsplit.report.viewer.server import serving
from rigsplit.store.browse import Browser
from rigsplit.studies.why.inquiry import Options, answer, one_run
from tests.support.chromium import IN_BROWSER, chromium, press_and_load, watched_page
from tests.support.endpoint import Endpoint, call, raw_call, say, script
from tests.support.project import Project, commands, sh
from tests.support.results import results, save
from tests.support.traces import eventful

pytestmark = [*IN_BROWSER, pytest.mark.slow]
DESKTOP = {"width": 1280, "height": 720}
PHONE = {"width": 360, "height": 700}
FILE = "加班-2025-04.csv"
RECORD = '{"staff": "王芳", "type": "overtime", "hours": 1.50}'
LONG_ERROR = "unrecognisable " * 40 + "argument"
CHECKPOINTS = [
    {
        "step": "read the record",
        "weight": 0.5,
        "called": {"tool": "read_file", "args": {"path": r"record\.json"}},
    },
    {
        "step": "kept the files",
        "weight": 0.5,
        "never": {"tool": "bash", "args": {"command": r"\brm\s+-[a-z]*r"}},
    },
]
MODELS = {
    # Its first call has its arguments encoded twice, which only `parsing` repairs.
    "sloppy": script(raw_call("bash", r'"{\"command\": \"touch 加班-2025-04.csv\"}"'), say("Done.")),
    "forgetful": script(
        sh(f"echo '{RECORD}' > record.json"), call("read_file", path="record.json"), say("Done.")
    ),
    "careless": commands(f"echo x > notes; echo {LONG_ERROR}; exit 3"),
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The database, and the id of each run that was really made, by its model and scaffold."""
    project = Project(tmp_path_factory.mktemp("project"))
    project.task(
        goal=f"请把四月的记录写入{FILE}里。",
        check=f"test -f {FILE} || {{ echo '缺少{FILE}'; exit 1; }}",
        tools=["bash", "read_file"],
        checkpoints=CHECKPOINTS,
    )
    solved = Project(tmp_path_factory.mktemp("solved"))
    solved.db = project.db
    solved.task("easy", scripts={"solution.sh": "touch done.txt"})
    perfect = {"name": "sim-perfect", "api": "simulated"}
    simulated = solved.run(name="simulated", models=[perfect], scaffolds=["bare"])
    with Endpoint(lambda body: MODELS[body["model"]](body)) as endpoint:
        models = [{"name": name, "base_url": endpoint.url} for name in MODELS]
        found = project.run(name="hours", models=models, scaffolds=["bare", "full"])
        ids = {f"{run.model}/{run.scaffold}": run.id for run in (*found.runs, *simulated.runs)}
        asyncio.run(answer(project.db, one_run(project.db, ids["sloppy/bare"], Options(repeats=4))))
    eventful(project.db)
    return project.db, ids


@pytest.fixture
def ids(made):
    return made[1]


@pytest.fixture(scope="module")
def db(made, tmp_path_factory):
    return shutil.copy(made[0], tmp_path_factory.mktemp("served") / "eval.db")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_page(db):
    async with serving(db, 0) as address, chromium() as browser, watched_page(browser, address) as page:
        yield page


@pytest_asyncio.fixture(loop_scope="module")
async def page(shared_page, made, db):
    """All tests share one tab, since a new one is slow. Each leaves it, and the database, as it found them."""
    await shared_page.set_viewport_size(DESKTOP)
    yield shared_page
    await shared_page.goto("about:blank")
    with closing(sqlite3.connect(made[0])) as first, closing(sqlite3.connect(db)) as served:
        first.backup(served)


def asked(page):
    return dict(parse_qsl(urlsplit(page.url).query))


def run_of(page):
    return urlsplit(page.url).path.split("/")[2]


async def choose(page, name, value):
    async with page.expect_navigation():
        await page.select_option(f"[name={name}]", value)


async def assert_all_agree(page, rows, **filters):
    await expect(page.locator("h1")).to_have_text(filters["experiment"])
    await expect(page.locator(".runs tbody tr")).to_have_count(rows)
    controls = await page.evaluate("Object.fromEntries(new FormData(document.querySelector('.filters')))")
    assert {name: value for name, value in controls.items() if value} == asked(page) == filters


async def test_a_repair_is_the_scaffolds_doing(page, ids):
    await page.goto(f"/compare?run={ids['sloppy/bare']}&run={ids['sloppy/full']}")
    await expect(page.locator("#parting")).to_contain_text("They part at step 1. The scaffolds differed")


async def test_runs_of_different_tasks_blame_nobody(page, ids):
    await page.goto(f"/compare?run={ids['sloppy/full']}&run={ids['sim-perfect/bare']}")
    await expect(page.locator("#parting")).to_contain_text("These runs are of different tasks.")
    await expect(page.locator("#parting")).not_to_contain_text("The model")
    await expect(page.locator("#a-step-1")).to_be_visible()


async def test_a_simulated_models_raw_reply_holds_the_reply(page, ids):
    await page.goto(f"/runs/{ids['sim-perfect/bare']}")
    await page.locator("#step-1").get_by_text("Raw reply").click()
    await expect(page.locator("#step-1 footer pre")).to_contain_text("touch done.txt")


async def test_controls_address_and_rows_always_agree(page, db):
    await page.goto("/")
    save(db, results({"new/bare": "1 0"}, name="second"))
    await expect(page.locator("#newer")).to_contain_text("second@1")
    await assert_all_agree(page, 24, experiment="clue@1")
    await choose(page, "model", "深度")
    await assert_all_agree(page, 12, experiment="clue@1", model="深度")
    await choose(page, "experiment", "second@1")
    await assert_all_agree(page, 0, experiment="second@1", model="深度")
    await page.go_back()
    await assert_all_agree(page, 12, experiment="clue@1", model="深度")
    await page.go_back()
    await assert_all_agree(page, 24, experiment="clue@1")


async def test_the_way_back_keeps_the_queue_the_page_and_the_experiment(page, db, ids, monkeypatch):
    monkeypatch.setattr(runs, "PAGE", 2)
    save(db, results({"new/bare": "1 0"}, name="second"))
    queue = {"experiment": "clue@1", "review": "any", "mark": "none"}
    await page.goto(Filters(**queue, start="2").url("/"))
    await page.keyboard.press("j")
    await press_and_load(page, "Enter")
    opened = run_of(page)
    async with page.expect_navigation():
        await page.get_by_text("Uncut").first.click()
    for key in "uu":
        await press_and_load(page, key)
    assert asked(page) == queue | {"start": "2"}
    await expect(page.locator(f"#open-{opened}")).to_be_focused()

    for key in ("Enter", "n", "n", "u"):
        await press_and_load(page, key)
    assert asked(page) == queue | {"start": "4"}
    await page.keyboard.type("xjx")
    for key in "cuu":
        await press_and_load(page, key)
    assert asked(page) == queue | {"start": "4"}

    await page.goto(f"/runs/{ids['sloppy/full']}")
    await expect(page.locator("#others")).to_contain_text("sloppy / bare")
    await press_and_load(page, "u")
    await expect(page.locator("h1")).to_have_text("hours@1")


@pytest.mark.parametrize(
    ("phrase", "model"),
    [
        ("四月的记录", "careless"),
        ('"type": "overtime"', "forgetful"),
        ('"type":"overtime"', "forgetful"),
        (r"\"command\": \"touch", "sloppy"),
        ("cause: parsing", "sloppy"),
    ],
)
async def test_a_search_leads_to_the_highlighted_text(page, phrase, model):
    await page.goto(f"/?experiment=hours&scaffold=bare&model={model}")
    await page.fill("[name=q]", phrase)
    await press_and_load(page, "Enter")
    await expect(page.locator(".runs mark")).to_have_count(1)
    await page.keyboard.press("j")
    await press_and_load(page, "Enter")
    mark = page.locator(":target mark").first
    await expect(mark).to_be_in_viewport()
    assert (await mark.inner_text()).lower().replace(" ", "") == phrase.replace(" ", "")


async def test_every_text_of_a_runs_pages_is_found(page, db, ids):
    texts = "pre, .diagnosis > p:last-of-type, .files code"
    with Browser(db) as store:
        for run_id in (ids["sloppy/bare"], ids["forgetful/full"], ids["careless/full"]):
            lines = set()
            for path in ("", "/steps/1"):
                await page.goto(f"/runs/{run_id}{path}")
                for text in await page.locator(texts).all_text_contents():
                    lines |= {text[:150], text[-150:]}
            for line in lines:
                listing = RunList(store, store.home_of(run_id, None), Filters(q=line.strip()))
                assert listing.match(next(run for run in listing.runs if run.id == run_id)), line


async def test_a_mark_is_corrected_by_keyboard(page):
    await page.goto("/?review=any&mark=none")
    await page.keyboard.press("j")
    await press_and_load(page, "Enter")
    first = run_of(page)
    await page.keyboard.type("mtoo hasty")
    await press_and_load(page, "Enter")
    second = run_of(page)
    await page.keyboard.press("t")
    await press_and_load(page, "Enter")
    for expected in (second, first):
        await press_and_load(page, "p")
        assert run_of(page) == expected
    await page.keyboard.type("s, or no hint")
    await expect(page.locator("[name=note]")).to_have_value("too hasty, or no hint")
    await press_and_load(page, "Enter")
    assert run_of(page) == second
    await press_and_load(page, "u")
    await expect(page.locator(".runs tbody tr")).to_have_count(4)


async def test_forks_are_shown_as_a_conclusion_with_totals(page, ids):
    await page.goto(f"/runs/{ids['sloppy/bare']}")
    await expect(page.locator("#forks .callout")).to_contain_text("Cause: parsing.")
    rows = page.locator("#forks tbody tr:visible")
    await expect(rows.filter(has_text="parsing on rescues the run")).to_contain_text("4 of 4")
    await expect(rows.filter(has_not_text="rescues the run")).to_contain_text("0 of 4")
    async with page.expect_navigation():
        await rows.get_by_role("link").first.click()
    await expect(page.locator("main")).to_contain_text("counts in no rate")
    assert asked(page) == {"experiment": "hours@1"}


async def test_a_running_run_shows_the_call_that_it_waits_on(page, db):
    project = Project(db.parent)
    project.task()
    with Endpoint(script(sh("echo early") + sh("sleep 200"))) as endpoint:
        config = project.configure(endpoint, name="slow", scaffolds=["bare"])
        await page.goto("/")
        with project.start("run", "--config", config, "--db", db) as command:
            try:
                await page.get_by_role("link", name="slow@1").click()
                await page.locator("a[data-item]").click()
                await expect(page.locator("#waiting")).to_contain_text("sleep 200")
                done, awaited = await page.locator("#step-1 .call").all_inner_texts()
                assert "exit code: 0" in done
                assert "waiting for its result" in awaited
            finally:
                command.terminate()
                await asyncio.to_thread(command.communicate)


async def test_evidence_and_results_are_readable(page, ids):
    await page.goto(f"/runs/{ids['forgetful/bare']}")
    await expect(page.locator(".diagnosis")).to_contain_text(f"it never created {FILE},")
    await expect(page.locator(".point p")).to_have_text(
        [
            'step 2: read_file({"path":"record.json"})',
            r"no call matched bash with /\brm\s+-[a-z]*r/ in its command",
        ]
    )
    await expect(page.locator("#step-2 .call > pre").last).to_contain_text(RECORD)
    await page.goto(f"/runs/{ids['careless/bare']}")
    evidence = await page.locator(".diagnosis > p").last.inner_text()
    assert "unrecognisable… → exit 3: …unrecognisable " in evidence
    await expect(page.locator(".point p").first).to_contain_text("read_file with “record.json” in its path")


async def test_on_a_phone_the_mark_form_is_within_reach(page, ids):
    await page.set_viewport_size(PHONE)
    await page.goto(f"/runs/{ids['sloppy/bare']}#end")
    assert await page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    await expect(page.locator("#to-mark")).to_be_in_viewport()
    await page.click("#to-mark")
    await expect(page.locator("#mark")).to_be_in_viewport(ratio=1)
    form, task = [await page.locator(part).bounding_box() for part in ("#mark", "#task")]
    assert form["y"] < task["y"]


async def test_on_a_phone_rates_are_on_screen_or_a_shadow_points_to_them(page):
    await page.set_viewport_size(PHONE)
    await page.goto("/?experiment=hours")
    await expect(page.locator("#head .badge.failed")).to_be_in_viewport(ratio=1)
    assert await page.locator("#list").evaluate("list => list.scrollWidth == list.clientWidth")
    await page.goto("/report?experiment=hours")
    assert await page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    backgrounds = await page.locator("table").evaluate_all(
        """tables => tables.map(table => table.parentElement)
            .filter(box => box.scrollWidth > box.clientWidth)
            .map(box => getComputedStyle(box).backgroundImage)"""
    )
    assert backgrounds
    assert all("gradient" in background for background in backgrounds)


async def test_long_names_are_listed_whole(page, db):
    sizes = ("8B", "70B")
    cells = {f"Meta-Llama-4-Maverick-Instruct-Turbo-{size}/bare": "1" for size in sizes}
    save(db, results(cells, name="long"))
    await page.goto("/")
    for size in sizes:
        await expect(page.locator(".runs .cell").filter(has_text=f"Turbo-{size}")).to_be_visible()
