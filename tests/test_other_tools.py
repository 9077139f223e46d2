"""The page on other tools, and pyLDAvis, whose HTML is opened in Chromium."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from test_docs import run_page
from test_report_browser import browser, page  # noqa: F401
from themes import THEMES, make_rides, make_texts

import streamspec
from streamspec.ldavis import ldavis_arguments

TEXTS = [*make_texts(300)[0], "The rocket of Zebedee is in orbit"]


def learn(k, documents):
    model = streamspec.AnchorTopics(k, tokenizer=streamspec.Tokenizer())
    model.learn_many(documents)
    model.refresh()
    return model.snapshot()


@pytest.fixture(scope="module")
def snapshot():
    return learn(3, TEXTS)


def test_pyldavis_gets_no_function_word_and_no_rare_word(snapshot):
    arguments = ldavis_arguments(snapshot)
    assert {"the", "zebedee"} <= set(snapshot.words)
    assert sorted(arguments["vocab"]) == sorted(np.ravel(THEMES))
    np.testing.assert_allclose(arguments["topic_term_dists"].sum(axis=1), 1)
    assert arguments["doc_topic_dists"][0] == pytest.approx(sorted(snapshot.weights)[::-1])


def test_the_map_keeps_the_hellinger_distances_of_three_topics(snapshot):
    points = ldavis_arguments(snapshot)["mds"](np.array([[1, 0], [0, 1], [0.5, 0.5]]))
    distances = np.linalg.norm(points[0] - points, axis=1)
    assert distances == pytest.approx([0, 1, np.sqrt(1 - np.sqrt(0.5))])


def test_a_model_that_pyldavis_cannot_draw_is_refused(snapshot):
    with pytest.raises(TypeError, match="not a model of experts"):
        ldavis_arguments(streamspec.SpectralExperts())
    with pytest.raises(ValueError, match="no topics yet"):
        ldavis_arguments(streamspec.AnchorTopics())
    with pytest.raises(ValueError, match="needs two topics"):
        ldavis_arguments(learn(1, TEXTS))
    with pytest.raises(ValueError, match="learn more documents"):
        ldavis_arguments(replace(snapshot, rare=np.ones_like(snapshot.rare)))


def open_chart(tab, path):
    """Open pyLDAvis's page with the scripts in its package, and nothing from the network."""
    from pyLDAvis import urls

    local = {
        urls.D3_URL: urls.D3_LOCAL,
        urls.LDAVIS_URL: urls.LDAVIS_LOCAL,
        urls.LDAVIS_CSS_URL: urls.LDAVIS_CSS_LOCAL,
    }
    tab.route(
        lambda url: not url.startswith("file:"),
        lambda route: route.fulfill(path=local[route.request.url]),
    )
    tab.goto(Path(path).resolve().as_uri())
    tab.wait_for_selector("circle.dot")


def list_terms(tab):
    return tab.locator("text.terms").all_text_contents()


@pytest.mark.thorough
def test_the_page_runs_and_its_chart_opens(page, tmp_path, monkeypatch, capsys):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    names = run_page("docs/other-tools.md", texts=TEXTS, rides=make_rides(600))
    printed = capsys.readouterr().out
    assert "fare = " in printed or "fare ≈ " in printed
    assert names["shares"].shape == names["frame"].shape == (len(TEXTS), 10)
    assert names["search"].best_params_["n_topics"] >= 3
    assert names["online"].model_.n_seen == streamspec.load("topics.state").n_seen == len(TEXTS)

    open_chart(page, "ldavis.html")
    assert page.locator("circle.dot").count() == 3
    assert sorted(list_terms(page)) == sorted(np.ravel(THEMES))
    for number, topic in enumerate(names["tables"]["topics"].itertuples(), 1):
        assert f"circle {number} is id {topic.id}: " in printed
        page.locator(f"circle.dot[id$=topic{number}]").dispatch_event("click")
        assert set(list_terms(page)[:6]) == set(names["snapshot"].top_words(6)[topic.id])


@pytest.mark.thorough
def test_a_word_cannot_end_the_script_of_the_chart(snapshot, page, tmp_path):  # noqa: F811
    import pyLDAvis

    words = tuple("</script><b>" if word == "rocket" else word for word in snapshot.words)
    arguments = ldavis_arguments(replace(snapshot, words=words))
    chart = pyLDAvis.prepare(**arguments, lambda_step=0.5, n_jobs=1)
    pyLDAvis.save_html(chart, str(tmp_path / "chart.html"))
    open_chart(page, tmp_path / "chart.html")
    assert "＜/script>＜b>" in list_terms(page)
