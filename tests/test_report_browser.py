"""The report in headless Chromium."""

import csv
import os
import shutil
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from planted import fit
from receivers import every_kind
from regimes import PlantedExperts, fit_experts
from reports import (
    ARENA_NAMES,
    HOSTILE,
    RISER,
    arena,
    arriving,
    dated,
    first_votes,
    fixture,
    grouped,
    hostile_rows,
    hostile_topics,
    hostile_votes,
    huge_topics,
    related_topics,
    with_retired_topics,
)
from running import eventually, metrics
from test_serve import serving
from toy_modes import HistogramModes

import streamspec
from streamspec.core.events import Event
from streamspec.core.registry import TASKS
from streamspec.pipeline.export import Exporter
from streamspec.report import content, items
from streamspec.report.content import Example
from streamspec.report.formatting import to_csv
from streamspec.report.page import write

pytestmark = pytest.mark.thorough

LAPTOP, PHONE = 1280, 390
DRAWN = "main[aria-busy=false]"
with_touch = pytest.mark.parametrize(
    "page", [{"has_touch": True, "is_mobile": True}], ids=["touch"], indirect=True
)
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        required = os.environ.get("STREAMSPEC_REQUIRE_CHROMIUM")
        (pytest.fail if required else pytest.skip)("the report's tests need chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def page(browser, request):
    """It fails the test on any error or dialogue, and lists its requests."""
    device = getattr(request, "param", {})
    page, problems = browser.new_page(viewport={"width": LAPTOP, "height": 800}, **device), []
    page.requested, page.problems = [], problems
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.stack))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: page.requested.append(request.url))
    yield page
    page.close()
    assert not problems


@pytest.fixture
def show(page, tmp_path):
    """Open a report, and check what holds of every one."""

    def show(snapshot, examples=(), width=PHONE):
        write(snapshot, path := tmp_path / "report.html", examples, HOSTILE[0])
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        page.wait_for_selector(DRAWN)
        assert page.text_content("h1") == HOSTILE[0]
        assert page.locator(".chart").count() == page.locator(".chart:has(.main-svg)").count()
        assert not page.locator("main img, main a, main script").count()
        assert not {"NaN", "undefined", "null", "false"} & set(page.inner_text("main").split())
        # The page clips, so its own width would hide what sticks out.
        assert page.evaluate("document.querySelector('main').scrollWidth") <= width

    yield show
    assert all(url.startswith(("data:", "blob:", tmp_path.as_uri())) for url in page.requested)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    with serving(folder) as port:
        yield folder, port


@pytest.fixture
def live(page, server):
    """A server, with a way to publish a snapshot and wait for it. The page polls it quickly."""
    (folder, port), exporter = server, Exporter(server[0], keep=1)
    page.add_init_script(
        "const wait = setTimeout; window.setTimeout = (f, ms) => wait(f, ms === 1000 ? 100 : ms)"
    )

    def publish(snapshot):
        pointer = exporter.publish(snapshot)
        eventually(lambda: metrics(port)["snapshot_number"] == pointer["number"])
        return pointer

    return SimpleNamespace(folder=folder, url=f"http://127.0.0.1:{port}/", publish=publish)


def words(page):
    return page.locator(".words bdi").all_text_contents()


def cells(page, column):
    return page.locator(f".board tbody .{column}").all_text_contents()


def chosen(page):
    return int(page.text_content("#detail h2 .chip"))


def focused(page):
    return page.evaluate("document.activeElement.id")


def download_table(page, name):
    with page.expect_download() as download:
        page.click(f"#csv-{name}")
    with download.value.path().open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def network():
    snapshot = fixture("network-snapshot-1.safetensors")
    a, b, c = snapshot.ids[:3]
    return replace(snapshot, links=((a, b, 0.6, 0.01), (a, c, -0.3, 0.02)), edges_withheld="")


def wide_experts():
    rows = PlantedExperts(256, 1).rows(400)
    return fit_experts(rows, n_experts=1).snapshot(), [Example(*row) for row in rows]


CASES = {
    "documents": lambda: (arriving()[2], dated(arriving()[1])),
    "one topic": lambda: (fit(streamspec.AnchorTopics(1), arriving()[1][:200]).snapshot(), []),
    "huge": lambda: (huge_topics(), []),
    "network": lambda: (network(), []),
    "ratings": lambda: (fixture("ratings-snapshot-1.safetensors"), []),
    "old experts": lambda: (fixture("experts-snapshot-1.safetensors"), []),
    "wide experts": wide_experts,
}


@pytest.mark.parametrize("case", CASES)
def test_a_page_is_drawn_and_fits_a_phone(case, page, show):
    snapshot, examples = CASES[case]()
    show(snapshot, examples)
    assert page.locator(".row").count() >= len(snapshot.ids)
    assert snapshot.reason in page.inner_text("header")


def test_experts_show_their_rules_equations_and_drift(page, show):
    rng = np.random.default_rng(0)
    km, is_flat = rng.gamma(3, 3, 1300), np.arange(1300) % 4 == 0
    fares = np.where(is_flat, 52, 3 + 2 * km) + rng.normal(0, 0.2, 1300) + (np.arange(1300) > 1200)
    zones = np.where(is_flat, HOSTILE[0], "town").tolist()
    rows = [({"km": a, "zone": b}, y) for a, b, y in zip(km, zones, fares, strict=True)]
    model = fit_experts(rows[:1200], n_experts=2, target="fare")
    show(model.snapshot())
    assert "Happening now" not in page.inner_text("main")
    assert page.locator(".rule bdi").all_text_contents().count(f"zone = {HOSTILE[0]}") == 1
    assert page.text_content(".equation >> nth=1").strip()[:9] in ("fare = 52", "fare ≈ 52")
    assert page.locator("#coefficients td").all_text_contents().count("–") == 4

    for x, y in rows[1200:]:
        model.learn_one(x, y)
    show(model.snapshot(), [Example(*row) for row in rows])
    assert "above the long-run model" in page.inner_text(".incident")
    assert "fare rose" in page.inner_text(".incident")
    assert "Lately add" in page.inner_text(".cards")
    assert "fare averaged" in page.inner_text("#events")


def test_a_task_without_a_section_of_its_own_shows_its_labels(page, show, monkeypatch):
    monkeypatch.setitem(TASKS, "modes", "toy_modes:MODES")
    model = HistogramModes()
    for value in [20, 70, 70] * 30:
        model.learn_one(value)
    show(model.snapshot())
    assert page.locator(".row bdi").all_text_contents() == ["around 70", "around 20"]


def test_the_slider_the_rows_the_keys_and_the_map_work(page, show):
    _, stream, snapshot = arriving()
    show(snapshot, dated(stream), LAPTOP)
    first, second, *_, last = (int(x.get_attribute("data-id")) for x in page.locator(".row").all())
    page.click(f"#row-{first} .name")
    page.press("#relevance", "Home")
    distinctive = words(page)
    page.press("#relevance", "End")
    assert words(page) == snapshot.top_words(12, 1)[first] != distinctive
    page.press(f"#row-{first}", "ArrowDown")
    assert words(page) == snapshot.top_words(12, 1)[second]
    assert page.locator("blockquote").count() == 4

    box = page.locator(f"#row-{last}").bounding_box()
    page.mouse.click(box["x"] + 0.7 * box["width"], box["y"] + box["height"] / 2)
    assert page.get_attribute(f"#row-{last}", "aria-pressed") == "true"
    bubble = page.locator("[aria-label='A map of the topics'] text", has_text=str(first)).first
    bubble.hover(force=True)
    page.wait_for_selector(".hovertext")
    bubble.click(force=True)
    page.wait_for_selector(f"#row-{first}[aria-pressed=true]")

    page.check("#source-stream")
    assert "as the model saw it then" in page.inner_text("main")
    assert page.evaluate("document.activeElement.id") == "source-stream"


def test_each_burst_has_a_label_and_an_arrival_comes_first(page, show):
    world, stream, snapshot = arriving()
    days = np.r_[
        np.linspace(0, 58, 2600), np.linspace(151, 152.9, 200), np.linspace(291, 292.9, 200)
    ]
    show(snapshot, [Example(x, time=86400 * day) for x, day in zip(stream, days, strict=True)])
    ticks = page.locator(".axis .xtick").all_text_contents()
    assert ticks[-2:] == ["1\u20132Jun", "19\u201320Oct"]
    assert page.locator(".row").first.get_attribute("data-id") == str(world.match(snapshot)[1][3])
    assert "weight" in page.text_content(".axis")


def test_hostile_words_stay_text_in_the_page_its_hover_labels_and_its_tables(page, show):
    show(snapshot := hostile_topics(), [Example({snapshot.words[0]: 3}, name=HOSTILE[2])])
    assert {word.rsplit(" ", 1)[0] for word in words(page)} <= {*HOSTILE, "a\\u202e\\ud800"}
    chart = page.locator("[aria-label='A map of the topics']")
    for point in chart.locator(".trace").first.locator(".point").all():
        point.hover(force=True)
        page.wait_for_selector(".hovertext")
        assert not page.locator(".hovertext a, .hovertext [style*=bold]").count()
    saved = {row["word"].rsplit(" ", 1)[0] for row in download_table(page, "words")}
    assert {"'=1+1", HOSTILE[0], "東京"} <= saved


def test_hostile_items_stay_text_in_charts_and_can_be_found_in_each_group(page, show):
    show(hostile_votes())
    page.set_viewport_size({"width": LAPTOP, "height": 800})  # where no name is cut
    ticks = page.locator("[aria-label='Disputed items'] .ytick")
    ticks.get_by_text(HOSTILE[2]).wait_for()
    assert set(HOSTILE[:7]) <= set(ticks.all_text_contents())
    assert page.locator("h2").all_text_contents()[:2] == ["Leaderboard", "Each group's order"]
    page.locator(".board button", has_text="=1+1").click()
    assert page.locator(".item[aria-pressed=true] bdi").all_text_contents() == ["=1+1"] * 2
    assert "'=1+1" in {row["item"] for row in download_table(page, "scores")}


def test_the_board_can_be_read_searched_drawn_over_time_and_saved(page, show):
    show(snapshot := arena())
    board, in_elo = snapshot.leaderboard(), snapshot.leaderboard(scale="elo")
    assert page.locator("h2").all_text_contents() == ["Leaderboard", "Tables"]
    assert cells(page, "who")[:2] == [f"Hamlet (id {RISER})", "Hamlet (id 0)"]
    assert set(HOSTILE[:7]) < set(cells(page, "who"))
    assert cells(page, "interval")[0] == f"{board[0].low:.2f} to {board[0].high:.2f}"
    assert page.locator(".track").first.bounding_box()["width"] > PHONE / 3
    assert "favour the item on the left" in page.inner_text("#facts")
    assert f"tie in {snapshot.tie_rate:.1%}" in page.inner_text("#facts")
    page.check("#units-elo")
    assert list(map(int, cells(page, "score"))) == [round(row.score) for row in in_elo[:25]]

    def drawn():
        page.wait_for_selector(DRAWN)
        names = page.locator(".legend > span").all_text_contents()
        assert page.locator(".over-time .js-fill").count() == len(names)
        return names

    assert drawn() == cells(page, "who")[:5]
    assert page.locator(".over-time .point").count() > 0
    assert f"rose Hamlet (id {RISER})" in " ".join(page.inner_text("#moves").split())
    page.press(f"#standing-{RISER}", "ArrowDown")
    page.keyboard.press("Enter")
    assert drawn() == ["Hamlet (id 0)"]

    for query, item in {"LODZ amelie": 27, "strasse": 29}.items():  # both are on the second page
        page.fill("#search", query)
        assert drawn() == ["Hamlet (id 0)", *cells(page, "who")]
        assert cells(page, "who") == [ARENA_NAMES[item]]
    page.fill("#search", "9")
    assert cells(page, "who") == ["Film 9", "Film 19", "Straße (id 29)"]

    saved = download_table(page, "leaderboard")
    _, *names = csv.reader(to_csv(["name"], [[row.name] for row in board]).splitlines())
    assert [[row["name"]] for row in saved] == names
    for key in ("rank", "item", "score", "low", "high", "best_rank", "worst_rank", "n"):
        expected = pytest.approx([getattr(row, key) for row in board], abs=1e-3, rel=1e-3)
        assert [float(row[key]) for row in saved] == expected
    assert float(saved[0]["elo_low"]) == pytest.approx(in_elo[0].low, abs=0.1)


def test_a_young_board_shows_ties_and_islands_and_says_what_it_leaves_out(page, show, monkeypatch):
    monkeypatch.setattr(items, "MAX_ITEMS", 3)
    monkeypatch.setattr(content, "MAX_PLAIN_BYTES", 100)
    show(first_votes())
    assert "no groups yet" in page.inner_text("header")
    assert cells(page, "place") == ["1", "2 tied", "2 tied"]
    assert "2 islands" in page.inner_text("#facts")
    assert "only the best 3 of 4 items" in page.inner_text("#facts")


def test_the_lines_follow_the_chosen_feature(page, show):
    show(*hostile_rows())
    chart = page.locator("[aria-label='The fitted lines']")
    assert (chart.locator(".xtitle").text_content(), chart.locator(".point").count()) == (
        HOSTILE[0],
        400,
    )
    page.select_option("#feature", HOSTILE[3])
    page.check("#heights-adjusted")
    page.wait_for_selector(DRAWN)
    assert chart.locator(".xtitle").text_content() == HOSTILE[3]


def test_a_page_that_is_not_ready_says_so_and_may_request_nothing(page, show):
    show(streamspec.AnchorTopics().snapshot())
    assert "not ready" in page.inner_text("header")
    assert page.evaluate("fetch('data:,').then(() => 'allowed', () => 'refused')") == "refused"
    assert "Content Security Policy" in page.problems[0]
    page.problems.clear()


def test_two_snapshots_in_a_notebook_do_not_affect_each_other(page):
    topics, votes = arriving()[2]._repr_html_(), hostile_votes()._repr_html_()
    assert len(topics) < 2_500_000
    page.set_content(f"<style>h1 {{ display: none }}</style>{topics}{votes}")
    for frame, title in zip(page.main_frame.child_frames, ("Topics", "Rankings"), strict=True):
        frame.wait_for_selector(DRAWN, state="attached")
        assert frame.locator("h1:visible").text_content() == title
        assert frame.locator(".main-svg").count()
        assert frame.evaluate("origin") == "null"
    frame.click(".board button >> nth=0")  # a choice works, though the frame has no address
    assert frame.locator(".board [aria-pressed=true]").count() == 1
    assert page.evaluate("typeof Plotly") == "undefined"
    assert all(url.startswith("data:") for url in page.requested)


def test_the_live_page_follows_the_snapshots_and_keeps_the_readers_place(page, tmp_path):
    snapshot, exporter = arriving()[2], Exporter(tmp_path, keep=1)
    with serving(tmp_path) as port:
        page.goto(f"http://127.0.0.1:{port}/")
        page.wait_for_selector("text=Waiting for the first snapshot")
        exporter.publish(snapshot)
        lightest = snapshot.ids[np.argmin(snapshot.weights)]
        page.click(f"#row-{lightest} .name")
        page.press("#relevance", "End")
        page.evaluate("scrollTo(0, 200)")
        exporter.publish(replace(snapshot, n_seen=4321))
        page.wait_for_selector("text=After 4,321 records")
        assert words(page) == snapshot.top_words(12, 1)[lightest]
        assert page.evaluate("[scrollY, document.activeElement.id]") == [200, "relevance"]

        exporter.publish(arena())
        page.check("#units-elo")
        page.fill("#search", "hamet")
        page.evaluate("document.getElementById('search').setSelectionRange(3, 3)")
        exporter.publish(replace(arena(), n_seen=9876))
        page.wait_for_selector("text=After 9,876 records")
        page.keyboard.type("l")
        assert cells(page, "score") == [f"{row.score:.0f}" for row in arena().leaderboard(2, "elo")]
    page.wait_for_selector("text=The server does not answer · this snapshot is")
    page.goto("about:blank")
    page.problems[:] = [each for each in page.problems if "net::ERR_" not in each]
    assert all(url.startswith((f"http://127.0.0.1:{port}/", "data:")) for url in page.requested)


@pytest.mark.parametrize("width", [PHONE, LAPTOP])
def test_the_page_opens_on_what_is_happening_now(page, show, width):
    _, stream, snapshot = arriving()
    events = every_kind(snapshot.ids, f"twice {HOSTILE[2]}")
    show(replace(snapshot, events=events), dated(x | {"twice": 9} for x in stream), width)
    assert page.locator("h2").first.text_content() == "Happening now"
    assert page.title().startswith("(2) ")
    burst, surge = page.locator(".incident:visible").all_inner_texts()
    assert HOSTILE[2] in burst
    assert "Since 2023-11-16 23:33 UTC" in burst
    assert "12 records by the alert, against under 0.1 expected" in burst
    assert "Examples: records 2,850" in surge
    assert page.locator(".incident blockquote:visible").count() == 1
    page.click("#ended-summary")
    page.click(".incident p:has-text('Became') button")
    assert page.get_attribute(f"#row-{snapshot.ids[2]}", "aria-pressed") == "true"
    page.check("#source-stream")
    page.wait_for_selector(DRAWN)
    assert page.locator(".events li").count() == len(events)
    assert page.locator(".incident:visible").count() == 3

    show(replace(snapshot, events=events[:9]), width=width)
    assert "No incident is open" in page.inner_text("#ended")
    assert not page.locator(".incident:visible").count()
    show(snapshot, width=width)
    assert not page.locator("#ended, .incident").count()


@with_touch
def test_a_tap_opens_the_topic_under_the_finger_and_presses_nothing_else(page, show):
    _, stream, snapshot = arriving()
    show(snapshot, dated(stream[::10]))
    page.set_viewport_size({"width": PHONE, "height": 300})
    page.evaluate("window.n = 0; detail.addEventListener('click', (e) => { n += e.isTrusted })")

    def tap(target, down):
        target.evaluate("(node) => node.scrollIntoView({block: 'center'})")
        assert page.evaluate("scrollY") > 0
        box = target.bounding_box()
        page.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + down * box["height"])

    for row in page.locator(".row").all()[:0:-1]:
        tap(row, 0.7)
        assert chosen(page) == int(row.get_attribute("data-id"))
    bubble = page.locator("[aria-label='A map of the topics'] .trace text").first
    tap(bubble, 0.5)
    assert chosen(page) == int(bubble.text_content())
    assert page.evaluate("n") == 0


@with_touch
def test_the_breakdown_can_be_read_and_saved_and_shows_that_it_scrolls(page, show):
    _, stream, snapshot = arriving()
    show(snapshot, examples := grouped([*stream[-599:], {"dog": 1}]))
    topic, topics = snapshot.ids[1], snapshot.predict_many([x.x for x in examples])
    names = [*sorted(HOSTILE[:5]), "(missing)"]
    assert page.locator(".heat thead bdi").all_text_contents() == [*names, "All"]
    counts = [topics[[*HOSTILE[:5], "(missing)"].index(name) :: 6].count(topic) for name in names]
    row = page.locator(f".heat tr:has(#by-{topic}) td")
    assert row.all_text_contents()[:6] == [f"{n / 100:.1%} {n}" for n in counts]
    assert page.text_content(".heat tbody tr:last-child").startswith("No topic000001.0% 1")
    page.check("#shares-topic")
    assert row.first.text_content() == f"{counts[0] / sum(counts):.1%} {counts[0]}"
    saved = [each for each in download_table(page, "breakdown") if each["topic"] == str(topic)]
    assert [int(each["records"]) for each in saved] == counts
    assert "'=1+1" in {each["group"] for each in saved}

    page.tap(f"#by-{topic}")
    assert f"Its {sum(counts)} documents, by group" in page.inner_text("#detail")
    assert page.text_content(".group-bars .weight").startswith(f"{max(counts)} · ")
    page.tap(".back")
    assert focused(page) == f"by-{topic}"

    hint = page.locator(".scrolling:has(#breakdown) .hint")
    assert hint.is_visible()
    page.evaluate("document.getElementById('breakdown').scrollLeft = 9999")
    hint.wait_for(state="hidden")
    assert page.locator(f"#by-{topic}").bounding_box()["x"] > 0


def test_a_table_of_experts_says_that_it_scrolls_only_while_it_does(page, show):
    rows = PlantedExperts(2, 5, noise=0.05).rows(1000)
    show(fit_experts(rows, n_experts=5).snapshot(), width=280)
    hint = page.locator(".scrolling:has(#coefficients) .hint")
    assert hint.is_visible()
    page.set_viewport_size({"width": 960, "height": 800})
    hint.wait_for(state="hidden")


def test_the_tree_groups_many_topics_and_works_by_keyboard(page, show):
    show(related_topics(100))
    rows, branch = page.get_by_role("treeitem"), page.locator("#branch-2")
    assert (rows.count(), page.locator(".fork").count()) == (5, 4)
    assert "25 topics 25.0%" in branch.text_content()
    page.click("#to-tree")
    assert page.evaluate("document.activeElement.textContent") == "Related topics"
    branch.focus()
    for key in ("ArrowRight", "ArrowRight", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert (rows.count(), chosen(page) % 4, focused(page)) == (30, 2, f"leaf-{chosen(page)}")
    assert page.get_attribute(f"#leaf-{chosen(page)}", "aria-selected") == "true"
    assert page.locator("[role=treeitem][tabindex='0']").count() == 1
    for key in ("ArrowLeft", "ArrowLeft"):
        page.keyboard.press(key)
    assert (rows.count(), focused(page)) == (5, "branch-2")
    page.click("#unfold")
    assert (rows.count(), page.locator(".fork.related").count()) == (104, 95)
    assert page.locator("#leaf-50 bdi").bounding_box()["width"] > PHONE / 3
    page.click("#leaf-99")
    assert chosen(page) == 99


def test_peaks_are_dated_excerpts_expand_and_the_address_keeps_the_choices(page, show):
    _, stream, snapshot = arriving()
    topic = snapshot.ids[np.argmin(snapshot.weights)]
    counts = (400 * snapshot.topic_word[snapshot.ids.index(topic)]).round().astype(int)
    words_of_topic = " ".join(np.repeat(snapshot.words, counts))
    examples = [*dated(stream[::5]), Example(f"{words_of_topic}\n\n{HOSTILE[2]}", name="long")]
    show(snapshot, examples, LAPTOP)
    page.click(f"#row-{topic} .name")
    saved = download_table(page, "shares-of-examples")
    peak = max(saved, key=lambda row: float(row[str(topic)] or 0))["time"][:10]
    assert page.text_content(f"#row-{topic} .peak").endswith(f"% {peak}")
    assert page.text_content("#peak").endswith(f"around {peak}.")

    quoted = page.locator("blockquote", has_text="long")
    assert HOSTILE[2] not in quoted.inner_text()
    quoted.get_by_role("button", name="Show more").click()
    page.check("#order-size")
    assert quoted.locator("p").all_text_contents() == [words_of_topic, HOSTILE[2]]
    quoted.get_by_role("button", name="Show less").press("Enter")
    assert quoted.locator("p").text_content().endswith("…")

    assert page.url.endswith(f"#topic={topic}&order=size")
    page.reload()
    page.wait_for_selector(DRAWN)
    assert (chosen(page), page.is_checked("#order-size")) == (topic, True)
    page.evaluate("location.hash = 'topic=77&relevance=99&order=__proto__&items=1'")
    page.wait_for_selector("text=This topic is not in the model.")


def test_the_address_keeps_the_search_and_the_chosen_items(page, show):
    show(arena())
    page.click("#standing-0")
    page.check("#units-elo")
    page.fill("#search", "Łódź")
    page.goto(f"{page.url}&items=gone")
    page.reload()
    page.wait_for_selector(DRAWN)
    assert page.locator(".legend > span").all_text_contents() == ["Hamlet (id 0)", ARENA_NAMES[27]]
    assert page.is_checked("#units-elo")
    assert page.text_content(".notice") == "Chosen, but not on this leaderboard: item gone."


def test_retired_topics_are_listed_only_on_request(page, show):
    show(with_retired_topics())
    assert page.locator(".row").count() == 4
    page.check("#retired-shown")
    page.click("#row-90 bdi", force=True)
    assert page.text_content("#detail .notice") == "This topic was retired at record 6,100."


def test_a_curated_model_is_shown_as_curated_and_the_live_page_follows_each_edit(page, live):
    snapshot = arriving()[2]
    (a, b, c, d), name = snapshot.ids, f"{HOSTILE[2]} of, cards"
    live.publish(snapshot)
    page.goto(f"{live.url}#topic={b}")
    page.wait_for_selector(DRAWN)
    curation = snapshot.curation.with_join([a, b], name).with_hidden(c, True)
    live.publish(snapshot.curated(curation))
    page.wait_for_selector(f"text=This topic is now shown as part of topic {a}")
    assert (chosen(page), page.locator(".row").count()) == (b, 2)
    page.click("#heir")
    assert page.text_content("#detail h2 bdi") == page.text_content(f"#leaf-{a} bdi") == name
    assert f"joins topics {a}, {b}" in page.inner_text("#detail")
    assert f"Hidden topics have {snapshot.weights[2]:.1%}" in page.inner_text(".split")
    assert not page.locator("main img").count()
    live.publish(snapshot.curated(curation.with_hidden(a, True)))
    page.wait_for_selector("text=This topic is hidden.")
    assert page.locator(".row bdi").all_text_contents() == [snapshot.labels()[d]]


def test_the_openapi_page_sends_examples_that_the_served_model_answers(page, live):
    for snapshot, route, key in (
        (arriving()[2], "/predict", '"novelty"'),
        (hostile_rows()[0], "/predict/batch", '"interval"'),
    ):
        live.publish(snapshot)
        page.goto(f"{live.url}docs")
        page.click(f"[data-path='{route}']")
        page.click("text=Try it out")
        with page.expect_response(f"**{route}") as reply:
            page.click("button.execute")
        assert key in reply.value.text(), reply.value.request.post_data
    assert all(url.startswith((live.url, "data:")) for url in page.requested)


def test_the_live_page_says_what_became_of_a_choice_and_how_current_it_is(page, live):
    pointer = live.publish(related_topics(5))
    os.utime(live.folder / pointer["safetensors"], (time.time() - 3.5 * 3600,) * 2)
    page.goto(f"{live.url}#topic=4")
    page.wait_for_selector("text=No recent snapshot · this snapshot is 3 hours old")
    heading = page.text_content("#detail h2")
    joined = Event(1, "joined", 4, "gone", 0.2, 5000, None, related=1)
    live.publish(replace(related_topics(4), events=(joined,)))
    page.wait_for_selector("#status:text-is('Live')")
    assert page.text_content("#detail h2") == heading
    assert "retired at record 5,000. It went into topic 1" in page.text_content(".notice")
    page.click("#heir")
    assert (chosen(page), page.locator(".notice").count()) == (1, 0)

    (live.folder / "latest.json").write_text("damaged")
    page.wait_for_selector("#status:has-text('cannot load the newest snapshot')")
    assert chosen(page) == 1

    held = []
    page.route("**/report.json", lambda route: held.append(route), times=1)
    eventually(lambda: page.title() and held)  # the handler runs only during a call to the page
    page.clock.set_system_time(time.time() + 11)
    page.wait_for_selector("#status:has-text('slow to answer')")
    held[0].continue_()

    experts, _ = hostile_rows()
    live.publish(experts)
    page.wait_for_selector("#status:text-is('Live')")
    chart = page.locator("[aria-label='The fitted lines']")

    def x_range():
        page.wait_for_selector(DRAWN)
        return chart.evaluate("(node) => node.layout.xaxis.range")

    whole = x_range()
    chart.hover(position={"x": 300, "y": 100})
    page.mouse.down()
    box = chart.bounding_box()
    page.mouse.move(box["x"] + 600, box["y"] + 300, steps=3)
    page.mouse.up()
    page.wait_for_function("chart => !chart.layout.xaxis.autorange", arg=chart.element_handle())
    zoomed = x_range()
    live.publish(replace(experts, n_seen=4321))
    page.wait_for_selector("text=After 4,321 records")
    assert x_range() == zoomed != whole
    chart.dblclick(position={"x": 300, "y": 100})
    page.wait_for_function("chart => chart.layout.xaxis.autorange", arg=chart.element_handle())
