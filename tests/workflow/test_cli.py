import re
import shlex
from importlib import metadata

import torch
from pypdf import PdfReader

import flashkernels
from flashkernels import _cli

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
    command = ["flashkernels", "reproduce", HOSTILE, "--scale=smoke", "--run=007", "--target=toy"]
    assert "1 inconclusive" in toy.run(command)
    assert (toy.root / HOSTILE / "results/007/figures/toy.png").exists()
    assert not list(toy.root.rglob("hacked"))
    assert "run must be a name" in toy.run([*command, f"--run={HOSTILE}"], status=1)


def test_a_multirun_is_plotted_with_one_command(toy):
    assert "The studies are toy" in toy.run("experiments --help")
    toy.run("flashkernels study -m study=toy scale=smoke n=4,3")
    toy.run("flashkernels plot adhoc")
    assert "| 3 | tuned |\n| 4 | flashkernels |" in toy.read("results/adhoc/tables/toy.md")


def test_labels_stay_text_in_the_paper_and_the_report(toy):
    label = r'#panic("x") $a_$ </script><i>@ref *b* `c` {{ 1 + 1 }} \ //'
    toy.replace("experiments/studies/toy.py", 'Method("tuned"', f"Method({label!r}")
    toy.replace("conf/study/toy.yaml", "  sweep:", f"  caption: '{label}'\n  sweep:")
    (toy.root / "conf/claims.yaml").write_text(
        f"sources: [{{name: '{label}', hardware: h, claims: [{{text: '{label}', note: n}}]}}]"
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


def test_the_page_on_new_studies_can_be_followed(checkout):
    page = (checkout.source / "docs/new-study.md").read_text()
    files = re.findall(r"^`([\w/.]+)`\n\n```\w+\n(.*?)```", page, re.DOTALL | re.MULTILINE)
    assert len(files) == 3
    for path, text in files:
        assert not (checkout.root / path).exists()
        (checkout.root / path).write_text(text)
    checkout.run(re.search(r"```sh\n(.*)\n```", page)[1])
    figure, table = re.findall(r"`(results/[\w/.]+)`", page)
    assert (checkout.root / figure).exists()
    assert checkout.read(table).startswith("| n | flashkernels | torch |")


def test_the_citation_is_of_this_version(pytestconfig):
    citation = (pytestconfig.rootpath / "CITATION.cff").read_text()
    assert f"\nversion: {flashkernels.__version__}\n" in citation
