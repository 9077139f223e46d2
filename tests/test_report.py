"""What the report says. `test_report_browser.py` checks that it is drawn."""

import csv
import io
import os
import random
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from planted import fit
from receivers import every_kind
from regimes import PlantedExperts, fit_experts
from reports import (
    DAY,
    FIXTURES,
    HOSTILE,
    RISER,
    arena,
    arriving,
    content_for,
    content_of,
    dated,
    embedded,
    first_votes,
    fixture,
    hostile_topics,
    hostile_votes,
    related_topics,
    with_retired_topics,
)
from test_docs import run_page

import streamspec
from streamspec.core.events import Event
from streamspec.report import content, items, spans
from streamspec.report.content import Example
from streamspec.report.formatting import to_csv
from streamspec.report.page import html, live


def report_of(tmp_path, *args, **kwargs):
    streamspec.write_report(args[0], tmp_path / "report.html", *args[1:], **kwargs)
    return content_of((tmp_path / "report.html").read_text("utf-8"))


def view_of(data, source):
    return next(view for view in data["views"] if view["source"] == source)


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_every_family_without_a_history(path):
    snapshot = fixture(path)
    data = content_for(snapshot)
    if "board" in data:
        assert data["board"]["items"]["id"] == [str(row.item) for row in snapshot.leaderboard()]
    assert [each["id"] for each in data["components"]] == list(snapshot.ids)
    assert data["views"] == data["events"] == []


@pytest.mark.parametrize("name", ["AnchorTopics", "MixedRankings", "SpectralExperts"])
def test_a_model_that_is_not_ready_says_why(name, tmp_path):
    model = getattr(streamspec, name)()
    data = report_of(tmp_path, model)
    assert (data["reason"], "components" in data) == (model.snapshot().reason, False)
    assert len(model.snapshot()._repr_html_()) < 300


def test_a_page_begins_by_saying_what_made_it():
    for page in (html(arriving()[2], title="x" * 300), live()):
        assert b'<meta name="generator" content="streamspec">' in page.encode()[:200]


def test_the_slider_gives_the_top_words_at_each_relevance():
    *_, snapshot = arriving()
    for topic in content_for(snapshot)["components"]:
        for step, order in enumerate(topic["orders"]):
            expected = snapshot.top_words(12, step / 10)[topic["id"]]
            words = [topic["words"][i][0] for i in order]
            # At 0, the words that only this topic has differ by rounding alone.
            assert words == expected if step else len(set(words)) == 12


def test_an_arrival_shows_at_its_date_in_whatever_order_the_examples_come():
    world, stream, snapshot = arriving()
    examples = [*dated(stream), Example(stream[0], time=0), Example(stream[0], time=1.7e12)]
    random.Random(0).shuffle(examples)
    view = view_of(content_for(snapshot, iter(examples)), "examples")
    arrivals = {row["id"]: row["arrival"] for row in view["rows"] if row["marks"]}
    assert arrivals == {world.match(snapshot)[1][3]: pytest.approx(1.7e9 + 150 * DAY, abs=10 * DAY)}
    assert (view["dated"], sum(view["sizes"]), len(view["stretches"])) == (True, 3000, 1)


def test_no_line_crosses_a_long_gap_and_one_date_is_no_axis():
    _, stream, snapshot = arriving()
    gapped = [Example(x, time=i * 60 + (i >= 200) * 90 * DAY) for i, x in enumerate(stream[:400])]
    assert len(view_of(content_for(snapshot, gapped), "examples")["stretches"]) == 2
    same = [Example(x, time=DAY) for x in stream[:400]]
    assert not view_of(content_for(snapshot, same), "examples")["dated"]


def test_a_brief_burst_has_points_by_its_records():
    _, stream, snapshot = arriving()
    times = [i * 3600 for i in range(1000)] + [90 * DAY + i * 60 for i in range(1000)]
    view = view_of(content_for(snapshot, map(Example, stream, [None] * 2000, times)), "examples")
    slow, both = (stretch["end"] for stretch in view["stretches"])
    assert both - slow >= 0.7 * slow > 5


def test_births_are_marked_in_the_documents_only_where_they_can_be_placed():
    world, stream, snapshot = arriving()
    steady, *_, late = world.match(snapshot)[1]

    def births(time, examples):
        events = tuple(Event(9, "born", i, "", 0.2, 1600, time) for i in (steady, late))
        rows = view_of(content_for(replace(snapshot, events=events), examples), "examples")["rows"]
        assert [row["id"] for row in rows if row["arrival"]] in ([], [late])
        return {r["id"]: m["place"] for r in rows for m in r["marks"] if m["kind"] == "born"}

    then = 1.7e9 + 160 * DAY
    assert births(then, dated(stream)[::2]) == {steady: then, late: then}
    assert births(None, dated(stream)) == {late: pytest.approx(then, abs=DAY)}
    assert births(None, map(Example, stream)) == {late: pytest.approx(1600, abs=5)}
    assert not births(then, dated(stream)[:500])
    assert not births(None, dated(stream)[1:])
    assert not births(None, dated(stream)[::-1])


def test_bins_are_bounded_and_keep_their_sums(monkeypatch):
    monkeypatch.setattr(spans, "MAX_BINS", 16)
    bins = spans.Bins()
    for place in np.random.default_rng(0).permutation(1000):
        bins.add(place - 500, np.array([place < 250, place >= 250]))
    found = bins.spans()
    assert len(bins) <= 16
    assert found.sizes @ found.shares == pytest.approx([250, 750])


def test_first_births_are_marked_as_early_and_a_large_retired_topic_is_shown():
    snapshot = with_retired_topics()
    (a, *_, late), data = snapshot.ids, content_for(snapshot)
    assert [event["id"] for event in data["events"] if not event["early"]] == [90, late]
    assert [each["label"] for each in data["retired"]] == ["old"]
    rows = {row["id"]: row for row in view_of(data, "stream")["rows"]}
    assert (rows[a]["marks"], rows[late]["marks"]) == ([], [{"kind": "born", "place": 6100}])
    assert rows[late]["shares"][0] is rows[90]["shares"][-1] is None


def test_typical_documents_are_of_their_topic_and_are_not_copies():
    world, stream, snapshot = arriving()
    ideal = dict(zip(world.words, 200 * world.topics[0], strict=True))
    examples = [Example(ideal, name="copy")] * 5 + [Example(["w0"], name="short"), Example(7)]
    data = content_for(snapshot, examples + dated(stream[-300:]))
    topic = next(t for t in data["components"] if t["id"] == world.match(snapshot)[1][0])
    names = [document["name"] for document in topic["documents"]]
    assert (names.count("copy"), "short" in names, len(names)) == (1, False, 4)
    assert all(document["share"] > 0.7 for document in topic["documents"])
    assert (data["examples"]["n_read"], data["examples"]["n_bad"]) == (307, 1)


def test_a_text_with_no_known_word_is_counted_and_quoted_under_no_topic():
    _, stream, snapshot = arriving()
    foreign = [Example(x, group="spam") for x in ("my dog ate it", "", None, {"dog": 2})]
    data = content_for(snapshot, foreign)
    assert (data["n_placed"], data["examples"]["n_bad"]) == (0, 0)
    assert not any(topic["documents"] for topic in data["components"])
    assert (data["breakdown"]["ids"][-1], data["breakdown"]["counts"]) == (None, [[0]] * 4 + [[4]])
    plain, mixed = (content_for(snapshot, dated(stream[:300]) + more) for more in ([], foreign))
    assert (plain["views"], plain["components"]) == (mixed["views"], mixed["components"])


def test_the_breakdown_counts_what_predict_gives_even_from_rare_words(tmp_path):
    _, stream, snapshot = arriving()
    snapshot = replace(snapshot, rare=np.array(snapshot.words) == "w5")
    documents = [*stream[-400:], {"w5": 2}]
    products = pd.Series([1.0, 2.0, 2.0, None] * 100 + [3.0], name="product")
    breakdown = report_of(tmp_path, snapshot, [*documents, 7], by=[*products, 1])["breakdown"]
    assert (breakdown["column"], breakdown["groups"]) == ("group", ["2", "1", "3", "(missing)"])
    expected = pd.crosstab(np.array(snapshot.predict_many(documents)), products.fillna(0))
    assert breakdown["counts"] == expected[[2, 1, 3, 0]].to_numpy().tolist()
    assert report_of(tmp_path, snapshot, documents, by=products)["breakdown"]["column"] == "product"
    assert report_of(tmp_path, snapshot, documents)["breakdown"] is None


@pytest.mark.parametrize("estimator", [streamspec.AnchorTopics, streamspec.OnlineNMF])
def test_names_joins_and_hidden_topics_hold_in_every_part(estimator):
    stream = arriving()[1][-600:]
    raw = (
        arriving()[2]
        if estimator is streamspec.AnchorTopics
        else fit(estimator(4), stream).snapshot()
    )
    a, b, c, d = raw.ids
    curation = raw.curation.with_hidden(a, True).with_join([b, c], "=Cards, lost or stolen")
    snapshot = raw.curated(curation)
    data = content_for(snapshot, [Example(x, name=i, group="web") for i, x in enumerate(stream)])
    joined, plain = data["components"]
    assert (joined["label"], joined["terms"]) == ("=Cards, lost or stolen", [joined["label"]])
    assert plain["label"] == raw.labels()[d]
    assert [plain["words"][i][0] for i in plain["orders"][6]] == snapshot.top_words(12)[d]
    topics = snapshot.predict_many(stream)
    assert data["breakdown"]["counts"] == [[topics.count(i)] for i in (b, d, None)]
    assert "'=Cards" in data["breakdown"]["csv"]
    for topic in data["components"]:
        for quoted in topic["documents"]:
            shares = snapshot.answer(stream[int(quoted["name"])])["shares"]
            assert quoted["share"] == pytest.approx(shares[topic["id"]], abs=2e-3)
    assert sorted(data["map"]["ids"]) == [b, d]
    assert not data["retired"]


def test_hiding_topics_is_no_change_in_the_stream():
    raw = with_retired_topics()
    a, b, _, late = raw.ids
    data = content_for(raw.curated(raw.curation.with_hidden(a, True).with_hidden(b, True)))
    assert not data["moved_on"]
    assert [event["id"] for event in data["events"] if not event["early"]] == [90, late]


def test_vectors_and_not_words_decide_the_topics_of_embedded_texts(tmp_path):
    texts, vectors, snapshot = embedded()
    topics, others = snapshot.predict_many(texts, embeddings=vectors), pd.Series(texts[::-1])
    data = report_of(tmp_path, snapshot, others, embeddings=pd.DataFrame(vectors), by=topics)
    assert np.count_nonzero(data["breakdown"]["counts"]) == len(snapshot.ids)
    for topic in data["components"]:
        assert {topics[int(each["name"])] for each in topic["documents"]} == {topic["id"]}
    data = report_of(tmp_path, snapshot, [""] * 300, embeddings=vectors)
    assert (data["n_placed"], data["components"][0]["documents"]) == (300, [])
    with pytest.raises(ValueError, match="embeddings are for"):
        report_of(tmp_path, arriving()[2], texts, embeddings=vectors)


def test_each_text_is_encoded_once(tmp_path):
    texts, vectors, snapshot = embedded()
    encoded = []

    def encode(batch):
        encoded.extend(batch)
        return vectors[[texts.index(text) for text in batch]]

    data = report_of(tmp_path, replace(snapshot, encoder=encode), [*texts[:20], " "])
    assert (encoded, data["n_placed"]) == (texts[:20], 20)


def test_a_phrase_is_one_term_of_a_label():
    *_, snapshot = arriving()
    first, second = snapshot.top_words(2)[snapshot.ids[0]]
    topic = content_for(replace(snapshot, phrases=((first, second),)))["components"][0]
    assert topic["terms"][0] == f"{first} {second}"
    assert topic["label"] == ", ".join(topic["terms"])


def test_groups_that_do_not_fit_are_refused(tmp_path):
    _, stream, snapshot = arriving()
    for X, by in ((stream[:7], "product"), (None, ["a"]), (stream[:2], ["a"]), (stream[:2], 3)):
        with pytest.raises(streamspec.BadRecord, match="by has"):
            report_of(tmp_path, snapshot, X, by=by)
    with pytest.raises(ValueError, match="experts cannot be broken down"):
        report_of(tmp_path, fixture("experts-snapshot-1.safetensors"), [{"x0": 1}], [1], by=["a"])
    assert not list(tmp_path.iterdir())


def test_the_tree_joins_correlated_topics_first():
    def groups(node):
        if "id" in node:
            return [{node["id"]}]
        below = [group for branch in node["branches"] for group in groups(branch)]
        return [set.union(*below)] if node["correlation"] > 0 else below

    found = groups(content_for(related_topics(21))["map"]["tree"])
    assert sorted(found, key=min) == [*(set(range(i, 20, 4)) for i in range(4)), {20}]


def test_a_long_document_is_quoted_in_paragraphs_up_to_a_limit():
    text = "w1 w2\nw3\n \n" + "w1 " * 10_000
    data = content_for(arriving()[2], [Example(text), Example("w20 w21")])
    quoted = {each["name"]: each for topic in data["components"] for each in topic["documents"]}
    first, second = quoted["1"]["paragraphs"]
    assert (first, second[-3:], "paragraphs" in quoted["2"]) == ("w1 w2 w3", "w1…", False)
    assert len(quoted["1"]["text"]) <= 361 < 4900 < len(second) <= 5000


def test_rare_tokens_and_users_stay_out():
    *_, snapshot = arriving()
    secret = snapshot.top_words(1)[snapshot.ids[0]][0]
    words = tuple("swordfish" if word == secret else word for word in snapshot.words)
    named = replace(snapshot, words=words)
    assert "swordfish" in html(named)
    assert "swordfish" not in html(replace(named, rare=np.array(words) == "swordfish"))
    votes = hostile_votes()
    users = tuple(f"swordfish{user}" for user in votes.users)
    assert "swordfish" not in html(replace(votes, users=users).sharing_users())


def test_a_model_with_nothing_to_share_still_has_a_page():
    for snapshot in (arriving()[2], hostile_votes()):
        data = content_for(replace(snapshot, rare=np.ones_like(snapshot.rare)), [Example("w1")])
        assert {each["label"] for each in data["components"]} == {""}


@pytest.mark.skipif(os.name != "posix", reason="modes are POSIX's")
def test_a_file_with_examples_is_private(tmp_path):
    _, stream, snapshot = arriving()
    before, modes = os.umask(0o022), []
    try:
        for X in (None, stream[:3], []):
            report_of(tmp_path, snapshot, X)
            modes.append((tmp_path / "report.html").stat().st_mode & 0o777)
    finally:
        os.umask(before)
    assert modes == [0o644, 0o600, 0o644]


def test_hostile_text_ends_no_element_and_starts_no_formula():
    page = html(hostile_topics(), [Example("w1", name=HOSTILE[0])], HOSTILE[0])
    assert page.count("</script") == 3
    assert content_of(page)["title"] == HOSTILE[0]
    cells = ["=1+1", " +1", "-x", "@a", "\t=1", "a;=1", 'a;"=1', "a-b", -1.5]
    _, row = csv.reader(io.StringIO(to_csv(["x"], [cells])))
    assert row == ["'=1+1", "' +1", "'-x", "'@a", "\\t=1", "a;'=1", "a;'\"=1", "a-b", "-1.5"]


def test_write_report_takes_what_learn_many_takes(tmp_path):
    world, stream, snapshot = arriving()
    frame = pd.DataFrame(stream[:40], columns=world.words).fillna(0)
    texts = [" ".join(w for w, n in x.items() for _ in range(int(n))) for x in stream[:40]]
    days = pd.Series(pd.date_range("2024-01-01", periods=40))
    expected = report_of(tmp_path, snapshot, stream[:40], t=days)["views"]
    for X in (frame, pl.DataFrame(frame.to_dict("list")), pl.Series(texts), iter(texts)):
        assert report_of(tmp_path, snapshot, X, t=days.to_numpy())["views"] == expected
    matrix = report_of(tmp_path, snapshot, frame.to_numpy(), t=date(2024, 1, 1), words=world.words)
    assert matrix["components"][0]["documents"][0]["date"].startswith("2024-01-01")
    with pytest.raises(streamspec.BadRecord, match="t has 2 values for 40"):
        report_of(tmp_path, snapshot, frame, t=[1, 2])
    with pytest.raises(TypeError, match="estimator or snapshot"):
        report_of(tmp_path, "model")


@pytest.mark.parametrize("name", ["nmf-snapshot-1", "persistent-snapshot-1"])
def test_other_kinds_of_record_have_typical_ones(name):
    snapshot = fixture(f"{name}.safetensors")
    data = content_for(snapshot, [Example(words * 4) for words in snapshot.top_words(2).values()])
    assert data["n_placed"] == len(snapshot.ids)
    assert all(topic["documents"] for topic in data["components"])


def test_the_python_on_the_report_page(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page("docs/report.md", stream=world.texts(100))
    assert content_of((tmp_path / "report.html").read_text("utf-8"))["n_placed"] == 100


def test_one_topic_of_tuples_and_integers():
    stream = [{("new", "york"): 2, 7: 1 + i % 9, 8: 1 + i % 7} for i in range(100)]
    data = content_for(fit(streamspec.AnchorTopics(1), stream).snapshot(), map(Example, stream))
    assert "new_york" in data["components"][0]["label"]
    assert data["map"] is None


def test_opposite_groups_disagree_most_about_the_ends():
    data = content_for(hostile_votes())
    assert data["agreement"][0][1] < -0.9
    ranks = dict(zip(data["items"]["id"], data["items"]["ranks"], strict=True))
    assert [sorted(ranks[item]) for item in data["disputed"][:2]] == [[1, 8], [1, 8]]


def test_the_board_shows_before_any_group_in_a_page_without_plotly():
    snapshot = first_votes()
    data = content_for(snapshot)
    columns = data["board"]["items"]
    assert not data["ready"]
    assert (columns["id"][0], columns["id"][-1]) == ("21", "'21'")
    assert (columns["rank"], columns["has_namesake"]) == ([1, 2, 2, 4], [1, 0, 0, 1])
    assert columns["island"][0] == columns["island"][3] != columns["island"][1]
    assert "milk" in snapshot._repr_html_()
    assert len(snapshot._repr_html_()) < 200_000


def test_one_group_has_no_section_and_no_events_even_if_its_file_has_them():
    snapshot = arena()
    kinds = [("born", 7), ("retired", 7), ("born", snapshot.ids[0])]
    old = [Event(n, kind, i, "a > b", 1.0, 5000, None) for n, (kind, i) in enumerate(kinds, 1)]
    data = content_for(replace(snapshot, events=(*old, *snapshot.events)))
    assert not {"components", "views", "events"} & set(data)
    assert "retired" not in str(data)
    moves = {(move["kind"], move["id"]) for move in data["board"]["moves"]}
    assert ("rose", str(RISER)) in moves
    assert ("rose", "0") not in moves  # its namesake


def test_a_rare_item_is_in_no_part_of_the_board():
    snapshot = arena()
    board = content_for(replace(snapshot, rare=np.array(snapshot.items) == RISER))["board"]
    shown = [each["id"] for each in board["moves"] + board["history"]["series"]]
    assert {*shown, *board["items"]["id"]} == {str(i) for i in snapshot.items if i != RISER}


@pytest.mark.parametrize(("limit", "value"), [("MAX_ITEMS", 2), ("MAX_CHARACTERS", 16)])
def test_a_large_board_keeps_its_best_items_and_is_compressed(limit, value, monkeypatch):
    monkeypatch.setattr(items, limit, value)
    monkeypatch.setattr(content, "MAX_PLAIN_BYTES", 100)
    page = html(arena())
    board = content_of(page)["board"]
    assert (board["items"]["id"], board["n_items"]) == ([str(RISER), "0"], 30)
    assert "Hamlet" not in page


def test_the_lines_are_the_experts_with_or_without_points(tmp_path):
    rows = PlantedExperts(1, 2, noise=0.1).rows(2000)
    snapshot = fit_experts(rows[:600]).snapshot()
    X, y = pd.DataFrame([x for x, _ in rows]), [y for _, y in rows]
    for data, n in (
        (report_of(tmp_path, snapshot), 0),
        (report_of(tmp_path, snapshot, X, y), 1500),
    ):
        (axis,) = data["axes"]
        assert len(axis["x"]) == len(data["points"]["y"]) == n
        for expert, line in zip(snapshot.ids, axis["lines"], strict=True):
            expected = [snapshot.predict_experts_one({"x0": x})[expert] for x in line["x"]]
            assert line["y"] == pytest.approx(expected)
    for given, name in (
        (y, "y"),
        (pd.Series(y, name="fare"), "fare"),
        (pl.Series("tip", y), "tip"),
    ):
        assert report_of(tmp_path, snapshot, X, given)["target"] == name
    with pytest.raises(streamspec.BadRecord, match="pass y="):
        report_of(tmp_path, snapshot, X)


def test_incidents_come_open_first_and_quote_only_their_own_records():
    _, stream, snapshot = arriving()
    snapshot = replace(snapshot, events=every_kind(snapshot.ids, "twice, not here"))
    stream = [x | {"twice": 1} if n in (2960, 2969) else x for n, x in enumerate(stream, 1)]

    def quoted(examples):
        return [
            each["name"] for each in content_for(snapshot, examples)["incidents"][0]["documents"]
        ]

    burst, surge, ended = content_for(snapshot)["incidents"]
    assert [each["number"] for each in (burst, surge, ended)] == [11, 10, 1]
    assert (burst["ended"], burst["nearest"], burst["documents"]) == (None, None, [])
    assert (ended["observed"], ended["became"]["id"]) == (175, snapshot.ids[2])
    assert quoted(map(Example, stream)) == ["2960", "2969"]
    assert quoted(map(Example, stream[:2990])) == []
    assert quoted([Example(stream[2959], name="known", number=2960)]) == ["known"]
