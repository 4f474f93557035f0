from tracekit.crosscheck import answers


def test_a_process_that_dies_is_reported(tmp_path, monkeypatch):
    (tmp_path / "dies.py").write_text("import os; os._exit(9)")
    monkeypatch.setattr(answers, "_CHILD", tmp_path / "dies.py")
    found = answers.answers([tmp_path / "a.json", tmp_path / "b.json"])
    assert [answer.crashes for answer in found] == [["its process ended with exit status 9"]] * 2
