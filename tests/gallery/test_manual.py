import re


def test_the_examples_in_the_manual_run(pytestconfig, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    manual = (pytestconfig.rootpath / "docs/python.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), {})
    printed = capsys.readouterr().out
    assert "Match(subject='bo', id='b1', distance=0.0)\nit is bo\n" in printed
