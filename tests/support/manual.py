"""Reads the README and the docs, and follows their examples as a reader would.

Comments just above a fenced block, which no reader sees, say what to do with it:

    <!-- not run: WHY -->          its commands and flags are checked all the same
    <!-- file: NAME -->            it is saved under that name
    <!-- smaller: OLD => NEW -->   a replacement that makes it quick

In a `console` block, and in a `text` block after a `python` one, each line of output must be found in the real output,
with any numbers, any ids, and anything for `...`. An id stands from then on for the real one that it matched. A command
must exit 0, or as its comment says: `# exits 1`.
"""

import io
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from support.cli import cotensor, start

ROOT = Path(__file__).parents[2]
PAGES = {str(path.relative_to(ROOT)): path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
FENCE = re.compile(r"^((?:<!--.*-->\n)*) *```(\w*)\n((?s:.*?))^ *```$", re.MULTILINE)
_NAME = r"\b(?:[0-9a-f]{12,}\b|cotensor_[\w-]{8,}|127\.0\.0\.1:\d+)"
_NUMBER = r"[-+]?\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?(?: [nµmkMG]?(?:s|J|W|B/s)\b)?"


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    marks: tuple[tuple[str, str], ...]

    def mark(self, name):
        return dict(self.marks).get(name)

    @property
    def small(self):
        text = self.text
        for old, new in (value.split(" => ") for name, value in self.marks if name == "smaller"):
            assert old in text
            text = text.replace(old, new)
        return text

    def commands(self):
        """Each with the output that is shown for it."""
        text = self.small.replace("\\\n", "").replace("|\n", "| ")
        if self.language == "console":
            return [part.partition("\n")[::2] for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]
        return [(line, "") for line in text.splitlines() if line.strip() and self.language == "sh"]


def blocks(page):
    found = FENCE.findall(PAGES[page].read_text())
    return [Block(kind, text, tuple(re.findall("<!-- (.+?): (.+) -->", marks))) for marks, kind, text in found]


def prose(page):
    return FENCE.sub("", PAGES[page].read_text())


class Reader(ExitStack):
    """One who follows a page, in the current folder.

    `names` are the real values of what the page shows, and `done` the words of commands that have been run already.
    """

    def __init__(self, names, variables, done=()):
        super().__init__()
        self._done = done
        self._names, self._variables, self._printed = dict(names), dict(variables), None

    def follow(self, block):
        printed, self._printed = self._printed, None
        if name := block.mark("file"):
            Path(name).write_text(block.small)
        elif block.language == "python":
            with redirect_stdout(io.StringIO()) as output:
                exec(self._real(block.small), self._variables)
            self._printed = output.getvalue()
        elif block.language == "text" and printed is not None:
            self._find(block.text, printed)
        for command, shown in block.commands():
            self._find(shown, self._run(self._real(command)))

    def _real(self, text):
        return re.sub(rf"{_NAME}|\b3f9a\b", lambda name: self._names.get(name[0], name[0]), text)

    def _run(self, command):
        words, code = shlex.split(command, comments=True), int(next(iter(re.findall(r"# exits (\d)", command)), 0))
        if words in self._done:
            return ""
        if words[0] == "export":
            os.environ.update(word.split("=", 1) for word in words[1:])
            return ""
        if words[:2] == ["cotensor", "serve"]:
            return self._serve(words[1:])
        if words[0] == "cotensor" and not {"|", ">"} & set(words):
            done = cotensor(*words[1:], code=code)
        else:
            aliases = f'python() {{ {shlex.quote(sys.executable)} "$@"; }}; cotensor() {{ python -m cotensor "$@"; }}'
            shell = ["bash", "-eo", "pipefail", "-c", f"{aliases}; {command}"]
            done = subprocess.run(shell, capture_output=True, text=True)
            assert done.returncode == code, done.stdout + done.stderr
        return done.stderr + done.stdout

    def _serve(self, arguments):
        server = self.enter_context(start(*arguments, "--port", "0"))
        self.callback(server.terminate)
        return os.read(server.stdout.fileno(), 1 << 16).decode()

    def _find(self, shown, printed):
        """A terminal's width decides where lines break, so all white space is alike."""
        for line in filter(str.strip, shown.splitlines()):
            parts = re.split(rf"({_NAME}|{_NUMBER}|\.\.\.)", " ".join(line.split()))
            names = [part for part in parts[1::2] if re.fullmatch(_NAME, part)]
            wild = {"...": ".*?"} | dict.fromkeys(names, f"({_NAME})")
            pattern = "".join(wild.get(part, _NUMBER) if n % 2 else re.escape(part) for n, part in enumerate(parts))
            found = re.search(pattern, " ".join(printed.split()))
            assert found, f"the page shows\n{line}\nwhich is not in\n{printed}"
            self._names = dict(zip(names, found.groups(), strict=True)) | self._names
