"""The Snakemake rules that a project's Snakefile includes, and the Typst helpers of its paper."""

from pathlib import Path

RULES = str(Path(__file__).with_name("rules.smk"))
