"""The form for a new campaign. What was uploaded travels in its hidden fields, so the server keeps nothing."""

import json
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from pydantic import ValidationError

from cotensor import examples
from cotensor.folder import path_at
from cotensor.importers import timeloop
from cotensor.importers.formats import read_upload
from cotensor.service import limits
from cotensor.service.messages import NewCampaign
from cotensor_ui.web.pages import Example
from cotensor_world.campaign_file.campaign import read_sizes
from cotensor_world.campaign_file.document import MAX_BYTES, Entry, decode, load
from cotensor_world.errors import InputError, excerpt
from cotensor_world.network import Network, printable

_FIELDS = (
    "campaign",
    "target",
    "dims",
    "key",
    "name",
    "workload_file",
    "workload",
    "network",
    "sized",
    "liberty_file",
    "liberty",
)
_ATTACHMENTS = {"workload": ("workload",), "liberty": ("technology", "liberty")}
"""The keys at which a campaign names them."""


@cache
def offered() -> list[Example]:
    found = []
    for path in examples.paths():
        root = load(path.read_bytes(), path.name)
        about, target = root.source.partition("\n")[0].removeprefix("# "), path_at(root, "target")
        found.append(Example(root.find("name").text(), about, target.text() if target else None, root.source))
    return found


def _base(name: str) -> str:
    return printable(PurePosixPath(name.replace("\\", "/")).name)


def _is_campaign(root: Entry | Network) -> bool:
    return isinstance(root, Entry) and bool(root.find("workload").key)


class Draft:
    def __init__(self, given: Mapping[str, str]) -> None:
        self.fields = {name: given.get(name, "") for name in _FIELDS}
        self.fields["key"] = self.fields["key"][:64] or secrets.token_hex(8)
        self.replaced = ""
        self.uploaded: list[str] = []
        """The names of the files that came with this request."""

    @property
    def attached(self) -> list[tuple[str, str | None]]:
        names = ((self.fields[f"{part}_file"], key) for part, key in _ATTACHMENTS.items())
        return [(name, None if self._named(*key) else ".".join(key)) for name, key in names if name]

    def _write(self, text: str, name: str) -> None:
        self.replaced = self.replaced or self.fields["campaign"].strip() * (text != self.fields["campaign"])
        self.fields |= {"campaign": text, "name": Path(name).stem}

    def _sizes(self) -> dict[str, int]:
        return read_sizes(re.sub(r"\s*=\s*", "=", self.fields["dims"]).replace(",", " ").split())

    def _named(self, *key: str) -> str | None:
        """The file that the campaign names there."""
        with suppress(InputError):
            if entry := path_at(load(self.fields["campaign"].encode(errors="replace"), "campaign"), *key):
                return _base(entry.text())
        return None

    def take(self, files: Mapping[str, bytes]) -> None:
        """A campaign goes into the editor, and so does a workload unless the campaign there names a file for it."""
        files = {_base(name): content for name, content in files.items()}
        self.uploaded = list(files)
        libraries = [name for name in files if Path(name).suffix.lower() in (".lib", ".liberty")]
        roots: dict[str, Entry | Network] = {}
        campaigns: list[str] = []
        included: set[str] = set()
        faults: dict[str, InputError] = {}
        for name in [name for name in files if name not in libraries]:
            try:
                roots[name] = read_upload(name, files, self._sizes(), included.add)
                campaigns += [name] * _is_campaign(roots[name])
            except InputError as error:
                faults[name] = error
        for name in sorted(faults.keys() - included):
            self._refuse(name, files[name], faults[name])
        roots = {name: root for name, root in roots.items() if name not in included}
        workloads = [name for name in roots if name not in campaigns]
        for kind, names in (("campaigns", campaigns), ("workloads", workloads), ("cell libraries", libraries)):
            if len(names) > 1:
                raise InputError(f"there are {len(names)} {kind}: {excerpt(', '.join(names), 200)}", "Upload one")
        for name in campaigns + workloads:
            self._place(name, roots[name], alone=name in campaigns or not campaigns)
        for name in libraries:
            if len(files[name]) > limits.BODY_BYTES:
                cause = f"a cell library on a server may have at most {limits.BODY_BYTES >> 20} MiB"
                raise InputError(cause, "Use one with a single corner, or run it without a server", file=name)
            self.fields |= {"liberty_file": name, "liberty": files[name].decode(errors="replace")}

    def _refuse(self, name: str, content: bytes, error: InputError) -> None:
        """A document with a fault goes into the editor, where it can be mended."""
        document = Path(name).suffix.lower() in (".yaml", ".yml", ".json") and len(content) <= MAX_BYTES
        if error.file == name and document and not timeloop.is_problem(content):
            self._write(decode(content), name)
            error.file = "campaign"
        raise error

    def _place(self, name: str, root: Entry | Network, *, alone: bool) -> None:
        """`alone` says that no campaign came with it."""
        wanted, text = self._named("workload"), self.fields["campaign"]
        if isinstance(root, Entry) and (_is_campaign(root) or (alone and not wanted)):
            self._write(root.source, name)
            return
        line = f"workload: {json.dumps(name, ensure_ascii=False)}"
        if not wanted:
            self._write(f"{line}\nbudget: {{evaluations: 8}}\n", name)
        elif alone and wanted != name:
            self.fields |= {"campaign": re.sub(r"(?m)^workload: .*", lambda _: line, text), "name": Path(name).stem}
        texts = ("", root.model_dump_json()) if isinstance(root, Network) else (root.source, "")
        self.fields |= {"workload_file": name, "workload": texts[0], "network": texts[1], "sized": self.fields["dims"]}

    def request(self) -> NewCampaign:
        fields = self.fields
        if not fields["campaign"].strip():
            raise InputError("the campaign is empty", "Pick an example, upload a file, or write one")
        named = {part: self._named(*key) for part, key in _ATTACHMENTS.items()}
        if (network := named["workload"] and fields["network"]) and fields["dims"].split() != fields["sized"].split():
            raise InputError("a network is sized as it is uploaded", "Upload it again, or put the sizes back")
        for part, key in _ATTACHMENTS.items():
            if named[part] and not fields[f"{part}_file"]:
                entry = load(fields["campaign"].encode(errors="replace"), "campaign").find(*key)
                raise entry.error(
                    f"{excerpt(named[part])} has not been uploaded, and a server opens no path", "Upload it"
                )
        try:
            workload = Network.model_validate_json(fields["network"]) if fields["network"] else fields["workload"]
            return NewCampaign(
                campaign=fields["campaign"],
                workload=workload if named["workload"] else None,
                liberty=fields["liberty"] if named["liberty"] else None,
                name=fields["name"][:100] or None,
                target=fields["target"] or None,
                dims={} if network else self._sizes(),
            )
        except ValidationError:
            raise InputError("a field of the form is damaged or too long", "Upload the files again") from None
