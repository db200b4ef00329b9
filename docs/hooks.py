"""MkDocs hooks. A link out of `docs/` works in a checkout, so the site gets a page for each file that is linked so."""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

DOCS = Path(__file__).parent
OUTWARD = re.compile(r"(?<=\]\()(\.\./)+[\w/.-]+\.(py|yaml)(?=\))")
CHANGELOG = DOCS.parent / "CHANGELOG.md"


def on_files(files, config):
    pages = files.documentation_pages()
    for name in sorted({_target(page, link[0]) for page in pages for link in OUTWARD.finditer(page.content_string)}):
        text = (DOCS.parent / name).read_text(encoding="utf-8")
        content = f"# {name}\n\n````{name.rpartition('.')[2]}\n{text}````\n"
        files.append(File.generated(config, f"source/{name}.md", content=content, inclusion=InclusionLevel.NOT_IN_NAV))
    changes = CHANGELOG.read_text(encoding="utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "changelog.md", content=changes))
    return files


def on_page_markdown(markdown, page, **_):
    up = "../" * page.file.src_uri.count("/")
    markdown = re.sub(r"^(<!-- .* -->)$", "", markdown, flags=re.MULTILINE)  # a table needs an empty line before it
    markdown = markdown.replace("](../CHANGELOG.md", "](changelog.md")
    return OUTWARD.sub(lambda link: f"{up}source/{_target(page.file, link[0])}.md", markdown)


def _target(page, link):
    return Path(os.path.normpath(Path(DOCS.name, page.src_uri).parent / link)).as_posix()
