"""Running the code on a page of the manual."""

import contextlib
import io
import re

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def blocks_of(page, language):
    return [code for kind, code in BLOCK.findall(page.read_text("utf-8")) if kind == language]


def run_page(page):
    """Runs the `python` blocks in one namespace. An `output` block is what the last one printed."""
    names, printed = {}, io.StringIO()
    for kind, text in BLOCK.findall(page.read_text("utf-8")):
        if kind == "python":
            with contextlib.redirect_stdout(printed := io.StringIO()):
                exec(compile(text, page.name, "exec"), names)
        elif kind == "output":
            found = printed.getvalue()
            assert text.split() == found.split(), f"{page.name} should show:\n{found}"
    return names
