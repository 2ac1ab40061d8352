"""Building a LaTeX paper, without writing beside its source."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from flashkernels.bench import files
from flashkernels.bench.study import StudyError

_INSTALL = (
    "paper/main.tex needs latexmk and pdflatex, and {missing} is not installed. Install them with\n"
    "  sudo apt-get install latexmk texlive-latex-recommended    # Debian or Ubuntu\n"
    "  brew install --cask mactex-no-gui                         # macOS\n"
    "or make the figures, tables and numbers alone, with the targets `figures` and `claims`"
)
# The PDF then holds no date, path or random identifier, so the same run gives the same bytes.
_REPRODUCIBLY = (
    r"\ifdefined\pdftrailerid\pdftrailerid{}\pdfinfoomitdate=1\pdfsuppressptexinfo=-1\fi"
)
_ERROR = re.compile(r"^(!|\S.*:\d+:) .*", re.MULTILINE)
_LINES_OF_AN_ERROR = 12


def require() -> None:
    for program in ("latexmk", "pdflatex"):
        if not shutil.which(program):
            raise StudyError(_INSTALL.format(missing=program))


def build(source: Path, run: Path) -> bytes:
    """The PDF. LaTeX's log goes to the run's logs/paper.log.

    The paper finds the run's `tables/` and `figures/` as if they lay beside it.
    """
    require()
    with tempfile.TemporaryDirectory() as scratch:
        # A copy, so that no file is left in paper/, and none from a build by hand is taken up.
        work = Path(scratch, "paper")
        leftovers = (f"{source.stem}.{x}" for x in ("aux", "fdb_latexmk", "log", "pdf"))
        shutil.copytree(source.parent, work, ignore=shutil.ignore_patterns(*leftovers))
        for folder in ("tables", "figures"):
            shutil.copytree(run / folder, work / folder, dirs_exist_ok=True)
        options = ["-interaction=nonstopmode", "-halt-on-error", "-file-line-error"]
        done = subprocess.run(
            ["latexmk", "-pdf", *options, f"-usepretex={_REPRODUCIBLY}", source.name],
            cwd=work,
            env=os.environ | {"max_print_line": "1000"},  # or TeX breaks a message's lines
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        log, pdf = (work / f"{source.stem}.{suffix}" for suffix in ("log", "pdf"))
        logged = log.read_bytes() if log.exists() else done.stdout
        files.write(kept := run / "logs" / "paper.log", logged)
        if done.returncode or not pdf.exists():
            cause = _cause(done.stdout.decode(errors="replace"))
            raise StudyError(f"cannot typeset {source}:\n{cause}\nLaTeX's log is {kept}")
        return pdf.read_bytes()


def _cause(printed: str) -> str:
    """LaTeX's first error or, if another program such as BibTeX failed, latexmk's last lines."""
    if error := _ERROR.search(printed):
        return "\n".join(printed[error.start() :].splitlines()[:_LINES_OF_AN_ERROR])
    return "\n".join(printed.splitlines()[-2 * _LINES_OF_AN_ERROR :])
