import re

from duti.cli.main import main


def test_the_demo_finds_most_of_its_planted_bug(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    found_count, wrong_count = map(int, re.search(r"flagged (\d+) of the (\d+) wrong", printed).groups())
    assert found_count > 0.7 * wrong_count
    assert printed.endswith(str(tmp_path / "report.html"))
    assert "Pattern 1" in (tmp_path / "report.html").read_text(encoding="utf-8")
