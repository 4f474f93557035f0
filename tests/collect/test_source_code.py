import argparse
import ast
import dataclasses
import inspect

import pytest

from tracekit_collectors.protocol.source_code import without_literals


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("""post(url, token="hunter", key=b'hunter')""", """post(url, token="***", key=b'***')"""),
        ("  wait()  # bob's password: hunter", "wait()"),
        ("""f("a # b", '"') # c""", """f("***", '***')"""),
        (r"""f("a\"hunter", r"\"hunter", "\\", x, "")""", """f("***", r"***", "***", x, "")"""),
        ('f("""a\n"hunter"\n\nhunter""", x)\ng()', 'f("""***\n***\n\n***""", x)\ng()'),
        ('f("a\\\nhunter")', 'f("***\n***")'),
        ('log(f"hunter {loss.item():.3f} {{hunter}}")', 'log(f"***{loss.item():***}***")'),
        ("""f"{keys['hunter'][1:]!r:>{width}}" """, """f"{keys['***'][1:]!r:***{width}}\""""),
        ('f"{keys["hunter"]} {f"{g("hunter")}"}"', 'f"{keys["***"]}***{f"{g("***")}"}"'),
        (r'f"\N{DASH}\{x}" + rf"\N{x}"', 'f"***{x}" + rf"***{x}"'),
        ('x if"{hunter}" else "{hunter}"', 'x if"***" else "***"'),
        ('t"hunter{x}"', 't"***{x}"'),
    ],
)
def test_strings_and_comments_are_hidden(source, expected):
    assert without_literals(source) == expected.split("\n")


@pytest.mark.parametrize("source", ['a = "x\nb = "hunter"', 'a = """\nhunter', 'f"{' * 5000])
def test_nothing_is_shown_of_a_file_whose_string_does_not_end(source):
    assert without_literals(source) == []


@pytest.mark.parametrize("module", [argparse, dataclasses, inspect])
def test_pythons_parser_finds_the_same_names_on_the_same_lines_and_no_text(module):
    source = inspect.getsource(module)
    indents = [line[: len(line) - len(line.lstrip())] for line in source.split("\n")]
    hidden = "\n".join(map("".join, zip(indents, without_literals(source), strict=True)))
    before, after = (list(ast.walk(ast.parse(text))) for text in (source, hidden))

    def names(nodes):
        return [(node.id, node.lineno) for node in nodes if isinstance(node, ast.Name)]

    assert names(after) == names(before)
    texts = [node.value for node in after if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    assert set("".join(texts)) <= set("* \n")
