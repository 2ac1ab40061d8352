import os
import re
import shlex
import shutil
import subprocess
from importlib import metadata

import torch
from pypdf import PdfReader

import flashkernels
from flashkernels import _cli
from flashkernels.bench import text
from tests.workflow.conftest import OURS
from tests.workflow.test_latex import needs_latexmk, squeezed

HOSTILE = "$(touch hacked) `touch hacked`; <b>&\"'#{x}*"


def test_the_doctor_names_what_is_missing_and_how_to_install_it(monkeypatch, capsys):
    version = metadata.version

    def without_two_peers(name):
        if name in ("pykeops", "torchrec"):
            raise metadata.PackageNotFoundError(name)
        return version(name)

    monkeypatch.setattr(metadata, "version", without_two_peers)
    assert _cli.main(["doctor"]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"cpu .* Numba", printed)
    assert re.search(rf"torch +{re.escape(version('torch'))}", printed)
    assert re.search(r"pykeops +missing", printed)
    assert ("Triton" in printed) == torch.cuda.is_available()
    commands = [shlex.split(line)[3:] for line in re.findall(r"To install: (.+)", printed)]
    assert commands == [
        ["install", "pykeops>=2.3"],
        ["install", "--no-deps", "torchrec", "fbgemm-gpu-cpu"],
    ]


def test_a_directorys_name_stays_text_in_the_shell(toy):
    shutil.copytree(toy.root, inside := toy.root.parent / HOSTILE)
    command = ["flashkernels", "reproduce", inside, "--scale=smoke", "--run=007", "--target=toy"]
    assert "1 inconclusive" in toy.run(command)
    assert (inside / "results/007/figures/toy.png").exists()
    assert not list(toy.root.parent.rglob("hacked"))
    assert "run must be a name" in toy.run([*command, f"--run={HOSTILE}"], status=1)


def test_a_multirun_is_plotted_with_one_command(toy):
    assert "The studies are toy" in toy.call("study --help")
    toy.call("study -m study=toy scale=smoke n=4,3")
    toy.call("plot adhoc")
    assert "| 3 | tuned |\n| 4 | flashkernels |" in toy.read("results/adhoc/tables/toy.md")


def test_the_commands_of_a_clone(folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(OURS.root), prepend=os.pathsep)
    folder.run("experiments study=jagged_ops scale=smoke operation=permute only=[torch]")
    assert "figures/jagged_ops.pdf" in folder.run("plots plot adhoc")


def test_init_overwrites_nothing(folder):
    folder.write("kernel.py", "mine")
    assert "kernel.py exists already" in folder.call("init .", status=2)
    assert [path.read_text() for path in folder.root.iterdir()] == ["mine"]


def test_labels_stay_text_in_the_paper_and_the_report(toy):
    label = r'#panic("x") $a_$ </script><i>@ref *b* `c` {{ 1 + 1 }} \ //'
    toy.replace("experiments/studies/toy.py", 'Method("tuned"', f"Method({label!r}")
    toy.replace("conf/study/toy.yaml", "  sweep:", f"  caption: '{label}'\n  sweep:")
    (toy.root / "conf/claims.yaml").write_text(
        f"sources: [{{name: '{label}', ours: true, claims: [{{text: '{label}', note: n}}]}}]"
    )
    assert label in toy.run("snakemake --config scale=smoke")

    reader = PdfReader(toy.root / "results/smoke/paper.pdf")
    words = "".join("".join(page.extract_text() for page in reader.pages).split())
    assert "Otherstudies" in words
    assert words.count("".join(label.split())) >= 5  # a caption, two rows, a source and a claim

    toy.run("snakemake --report report.html --config scale=smoke")
    page = toy.read("report.html")
    assert "$a_$ &lt;/script&gt;&lt;i&gt;&#64;ref *b* `c` {{ 1 + 1 }}" in page
    assert "</script><i>" not in page
    assert "data:image/png" in page
    assert not re.search(r"<(script|link|img)[^>]+(src|href)=\"https?:", page)


def follow(page, folder, capsys):
    """Save or patch each file that is named above a block, and run the other blocks.

    It yields what each Python block and each of our commands printed.
    """
    blocks = re.findall(r"(?:^`([\w/.]+)`\n\n)?^```(\w+)\n(.*?)^```", page.read_text(), re.S | re.M)
    names = {}
    for path, language, code in blocks:
        if language == "diff":
            folder.replace(path, *(line[1:] for line in code.splitlines()))
        elif path:
            folder.write(path, code)
        elif language == "python":
            exec(code, names)
            yield capsys.readouterr().out
        elif language == "sh":
            for line in code.splitlines():
                name, *words = shlex.split(line, comments=True)
                status = int("# exits with 1" in line)
                if name == "rm":
                    subprocess.run(line, shell=True, check=True)
                elif name == "flashkernels" and words[0] != "reproduce":
                    yield folder.call(words, status)
                elif name != "pip":
                    yield folder.run([name, *words], status)


@needs_latexmk
def test_the_tutorial_can_be_followed(folder, capsys, monkeypatch):
    """Only its last two commands rest on the clock, and there the kernel is many times as slow."""
    monkeypatch.syspath_prepend(folder.root)  # as in a notebook
    printed = follow(OURS.root / "docs/your-kernel.md", folder, capsys)
    *races, _, built, _, compared, gated = printed
    assert len(races) == 2
    for raced in races:
        errors = dict(re.findall(r"^(fused|torch) .* (\S+)$", raced, re.MULTILINE))
        assert errors.keys() == {"fused", "torch"}
        assert all(0 < float(error) < 1e-3 for error in errors.values())
    assert "Of 1 claim of our own" in built

    run = folder.root / "results/before"
    assert [path.stem for path in run.glob("*.parquet")] == ["rmsnorm"]
    assert not re.findall(r".*(?:Overfull|undefined).*", (run / "logs/paper.log").read_text())
    words = squeezed(PdfReader(run / "paper.pdf").pages[0].extract_text())
    times = folder.rows("before/rmsnorm").query("method == 'fused'")["time_ms"]
    assert squeezed(f"backward passes take {text.duration(times.iloc[-1])}") in words

    assert re.search(r"fused .* slower", compared)
    assert "Claims not reproduced: fused-speed" in gated


def test_a_function_can_be_raced_as_the_reference_says(folder, capsys):
    added, _ = follow(OURS.root / "docs/bench.md", folder, capsys)
    assert re.search(r"mine.py:density .*within the contract", added)
    assert "| mine.py:density |" in folder.read("results/adhoc/tables/kde_runtime.md")


def test_the_page_on_new_studies_can_be_followed(toy, capsys):
    (printed,) = follow(OURS.root / "docs/new-study.md", toy, capsys)
    assert "There are no claims" in printed  # since the toy's are another study's
    assert (toy.root / "results/smoke/figures/kde_score.png").exists()
    assert toy.read("results/smoke/tables/kde_score.md").startswith("| n | flashkernels | torch |")


def test_the_citation_is_of_this_version(pytestconfig):
    citation = (pytestconfig.rootpath / "CITATION.cff").read_text()
    assert f"\nversion: {flashkernels.__version__}\n" in citation
