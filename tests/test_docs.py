"""The examples and the documentation's code run, and print what they promise."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import typer

from streamspec.cli.arguments import app

ROOT = Path(__file__).parent.parent
COMMANDS = "learn|serve|merge|show|events|report|evaluate|suggest|resize"
MODERN = "(soviet|nuclear|atomic|energy|health|children|crime|budget)"
PROMISED = {
    "pipeline.py": r"safe school\.\n -> .*(school|education|children)",
    "shards.py": r"10 of 10 topics.*\n.*vessels\. -> \w+.*\n.*too much\. -> \w+",
    "fading.py": rf"(19[4-9]\d|20\d\d) born +.*{MODERN}",
    "regimes.py": r"(?s)3 of 5.* 3\.0 \+ 1\.80 km.* 2\.90 km.* 52\.0 \+ 0\.00 km.*-1\d\.\d\n",
    "votes.py": r"(?s)150 ballots.*best: 6 .* [34]\d% that anyone.* [6-9]\d% that one who put 6",
}


def run_page(page, **names):
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        exec(block, names)
    return names


@pytest.mark.thorough
@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("examples/*.py")))
def test_example(name, capsys, tmp_path, monkeypatch):
    table = tmp_path / "election.soc"
    table.write_text("60: 1,2,3,4,5,6\n30: 2,1,3,4,6,5\n40: 6,5,4,3,2,1\n20: 6,4,5,3,1,2\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [name, str(table)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    assert re.search(PROMISED[name], capsys.readouterr().out)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/python.md",
        "docs/daemon.md",
        "docs/which-model.md",
        "docs/change.md",
        "docs/choosing.md",
    ],
)
def test_the_python_on_a_page(page, world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_page(page, stream=world.texts(300))["topics"].snapshot().ready


def test_the_python_on_the_rankings_page():
    names = run_page("docs/rankings.md")
    assert names["model"].n_seen == names["stars"].n_seen == 3


def test_the_python_on_the_nmf_page():
    stream = [
        {"flour": 5 * a + 2 * b, "yeast": a, "sugar": 2 * b}
        for a in (0, 0.3, 1.1)
        for b in (0, 0.5, 0.9)
    ]
    model = run_page("docs/nmf.md", stream=stream * 20)["model"]
    amounts = model.transform_one({"flour": 7, "yeast": 1, "sugar": 2}).values()
    assert sorted(amounts) == pytest.approx([4, 6], abs=0.1)


def test_the_python_on_the_experts_page():
    stream = [({"km": km, "city": ["Lyon", "Nice"][km % 2]}, 3 + 2 * km) for km in range(20)]
    features = run_page("docs/experts.md", stream=stream)["snapshot"].features
    assert features == ("city=Lyon", "city=Nice", "km")


def test_the_commands_in_the_docs_and_the_service_files_are_valid():
    found = []
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/daemon/*")]:
        text = re.sub(r"\\\n|\n +(?=--)", " ", path.read_text("utf-8"))
        found += re.findall(
            rf"(?m)(?:^ *|bin/|: )streamspec ((?:{COMMANDS}) [^#\n]*)",
            text,
        )
    assert len(found) >= 15
    for line in found:
        command, words = typer.main.get_command(app), shlex.split(line)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert command.make_context("streamspec", words).params


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_format_page_reads_a_snapshot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "tests/fixtures/snapshot-1.safetensors", "topics.safetensors")
    names = run_page("docs/file-format.md")
    assert names["topic_word"].shape == (len(names["ids"]), len(names["words"])) == (3, 20)
