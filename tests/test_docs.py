"""The examples and the documentation's code run, and print what they promise."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import typer

import streamspec
from streamspec.cli.arguments import create_app

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
MODERN = "(soviet|nuclear|atomic|energy|health|children|crime|budget)"
PROMISED = {
    "pipeline.py": r"safe school\.\n -> .*(school|education|children)",
    "shards.py": r"10 of 10 topics.*\n.*vessels\. -> \w+.*\n.*too much\. -> \w+",
    "fading.py": rf"(19[4-9]\d|20\d\d) born +.*{MODERN}",
    "regimes.py": r"(?s)3 of 5.* = 3 \+ 1\.8 × km.* 2\.9 × km.*fare = 52 \(rule.*-1\d\.\d\n",
    "votes.py": r"(?s)150 ballots.*best: 6 .* [34]\d% that anyone.* [6-9]\d% that one who put 6",
}


def read_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def run_page(page, **names):
    for block in read_blocks(page, "python"):
        exec(block, names)
    return names


@pytest.fixture
def follow_tutorial(run, capsys):
    """Run a tutorial's Python, then its commands. Returns its variables and both outputs."""

    def follow(page):
        names, printed, output = run_page(page), capsys.readouterr().out, ""
        for line in "".join(read_blocks(page, "sh")).splitlines():
            command, _, _ = line.removeprefix("streamspec ").partition(" > ")
            output += run(command).out
        assert Path("report.html").exists()
        return names, printed, output

    return follow


def test_the_leaderboard_page_withstands_its_bot(capsys):
    run_page("docs/leaderboard.md")
    expected = r"(?s)1-1 espresso .*4-4 mint .*\['espresso'.*user='bot', n=500\.0"
    assert re.match(expected, capsys.readouterr().out)


@pytest.mark.thorough
@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("examples/*.py")))
def test_example(name, capsys, tmp_path, monkeypatch):
    table = tmp_path / "election.soc"
    table.write_text("60: 1,2,3,4,5,6\n30: 2,1,3,4,6,5\n40: 6,5,4,3,2,1\n20: 6,4,5,3,1,2\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [name, str(table)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    assert re.search(PROMISED[name], capsys.readouterr().out)


@pytest.mark.thorough
def test_the_tutorial_on_topics(follow_tutorial):
    names, printed, output = follow_tutorial("docs/tutorial-topics.md")
    assert "the data supports 10 of 10 topics" in printed
    assert re.search(r"\[.*'(children|schools?|education)'", printed)
    assert names["topics"].n_seen == len(names["paragraphs"]) + 1
    assert output.count('"shares"') == len(names["paragraphs"])


def test_the_tutorial_on_votes_and_ratings(follow_tutorial):
    names, printed, output = follow_tutorial("docs/tutorial-rankings.md")
    assert "the data supports 2 of 5 groups" in printed
    assert names["model"].rank("u1")[:2] == ["sencha", "chai"]
    for order in names["tastes"]:
        assert " > ".join(order) in printed
        assert " > ".join(order) in output
    predicted = [names["ratings"].predict_one(user, "espresso") for user in ("u0", "u1")]
    assert predicted == pytest.approx([5, 2], abs=0.5)


def test_the_tutorial_on_experts(follow_tutorial):
    names, printed, output = follow_tutorial("docs/tutorial-experts.md")
    assert "the data supports 3 of 5 experts" in printed
    assert "fare = 3 + 1.8 × km" in printed
    assert "3 of 3 experts" in output
    model, ride = names["model"], names["ride"]
    low, high = model.predict_interval_one(ride)
    assert low < 28 < high
    assert model.log_density_one(ride, 28) < -15 < -3 < model.log_density_one(ride, 21)


def test_the_python_on_the_pages_of_drift_and_dates(capsys):
    run_page("docs/drift.md")
    event, followed, long_run, is_anomaly = capsys.readouterr().out.splitlines()
    assert re.match(r"rose at record 2,00\d: fare; ", event)
    assert (round(float(followed)), round(float(long_run)), is_anomaly) == (28, 23, "True")
    assert "when@hour=08:00" in run_page("docs/experts.md")["model"].snapshot().features


@pytest.mark.parametrize(
    "page",
    ["README.md", "docs/estimators.md", "docs/daemon.md", "docs/change.md", "docs/choosing.md"],
)
def test_the_python_on_a_page(page, world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_page(page, stream=world.texts(300))["topics"].snapshot().ready


def test_the_python_on_the_page_of_topic_models():
    rows = [
        {"flour": 5 * a + 2 * b, "yeast": a, "sugar": 2 * b}
        for a in (0, 0.3, 1.1)
        for b in (0, 0.5, 0.9)
    ]
    model = run_page("docs/which-model.md", rows=rows * 20)["model"]
    amounts = model.transform_one({"flour": 7, "yeast": 1, "sugar": 2}).values()
    assert sorted(amounts) == pytest.approx([4, 6], abs=0.1)


def test_the_format_page_reads_a_snapshot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "tests/fixtures/snapshot-1.safetensors", "topics.safetensors")
    names = run_page("docs/file-format.md")
    assert names["topic_word"].shape == (len(names["ids"]), len(names["words"])) == (3, 20)


def test_the_commands_in_the_docs_and_the_service_files_are_valid():
    root_command = typer.main.get_command(create_app())
    pattern = rf"(?m)(?:^ *|bin/|: |\| )streamspec ((?:{'|'.join(root_command.commands)}) [^#>\n]*)"
    lines = []
    for path in [*PAGES, *ROOT.glob("examples/daemon/*")]:
        lines += re.findall(pattern, re.sub(r"\\\n|\n +(?=--)", " ", path.read_text("utf-8")))
    assert len(lines) >= 15
    for line in lines:
        command, words = root_command, shlex.split(line)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert command.make_context("streamspec", words).params


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), (page.name, link)
            assert not anchor or anchor in list_anchors(target), (page.name, link)


def test_the_api_reference_lists_every_public_name():
    listed = re.findall(r"(?m)^   (\w+)$", (ROOT / "docs/api.rst").read_text("utf-8"))
    assert set(streamspec.__all__) <= set(listed)


def test_the_developer_page_shows_the_toy_estimator_as_it_is():
    [listing] = read_blocks("docs/development.md", "python")
    assert listing == (ROOT / "tests/toy_modes.py").read_text("utf-8")


def test_a_benchmark_replaces_only_its_own_table(tmp_path):
    write_table = runpy.run_path(str(ROOT / "benchmarks/results.py"))["write_table"]
    page, other = tmp_path / "page.md", "\n<!-- table: b -->\nkept\n<!-- end of table -->\n"
    page.write_text("Text\n<!-- table: a -->\nold\n<!-- end of table -->" + other)
    write_table("a", ["Learner", "s"], [["new", 1]], page=str(page))
    table = "| Learner | s |\n|---|--:|\n| new | 1 |"
    assert page.read_text() == f"Text\n<!-- table: a -->\n\n{table}\n\n<!-- end of table -->{other}"
    with pytest.raises(SystemExit, match="table: c"):
        write_table("c", ["Learner"], [], page=str(page))
