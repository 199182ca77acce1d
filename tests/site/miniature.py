"""A site in a scratch folder, built with the real conf.py and a copy of the package."""

import os
import shutil

from built import ROOT
from forks import python

#: What optrail.guide offers, from modules that spare a kernel the import of torch.
VIEWS = """\
from optrail._display.blocks import Table
from optrail._teach.show import must_fail, show"""


def hidden(*lines, indent=""):
    start, end = "# sphinx_gallery_start_ignore", "# sphinx_gallery_end_ignore"
    return f"\n{indent}".join([start, *lines, end])


def tutorial(title, code):
    return f'"""\n{title}\n{"=" * len(title)}\n\nAbout it.\n"""\n\n{code}\n'


def notebook(*cells):
    front = "---\nfile_format: mystnb\nkernelspec:\n  name: python3\n---\n"
    code = "".join(f"\n```{{code-cell}} python\n{cell}\n```\n" for cell in cells)
    return f"{front}# Page\n\nProse.\n{code}"


class Miniature:
    def __init__(self, root):
        self.root = root
        self.environment = {**os.environ, "PYTHONPATH": str(root / "src"), "CI": ""}
        for folder in ("src/optrail", "docs/_ext", "docs/_static", "docs/_templates"):
            shutil.copytree(ROOT / folder, root / folder)
        shutil.copy(ROOT / "conf.py", root)
        self.write(
            "docs/index.md",
            "# Home\n\n```{toctree}\n:glob:\n\npage\ntutorials/*/index\n```\n",
        )
        self.write("docs/page.md", "# Page\n")
        self.write("gallery/part/GALLERY_HEADER.rst", "Part\n====\n")
        self.write("gallery/part/a.py", tutorial("A", "print('a')"))

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def read(self, name):
        return (self.root / name).read_text()

    def edit(self, name, old, new):
        assert old in self.read(name)
        self.write(name, self.read(name).replace(old, new))

    def use_checkout(self, version):
        self.environment["EXECUTORCH_ROOT"] = str(self.root / "checkout")
        self.write("checkout/version.txt", version)
        for name in ("aten/functions.yaml", "optimized/optimized.yaml"):
            self.write(f"checkout/kernels/{name}", "- op: first.out")

    def build(self, builder="html", strict=("-W", "-n")):
        options = [*strict, "-c", ".", "-d", "_build/doctrees", "-b", builder]
        result = python(
            "-m",
            "sphinx",
            *options,
            "docs",
            f"_build/{builder}",
            cwd=self.root,
            env=self.environment,
        )
        result.log = result.stdout + result.stderr
        return result

    def must_build(self, **options):
        result = self.build(**options)
        assert result.returncode == 0, result.log
        return result
